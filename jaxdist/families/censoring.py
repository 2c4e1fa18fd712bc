"""What a family is trained as when its labels are intervals. A model predicts with the family itself."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdist.families import tails
from jaxdist.families.base import Family
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information

_LEAST_SHARE = 1e-3  # of the curvature of an exact label


class OfIntervals(Family):
    """The label is (lower, upper). Without `both_ends`, one of them is infinite unless they are equal."""

    def __init__(self, base: Family, both_ends: bool) -> None:
        self.base, self.both_ends, self.options = base, both_ends, {"base": base, "both_ends": both_ends}
        self.name, self.params, self.support, self.units = base.name, base.params, base.support, base.units
        self.columnar = base.columnar and not both_ends

    @classmethod
    def of(cls, base: Family, y: np.ndarray) -> "OfIntervals":
        return cls(base, bool((np.isfinite(y).all(axis=1) & (y[:, 0] < y[:, 1])).any()))

    @property
    def wide(self) -> bool:
        # A quadrature is too dear to repeat for each margin.
        return self.base.wide or self.both_ends or type(self.base).log_tails is Family.log_tails

    def _point(self, y: Array) -> Array:
        """A label near the row's own, at which whatever is computed and not used stays finite."""
        finite = jnp.where(jnp.isfinite(y[..., 0]), y[..., 0], y[..., 1])
        return jnp.where(jnp.isfinite(finite), finite, self.support.padding)

    def nll(self, margins: Margins, y: Array) -> Array:
        exact, of_interval = y[..., 0] == y[..., 1], tails.log_between if self.both_ends else tails.log_beyond
        mass = of_interval(self.base, margins, y[..., 0], jnp.where(exact, np.inf, y[..., 1]))
        return jnp.where(exact, self.base.nll(margins, self._point(y)), -mass)

    def metric(self, margins: Margins) -> Information:
        return self.base.metric(margins)

    def scoring(self, margins: Margins, y: Array, grad: Array) -> tuple[Array, Array]:
        """An interval that was all but certain says little, so its curvature is scaled by √(1 − P)."""
        surprise = -jnp.expm1(-jnp.where(y[..., 0] == y[..., 1], np.inf, self.nll(margins, y)))
        return grad, self.base.metric_diagonal(margins) * jnp.sqrt(jnp.maximum(surprise, _LEAST_SHARE**2))[None]
