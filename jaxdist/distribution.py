"""One distribution per row."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxdist import families, host
from jaxdist.arrays import Values, is_traced, library_for, xp
from jaxdist.data import labels
from jaxdist.data.censored import Censored
from jaxdist.data.tables import numbers
from jaxdist.families import Family, areas
from jaxdist.families.base import nll_of_rows
from jaxdist.families.censoring import OfIntervals
from jaxdist.families.classes import Classes
from jaxdist.families.joint import Joint
from jaxdist.families.support import COUNT
from jaxdist.messages import UndefinedError, unknown
from jaxdist.threads import side_by_side

_PIECE_CELLS = 2**15  # that the host works on at a time, in cache and on every core


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Distribution:
    """Distributions of one family, in the units of y.

    Results are float64 NumPy arrays. Under `jit`, `vmap` or `grad`, or with JAX `margins`, they are JAX arrays.

    Arguments broadcast against the rows as in SciPy: a scalar, one value per row, or a column [m, 1]
    for a result [m, n_rows]. Indexing gives some rows, or with an integer a single distribution.

    With several targets, `log_prob` and `sample` are joint. The others are by target, and gain a last axis for it.
    """

    family: Family = field(metadata={"static": True})
    margins: Values  # [n_rows, n_margins], or [n_margins] for a single distribution

    @classmethod
    def of(cls, family: str | Family, /, **params: ArrayLike) -> "Distribution":
        """The distributions with these parameters, which broadcast against each other.

        >>> Distribution.of("normal", mu=[0, 1], sigma=2).std()
        array([2., 2.])
        """
        family = families.get(family)
        if family.n_targets and family.param_names[0] in params:
            family = family.adapted(np.shape(params[family.param_names[0]])[-1])
        params = {p.name: p.value if p.size > 1 else p.value[0] for p in family.params if p.value} | params
        if set(params) != set(family.param_names):
            raise ValueError(f"{family} needs exactly those parameters, but got {', '.join(params) or 'none'}.")
        library = library_for(params)
        given = [(param, library.asarray(params[param.name], float)) for param in family.params]
        columns = [each[..., i] if p.size > 1 else each for p, each in given for i in range(p.size)]
        values = library.stack(library.broadcast_arrays(*columns))
        if values.ndim > 2:
            raise ValueError(f"A parameter takes a number or one per row, not the shape {values.shape[1:]}.")
        with np.errstate(all="ignore"):
            margins = family.to_margins(values.reshape(len(values), -1))
        if library is np and (invalid := (np.isnan(margins).T & ~np.isnan(values.reshape(len(values), -1)))).any():
            param = family.margin_params[invalid.any(axis=1).argmax()]
            raise ValueError(f"{param.name} holds values that are not a valid {param.kind}.")
        if library is np and "trials" in params and not COUNT.contains(np.asarray(params["trials"], float)).all():
            raise ValueError("trials must be whole numbers ≥ 0.")
        return cls(family, margins.reshape(values.shape[::-1]))

    def __len__(self) -> int:
        if self.margins.ndim == 1:
            raise TypeError("A single distribution has no length.")
        return len(self.margins)

    def __getitem__(self, rows: Any) -> "Distribution":
        library = library_for(rows)
        margins = jnp.asarray(self.margins) if library is jnp else self.margins
        return Distribution(self.family, margins[library.arange(len(self))[rows]])

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=6):
            params = ", ".join(f"{name}={values}" for name, values in self.params.items())
        return f"{self.family.name}({params})"

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.margins.shape[:-1]

    @property
    def _rows(self) -> Values:
        return self.margins.reshape(-1, self.family.n_margins)

    @property
    def params(self) -> dict[str, Values]:
        """Each parameter's values, by name."""
        values = self.family.to_params(self._rows)
        blocks = {p: values[np.array(self.family.columns(p.name))].T for p in self.family.params}
        return {p.name: block.reshape(self._shape + (p.size,) * (p.size > 1))[()] for p, block in blocks.items()}

    @property
    def _scalars(self) -> tuple[Family, Values, tuple[int, ...]]:
        """The distributions of single numbers: their family, parameters [K, size] and shape."""
        family, params = self.family, self.family.to_params(self._rows)
        if family.classes not in ((), tuple(range(len(family.classes)))):
            raise UndefinedError("These classes are not numbers from 0. Use probabilities(), log_prob() or sample().")
        if not isinstance(family, Joint):
            return family, params, self._shape
        marginal, params = family.marginals(params)
        return marginal, params.swapaxes(1, 2).reshape(len(params), -1), (*self._shape, family.n_targets)

    def _moment(self, name: str) -> Values:
        family, params, shape = self._scalars
        return (family.compute(name, params) if params.size else params[0]).reshape(shape)[()]

    def mean(self) -> Values:
        """NaN or ±∞ where the mean does not exist."""
        return self._moment("mean")

    def variance(self) -> Values:
        return self._moment("variance")

    def std(self) -> Values:
        return self.variance() ** 0.5

    def median(self) -> Values:
        return self.quantile(0.5)

    def _broadcast(self, values: Any, shape: tuple[int, ...], what: str) -> tuple[Values, tuple[int, ...]]:
        """The values as a table [m, size of `shape`], and the shape of the result."""
        library = jnp if is_traced(values) else xp(self.margins)
        array = library.asarray(values if is_traced(values) else numbers(values, what), float)
        try:
            whole = np.broadcast_shapes(array.shape, shape)
        except ValueError:
            hint = " For several levels, use quantiles()." if what == "level" else ""
            raise ValueError(f"{what} has shape {array.shape}, but there are {len(self)} rows.{hint}") from None
        return library.broadcast_to(array, whole).reshape(-1, max(math.prod(shape), 1)), whole

    def _at(self, function: Callable[..., Values], what: str, *values: Any) -> Values:
        """Evaluate a function of a family, its parameters [K, n] and values [m, n], with broadcasting."""
        family, params, shape = self._scalars
        tables, (whole, *_) = zip(*(self._broadcast(each, shape, what) for each in values), strict=True)
        library = xp(tables[0])
        if 0 in whole:
            return library.empty(whole)

        def of_rows(rows: slice) -> Values:
            with np.errstate(all="ignore"):
                result = function(family, library.asarray(params[:, rows]), *(table[:, rows] for table in tables))
            return library.where(library.isnan(tables[0][:, rows]), np.nan, result)

        size = max(_PIECE_CELLS // len(tables[0]), 1024) if library is np else params.shape[1]
        parts = side_by_side(of_rows, [slice(start, start + size) for start in range(0, params.shape[1], size)])
        return library.concatenate(list(parts), axis=1).reshape(whole)[()]

    def cdf(self, y: ArrayLike) -> Values:
        """P(Y ≤ y)."""
        return self._at(lambda family, *at: family.tail("cdf", *at), "y", y)

    def sf(self, y: ArrayLike) -> Values:
        """P(Y > y), accurate far into the tail."""
        return self._at(lambda family, *at: family.tail("sf", *at), "y", y)

    def between(self, lower: ArrayLike, upper: ArrayLike) -> Values:
        """P(lower < Y ≤ upper), from the smaller tail, which keeps its digits."""
        below = self.cdf(lower)
        mass = xp(below).where(below < 0.5, self.cdf(upper) - below, self.sf(lower) - self.sf(upper))
        return xp(mass).maximum(mass, 0)[()]

    def _on_grid(self, method: Callable[[Values], Values], grid: ArrayLike) -> Values:
        library = library_for(grid)
        column = library.asarray(grid if library is jnp else numbers(grid, "The grid"))
        result = method(column.reshape((-1,) + (1,) * (len(self._shape) + bool(self.family.n_targets))))
        return xp(result).moveaxis(result, 0, -1)

    def survival_curves(self, times: ArrayLike) -> Values:
        """P(Y > t) for every row at each time, [n_rows, n_times]."""
        return self._on_grid(self.sf, times)

    def crps(self, y: ArrayLike | Censored) -> Values:
        """The continuous ranked probability score, ∫ (F(t) − 1{y ≤ t})² dt. Lower is better.

        For a censored label the integral leaves out the interval that it lies in.
        """

        def score(family: Family, params: Values, y: Values) -> Values:
            finite, where = xp(y).isfinite(y), xp(y).where
            return where(finite, family.compute("crps", params, where(finite, y, family.support.padding)), np.inf)

        return self._at(areas.crps, "y", y.lower, y.upper) if isinstance(y, Censored) else self._at(score, "y", y)

    def log_prob(self, y: Any) -> Values:
        """The log density, or the log probability of a count, class, atom or interval. −∞ outside the support."""
        family, given = self.family, labels.encode(y, self.family, "y")
        width = 2 if isinstance(y, Censored) else family.n_targets
        if width and np.shape(given)[-1:] != (width,):
            raise ValueError(f"y must have {width} numbers in each row, but has shape {np.shape(given)}.")
        parts = [self._broadcast(given[..., j] if width else given, self._shape, "y") for j in range(width or 1)]
        library, shape = xp(parts[0][0]), parts[0][1]
        if 0 in shape:
            return library.empty(shape)
        table = library.stack([part for part, _ in parts], axis=-1) if width else parts[0][0]
        margins, inside = library.asarray(self._rows, float), labels.possible(table, family, self._rows)
        if isinstance(y, Censored):
            family = OfIntervals.of(family, given)
        safe = library.where(inside[..., None] if width else inside, table, family.support.padding)
        rows = library.tile(margins, (len(table), 1)), safe.reshape(-1, *safe.shape[2:])
        nll = partial(nll_of_rows, family)
        loss = nll(*rows) if library is jnp else host.map_rows(nll, *rows, chunk=2**12 if family.wide else 2**15)
        missing = library.isnan(table).reshape(*inside.shape, -1).any(axis=-1) & (not family.classes)
        return library.where(missing, np.nan, library.where(inside, -loss.reshape(inside.shape), -np.inf)).reshape(
            shape
        )[()]

    def quantile(self, level: ArrayLike) -> Values:
        """The least y with P(Y ≤ y) ≥ level. Levels 0 and 1 give the ends of the support."""
        _require_probability(level, "A level")
        return self._at(lambda family, *at: family.inverse(*at), "level", level)

    def quantiles(self, levels: ArrayLike) -> Values:
        """Every row's quantile at each level, [n_rows, n_levels]."""
        return self._on_grid(self.quantile, levels)

    def interval(self, coverage: float = 0.9) -> tuple[Values, Values]:
        """The central interval (lower, upper) that holds this probability."""
        if np.ndim(coverage):
            raise ValueError(f"An interval has one coverage, not {coverage}. For several levels, use quantiles().")
        _require_probability(coverage, "coverage")
        ends = self.quantiles([(1 - coverage) / 2, (1 + coverage) / 2])
        return ends[..., 0][()], ends[..., 1][()]

    def limited_mean(self, limit: ArrayLike) -> Values:
        """E min(Y, limit): an insurer's limited expected value."""

        def limited(family: Family, params: Values, limit: Values) -> Values:
            finite, where = xp(limit).isfinite(limit), xp(limit).where
            value = areas.limited_mean(family, params, where(finite, limit, 0))
            return where(finite, value, where(limit > 0, family.compute("mean", params)[None], limit))

        return self._at(limited, "limit", limit)

    def restricted_mean(self, horizon: ArrayLike) -> Values:
        """The mean time lived up to the horizon, which is `limited_mean` by its name in survival analysis."""
        return self.limited_mean(horizon)

    def expected_shortfall(self, level: float, tail: Literal["lower", "upper"] | None = None) -> Values:
        """The mean of the quantiles beyond `level`: below one under 0.5, and otherwise above, unless `tail` says.

        So 0.01 gives the mean of the worst 1% of returns, with its sign, and 0.99 that of the largest 1% of losses.
        """
        if np.ndim(level) or not 0 < level < 1:
            raise ValueError(f"level must be one number between 0 and 1, not {level}.")
        if tail not in (None, "lower", "upper"):
            raise ValueError(unknown("tail", tail, ("lower", "upper")))
        edge = self.quantile(level)
        if tail == "lower" or (tail is None and level < 0.5):
            return edge - self._at(areas.deficit, "level", edge) / level
        return edge + self._at(areas.excess, "level", edge) / (1 - level)

    def probabilities(self) -> Values:
        """Of each of `family.classes`, [n_rows, n_classes]."""
        if not isinstance(self.family, Classes):
            raise UndefinedError(f"{self.family} has no classes. Fit the family 'bernoulli' or 'categorical'.")
        table = self.family.probabilities(self.family.to_params(self._rows)).T
        return table.reshape(*self._shape, len(self.family.classes))

    def covariance(self) -> Values:
        """Between the targets, [n_rows, n_targets, n_targets]."""
        if not isinstance(self.family, Joint):
            raise UndefinedError(f"{self.family} has one target. Use variance().")
        with np.errstate(all="ignore"):
            matrices = self.family.covariance(self.family.to_params(self._rows))
        return matrices.reshape(self._shape + matrices.shape[1:])

    def correlation(self) -> Values:
        covariance, std = self.covariance(), self.std()
        return covariance / std[..., :, None] / std[..., None, :]

    def marginal(self, target: int) -> "Distribution":
        """The distributions of one of several targets."""
        if not (isinstance(self.family, Joint) and target in range(self.family.n_targets)):
            raise ValueError(f"{self.family} has no target number {target!r}.")
        family, params = self.family.marginals(self.family.to_params(self._rows))
        return Distribution(family, family.to_margins(params[:, target]).reshape(*self._shape, family.n_margins))

    def sample(self, seed: int | jax.Array | np.random.Generator, n_draws: int | None = None) -> Values:
        """Draws [n_draws, n_rows], or without `n_draws` one per row. `seed` may be a JAX key.

        Draws are quantiles at random levels, so for a continuous family they have derivatives.
        """
        family, shape = self.family, self._shape if n_draws is None else (n_draws, *self._shape)
        if not (isinstance(family, Joint) or family.classes):
            return self.quantile(self._uniform(seed, shape))
        levels = self._uniform(
            seed, (getattr(family, "n_draws", 1), 1 if n_draws is None else n_draws, len(self._rows))
        )
        params = xp(levels).asarray(family.to_params(self._rows))
        if isinstance(family, Joint):
            return family.draw(params, levels).reshape(*shape, family.n_targets)
        places = family.inverse(params, levels[0]).reshape(shape)
        return places if isinstance(places, jax.Array) else labels.decode(places, family)

    def _uniform(self, seed: Any, shape: tuple[int, ...]) -> Values:
        is_key = isinstance(seed, jax.Array) and not (seed.ndim == 0 and jax.dtypes.issubdtype(seed.dtype, np.integer))
        if not isinstance(seed, np.random.Generator) and (is_traced(seed) or isinstance(self.margins, jax.Array)):
            least = float(jnp.finfo(jnp.result_type(float)).epsneg)
            return jax.random.uniform(seed if is_key else jax.random.key(seed), shape, minval=least)
        if isinstance(seed, jax.Array):
            seed = np.asarray(jax.random.key_data(seed)) if is_key else int(seed)
        return np.maximum(np.random.default_rng(seed).random(shape), 2.0**-54)


def _require_probability(values: ArrayLike, what: str) -> None:
    """A traced value cannot be checked; outside [0, 1] it gives NaN."""
    if not is_traced(values):
        array = numbers(values, what)
        if not (valid := (array >= 0) & (array <= 1)).all():
            raise ValueError(f"{what} must lie between 0 and 1, not {array[~valid][0]:g}.")
