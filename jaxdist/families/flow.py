"""A density of any shape: a monotone spline flow."""

from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logit

from jaxdist.arrays import Values, along_first, special, xp
from jaxdist.families.base import ByCdf, traceable
from jaxdist.families.classes import damped_variance, information_of_shares
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information
from jaxdist.families.params import Param
from jaxdist.families.special import sigmoid
from jaxdist.families.support import REAL
from jaxdist.families.transformed import LOGISTIC
from jaxdist.host import Floats

MAX_KNOTS = 100
_PLAIN_SHARE = 0.005  # without it the density could have holes, into which a small step of `mu` drops a label


class SplineFlow(ByCdf):
    """F(y) = G(v), where v is the logistic CDF of (y − `mu`) / `scale` and G a rising quadratic spline on [0, 1].

    G′ is a mixture of triangles about `n_knots` evenly spaced knots, with the weights `mass`, and of 0.5% of a
    flat density.
    """

    name = "spline_flow"
    support = REAL
    regular = False
    structure = "all"
    columnar = True
    _knots: Floats
    _areas: Floats

    def __init__(self, n_knots: int = 12) -> None:
        if not isinstance(n_knots, Integral) or not 3 <= n_knots <= MAX_KNOTS:
            raise ValueError(f"A spline flow has from 3 to {MAX_KNOTS} knots, not {n_knots!r}.")
        self.options, self._knots = {"n_knots": int(n_knots)}, np.linspace(0, 1, n_knots)
        self.params = Param("mu", "location"), Param("scale", "scale", least=1e-3), Param("mass", "masses", n_knots)
        self._areas = np.where(self._knots % 1 == 0, 0.5, 1) / (n_knots - 1)  # of triangles of height 1

    def _heights(self, mass: Values) -> Values:
        return _PLAIN_SHARE + (1 - _PLAIN_SHARE) * mass / along_first(self._areas, mass)

    def _spline(self, heights: Values, v: Values) -> Values:
        n_spans = len(heights) - 1
        passed = xp(v).clip(v[None] * n_spans - along_first(np.arange(n_spans), heights), 0, 1)
        return (passed * (heights[:-1] + (heights[1:] - heights[:-1]) * passed / 2)).sum(axis=0) / n_spans

    def _row(self, margins: Margins, y: Array) -> tuple[Array, Array]:
        (mu,), (log_scale,), logits = self.blocks(jnp.asarray(margins))
        return (y - mu) * jnp.exp(-log_scale), self._heights(jax.nn.softmax(logits, 0))

    def nll(self, margins: Margins, y: Array) -> Array:
        u, heights = self._row(margins, y)
        nearness = 1 - jnp.abs(sigmoid(u)[None] - along_first(self._knots, heights)) * (len(heights) - 1)
        return margins[1] + LOGISTIC.nll(u) - jnp.log((heights * jnp.maximum(nearness, 0)).sum(axis=0))

    def log_tails(self, margins: Margins, y: Array) -> tuple[Array, Array]:
        def log_cdf(u: Array, heights: Array) -> Array:
            near = jnp.maximum(u, -20)  # further out the spline is straight
            return jnp.log(self._spline(heights, special(u).expit(near))) + u - near

        u, heights = self._row(margins, y)
        return log_cdf(u, heights), log_cdf(-u, heights[::-1])

    def metric_diagonal(self, margins: Margins) -> Array:
        """The masses' as if each row's triangle were known; the location's and scale's by a node in each span."""
        margins = jnp.asarray(margins)
        heights, nodes = self._row(margins, margins[0])[1], (self._knots[1:] + self._knots[:-1]) / 2
        u, v, middle = along_first(logit(nodes), heights), along_first(nodes, heights), (heights[1:] + heights[:-1]) / 2
        score = 1 - 2 * v + v * (1 - v) * jnp.diff(heights, axis=0) * len(v) / (middle)
        of_mu, of_scale = ((middle * each**2).mean(axis=0, keepdims=True) for each in (score, 1 + u * score))
        own = jnp.maximum(of_mu, 0.2) * jnp.exp(-2 * margins[1:2]), jnp.maximum(of_scale, 1)
        return jnp.concatenate([*own, damped_variance(margins[2:])])

    def metric(self, margins: Margins) -> Information:
        margins = self.point(margins)
        own = Information.independent(jnp.log(self.metric_diagonal(margins)[:2]))
        return own.beside(information_of_shares(margins[2:]))

    def starts(self, y: Floats, weight: Floats) -> Floats:
        return np.concatenate([[0, np.log(0.5)], np.log(self._areas)])[None]

    def _tail(self, params: Values, y: Values, side: int) -> Values:
        params = params.reshape(len(params), 1, -1)
        return self._spline(
            self._heights(params[2:])[::side], special(params).expit(side * (y - params[0]) / params[1])
        )

    @traceable
    def cdf(self, params: Values, y: Values) -> Values:
        return self._tail(params, y, 1)

    @traceable
    def sf(self, params: Values, y: Values) -> Values:
        return self._tail(params, y, -1)

    @traceable
    def quantile(self, params: Values, level: Values) -> Values:
        params, library = params.reshape(len(params), 1, -1), xp(params)

        def solve(heights: Values, level: Values) -> Values:
            """Each span adds the share of it that the level has passed, which is the root of a quadratic."""
            start, rise, n_spans = heights[:-1], heights[1:] - heights[:-1], len(heights) - 1
            mass = start + rise / 2
            left = library.clip(level[None] * n_spans - (library.cumsum(mass, axis=0) - mass), 0, mass)
            passed = 2 * left / (start + library.sqrt(library.maximum(start**2 + 2 * rise * left, 1e-30)))
            return special(params).logit(passed.sum(axis=0) / n_spans)

        heights, nearer = self._heights(params[2:]), library.minimum(level, 1 - level)
        u = library.where(level < 0.5, solve(heights, nearer), -solve(heights[::-1], nearer))
        return params[0] + params[1] * u

    def landmarks(self, params: Values) -> Values:
        knots = params[:1] + params[1:2] * along_first(logit(self._knots[1:-1]), params)
        return xp(params).concatenate([super().landmarks(params), knots])
