"""The sets of labels that families live on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxdist.arrays import Values, xp
from jaxdist.host import Floats

# Counts below this are summed one by one. Above it a mass function is smooth enough to integrate.
EXACT_COUNTS = 128


@dataclass(frozen=True)
class Support:
    """A set of labels, and a smooth map from the real line onto it for integration."""

    name: str
    description: str
    contains: Callable[[Values], Values] = field(repr=False)
    lower: float
    upper: float
    padding: float  # a valid label for rows that only fill up an array
    from_line: Callable[[Array], Array] = field(repr=False)
    to_line: Callable[[Array], Array] = field(repr=False)
    log_slope: Callable[[Array], Array] = field(repr=False)  # of `from_line`
    discrete: bool = False
    atom: bool = False  # whether 0 has a probability of its own, beside a density

    def has_both_tails(self, y: Values) -> Values:
        """Whether there can be mass both at or below y and above it."""
        return (y >= self.lower if self.discrete or (self.atom and self.lower == 0) else y > self.lower) & (
            y < self.upper
        )

    def just_below(self, y: Values) -> Values:
        """Where the CDF is P(Y < y)."""
        if self.discrete:
            return xp(y).ceil(y) - 1
        return xp(y).where(y == 0, -np.finfo(y.dtype).tiny, y) if self.atom else y

    def has_density(self, y: Floats) -> NDArray[np.bool_]:
        return ~(self.discrete | (self.atom & (y == 0)))

    def narrow(self, y: Floats, dtype: Any) -> NDArray[Any]:
        """Cast labels to `dtype` without rounding them onto an open end of the support."""
        if not self.discrete:
            limits = np.finfo(dtype)
            inside = np.clip(y, self.lower + float(limits.tiny), self.upper - float(limits.epsneg))
            y = np.where(np.isfinite(y) & self.has_density(y), inside, y)
        return y.astype(dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


REAL = Support(
    "real", "a finite y", lambda y: abs(y) < np.inf, -np.inf, np.inf, 0.0, jnp.asarray, jnp.asarray, jnp.zeros_like
)
POSITIVE = Support(
    "positive", "y > 0", lambda y: (y > 0) & (y < np.inf), 0.0, np.inf, 1.0, jnp.exp, jnp.log, jnp.asarray
)
NONNEGATIVE = replace(POSITIVE, name="nonnegative", description="y ≥ 0", contains=lambda y: (y >= 0) & (y < np.inf))
UNIT = Support(
    "unit",
    "0 < y < 1",
    lambda y: (y > 0) & (y < 1),
    lower=0.0,
    upper=1.0,
    padding=0.5,
    from_line=jax.nn.sigmoid,
    to_line=lambda y: jnp.log(y) - jnp.log1p(-y),
    log_slope=lambda u: jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u),
)
SIMPLEX = replace(POSITIVE, name="simplex", description="rows of y > 0 that add up to 1", upper=1.0)
COUNT = replace(
    POSITIVE,
    name="count",
    description="a whole number y ≥ 0",
    contains=lambda y: (y >= 0) & (y < np.inf) & (y == y.round()),
    from_line=lambda u: jnp.exp(u) + (EXACT_COUNTS - 0.5),
    to_line=lambda y: jnp.log(jnp.maximum(y - (EXACT_COUNTS - 0.5), 0)),
    discrete=True,
)


def _with_atom(support: Support, description: str) -> Support:
    def contains(y: Values) -> Values:
        return support.contains(y) | (y == 0)

    return replace(support, name=f"{support.name}_or_zero", description=description, contains=contains, atom=True)


WITH_ATOM = {
    "real": _with_atom(REAL, REAL.description),
    **dict.fromkeys(["positive", "nonnegative"], _with_atom(POSITIVE, "y ≥ 0")),
    "unit": _with_atom(UNIT, "0 ≤ y < 1"),
    "count": COUNT,
}
SUPPORTS = {support.name: support for support in (REAL, POSITIVE, NONNEGATIVE, UNIT, *WITH_ATOM.values())}


def _named(name: str) -> Support:
    return SIMPLEX if name == SIMPLEX.name else SUPPORTS[name]
