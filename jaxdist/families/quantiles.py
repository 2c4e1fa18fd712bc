"""Many quantiles at once, trained on the pinball loss."""

from collections.abc import Sequence
from numbers import Integral

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr, ndtri

from jaxdist.arrays import Values, along_first, lookup, xp
from jaxdist.families.base import traceable
from jaxdist.families.derivatives import Margins, RowLoss
from jaxdist.families.fisher import Information
from jaxdist.families.params import Param
from jaxdist.families.support import REAL
from jaxdist.families.transformed import NORMAL, Transformed
from jaxdist.host import Floats

MAX_LEVELS = 1000
_REACH = 0.5  # in Normal scores, on each side of a level, over which its density is estimated


class Quantiles(Transformed):
    """The quantile at each of the `fitted` levels is `centre` plus that level's `distance`.

    Distances are sorted, so quantiles never cross, and that never adds loss. Of more than `max_fitted` levels, so many
    are fitted, evenly spaced by Normal score. Between and beyond them a quantile is linear in that score.
    """

    name = "quantiles"
    support = REAL
    standard = NORMAL
    regular = False
    columnar = True
    scoring_rule = "pinball"
    structure = "all"
    rescales = True
    _scores: Floats

    def __init__(self, levels: Sequence[float] = tuple(np.arange(1, 20) / 20), max_fitted: int = 9) -> None:
        self.levels = self.fitted = np.unique(np.asarray(levels, float))
        if not 2 <= len(self.levels) <= MAX_LEVELS or not (self.levels[0] > 0 and self.levels[-1] < 1):
            raise ValueError(f"It needs from 2 to {MAX_LEVELS:,} different levels between 0 and 1, not {levels!r:.60}.")
        if not isinstance(max_fitted, Integral) or max_fitted < 2:
            raise ValueError(f"max_fitted must be a whole number from 2, not {max_fitted!r}.")
        if len(self.levels) > max_fitted:
            scores = ndtri(self.levels)
            wanted = np.linspace(scores[0], scores[-1], max_fitted)
            self.fitted = self.levels[np.unique(abs(scores[None] - wanted[:, None]).argmin(axis=1))]
        self.options = {"levels": tuple(self.levels.tolist()), "max_fitted": int(max_fitted)}
        self.params = Param("centre", "location"), Param("distance", "distances", len(self.fitted))
        self._scores = ndtri(self.fitted)

    @property
    def margin_names(self) -> tuple[str, ...]:
        return "centre", *(f"distance[{level:.10g}]" for level in self.fitted)

    def margin_map(self, centre: float, spread: float) -> tuple[Floats, Floats]:
        return np.pad([centre], (0, len(self.fitted))), np.full(self.n_margins, spread)

    def pinball(self, margins: Margins, y: Array) -> Array:
        centre, distance = self.blocks(jnp.asarray(margins))
        error = jnp.asarray(y)[None] - centre - distance
        return (error * (along_first(self.fitted, error) - (error < 0))).mean(axis=0)

    def loss(self, scoring_rule: str) -> RowLoss:
        return self.pinball

    def metric_diagonal(self, margins: Margins) -> Array:
        """The pinball loss's expected Hessian is the density at each quantile, which its neighbours' spacing gives."""
        quantiles, z, places = jnp.asarray(margins)[1:], self._scores, np.arange(len(self.fitted))
        low = np.minimum(np.searchsorted(z, z - _REACH), places - 1).clip(0)
        high = np.maximum(np.searchsorted(z, z + _REACH) - 1, places + 1).clip(0, places[-1])
        slope = (lookup(quantiles, high) - lookup(quantiles, low)) * along_first(1 / (z[high] - z[low]), quantiles)
        least = 0.2 / np.ptp(z).item() * abs(quantiles[-1:] - quantiles[:1]) + 1e-3
        density = along_first(np.exp(-NORMAL.nll(z)) / len(z), quantiles) / jnp.maximum(slope, least)
        return jnp.concatenate([density.sum(axis=0, keepdims=True), density])

    def metric(self, margins: Margins) -> Information:
        return Information.independent(jnp.log(self.metric_diagonal(self.point(margins))))

    def starts(self, y: Floats, weight: Floats) -> Floats:
        centre, *quantiles = np.quantile(y, [0.5, *self.fitted], weights=weight, method="inverted_cdf")
        return np.append(centre, quantiles - centre)[None]

    def _interpolate(self, known: Values, wanted: Values, at: Values) -> tuple[Values, Values]:
        """`wanted` where `known` is `at`, both rising along their first axis, and the slope there."""
        library = xp(known)
        span = (known[1:-1] <= at[None]).sum(axis=0)[None]
        (x0, x1), (y0, y1) = (
            [library.take_along_axis(each, span + end, axis=0)[0] for end in (0, 1)] for each in (known, wanted)
        )
        slope = (y1 - y0) / library.maximum(x1 - x0, 4 * np.finfo(known.dtype).eps * abs(x1) + 1e-30)
        return y0 + slope * (at - x0), slope

    def _both(self, margins: Values) -> tuple[Values, Values]:
        library = xp(margins[0])
        quantiles = margins[0][None] + library.sort(library.asarray(margins)[1:], axis=0)
        return quantiles, library.asarray(along_first(self._scores, quantiles))

    def to_standard(self, margins: Values, y: Values) -> tuple[Values, Values]:
        z, slope = self._interpolate(*self._both(margins), xp(margins[0]).asarray(y))
        return z, xp(slope).log(slope)

    def from_standard(self, margins: Values, z: Values) -> Values:
        return self._interpolate(*self._both(margins)[::-1], z)[0]

    def landmarks(self, params: Values) -> Values:
        return xp(params).concatenate([super().landmarks(params), params[:1] + params[1:]])

    @traceable
    def mean(self, params: Values) -> Values:
        z = np.concatenate([[-40], self._scores[1:-1], [40]])
        mass, moment = np.diff(ndtr(z)), -np.diff(np.exp(-NORMAL.nll(z)))
        onward = (moment - self._scores[:-1] * mass) / np.diff(self._scores)
        weights = np.append(1, np.append(mass - onward, 0) + np.append(0, onward))
        return (along_first(weights, params) * params).sum(axis=0)
