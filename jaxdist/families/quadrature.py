"""Integrating one row's density, knowing only its negative logarithm and its support.

The support is mapped to the real line. There a search finds the mode, and how far each side takes to
bend and to vanish. Gauss-Legendre panels then spread from the mode on a double-exponential scale, which
serves narrow peaks, a kink at the mode and power-law tails alike. Small counts are summed exactly.

Derivatives leave the nodes where they are and change only their masses, so none passes through the search.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

from jaxdist.families.derivatives import RowLoss
from jaxdist.families.support import EXACT_COUNTS, REAL, Support

NODES_PER_PANEL = 8

_NODES, _WEIGHTS = legendre.leggauss(NODES_PER_PANEL)
# Row i takes a panel's node masses to its mass below node i, by integrating their interpolant.
_MASS_BELOW_NODE = (
    legendre.legval(_NODES, legendre.legint(np.eye(NODES_PER_PANEL), lbnd=-1)).T
    @ np.linalg.inv(legendre.legvander(_NODES, NODES_PER_PANEL - 1))
    / _WEIGHTS
)
_BEND = 0.25  # a fall in log density that ends the peak


class Effort(NamedTuple):
    edges: np.ndarray  # of the panels, in positions; the mode is at 0
    log_distances: np.ndarray  # from the mode, at which the sides are probed
    vanish: float  # a fall in log density that ends a tail


FINE = Effort(np.linspace(-1, 1, 41), np.concatenate([np.arange(-35.0, 36.0), [50, 80, 130, 200, 320]]), 200.0)
ROUGH = Effort(np.linspace(-1, 1, 9), np.concatenate([np.arange(-9.0, 6.0), [7, 10, 15, 25, 80]]), 16.0)  # for training


class Rule(NamedTuple):
    """Labels with the probability that each stands for: E f(Y) ≈ Σ mass · f(y)."""

    y: Array
    mass: Array


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _following(nll: RowLoss, margins: list[Array], y: Array, mass: Array) -> Array:
    """`mass`, with the derivatives in the margins of something proportional to the density at y."""
    return mass


@_following.defjvp
def _following_jvp(nll: RowLoss, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    margins, y, _ = primals
    _, rise = jax.jvp(lambda margins: jax.vmap(nll, (None, 0))(margins, y.ravel()), (margins,), tangents[:1])
    mass = _following(nll, *primals)
    return mass, -mass * rise.reshape(y.shape)


class Density:
    """One row's distribution. A position in [−1, 1] runs over the part of it that is integrated.

    `nll` and all methods are in standard units, where the search for the mode starts beside it. In the
    user's units a label is `centre + spread * y`.
    """

    def __init__(
        self, nll: RowLoss, margins: list[Array], support: Support, centre: Array, spread: Array, effort: Effort
    ) -> None:
        self._nll, self._margins, self.support, self.centre, self.spread = nll, margins, support, centre, spread
        self._dtype, self.effort, self.edges = spread.dtype, effort, effort.edges
        log_largest = float(np.log(jnp.finfo(self._dtype).max))
        # On the real line a label must survive being squared.
        self._reach = np.exp(0.45 * log_largest) if support is REAL else 0.97 * log_largest
        self._mode, peak = self._find_mode()
        self._width, self._span = self._measure_sides(peak)

    def _array(self, values: np.ndarray) -> Array:
        return jnp.asarray(values, self._dtype)

    def log_prob(self, y: Array) -> Array:
        """The log density at labels of any shape, and −∞ wherever it cannot be computed. It has no derivatives."""
        value = -jax.vmap(self._nll, (None, 0))(*lax.stop_gradient((self._margins, y.ravel()))).reshape(y.shape)
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    def _nodes(self, y: Array, mass: Array) -> Rule:
        """A rule whose masses follow the margins. Nodes of no mass move to the mode, where all is finite."""
        y = lax.stop_gradient(jnp.where(mass > 0, y, self.support.from_line(self._mode)))
        return Rule(y, _following(self._nll, self._margins, y, mass))

    def prob(self, y: Array) -> Array:
        """The density, with its derivatives in the margins."""
        return self._nodes(y, jnp.exp(self.log_prob(y))).mass

    def _log_prob_on_line(self, u: Array) -> Array:
        y = self.support.from_line(u)
        log_prob = self.log_prob(y) + self.support.log_slope(u)
        return jnp.where(y == 0, -jnp.inf, log_prob) if self.support.atom else log_prob

    def _find_mode(self) -> tuple[Array, Array]:
        # The centre comes first, so that it wins when nothing is finite.
        grid = self._array(np.array(sorted(np.linspace(-1, 1, 13), key=abs)))

        def zoom(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            centre, radius, _peak = state
            points = centre + radius * grid
            values = self._log_prob_on_line(jnp.sinh(points))
            return points[jnp.argmax(values)], radius / 6, values.max()

        zero = jnp.zeros((), self._dtype)
        start = (zero, zero + float(np.arcsinh(self._reach)), zero)
        centre, _, peak = lax.fori_loop(0, 20 if self._dtype == np.float64 else 10, zoom, start)
        return jnp.sinh(centre), peak

    def _measure_sides(self, peak: Array) -> tuple[Array, Array]:
        """For the left and the right side: the width of the peak, and the span that reaches the tail's end."""
        log_distance = self._array(np.minimum(self.effort.log_distances, np.log(self._reach)))
        sides = self._array(np.array([[-1.0], [1.0]]))
        fall = peak - self._log_prob_on_line(self._mode + sides * jnp.exp(log_distance)[None])
        log_width = log_distance[jnp.maximum(jnp.argmax(fall > _BEND, axis=1) - 1, 0)]
        alive = fall - (log_distance[None] - log_width[:, None]) < self.effort.vanish
        last = len(log_distance) - 1
        log_end = log_distance[jnp.minimum(last - jnp.argmax(alive[:, ::-1], axis=1) + 1, last)]
        return jnp.exp(log_width), jnp.arcsinh(jnp.arcsinh(jnp.exp(log_end - log_width)))

    def _side(self, right: Array) -> tuple[Array, Array]:
        return jnp.where(right, self._width[1], self._width[0]), jnp.where(right, self._span[1], self._span[0])

    def at(self, position: Array) -> tuple[Array, Array]:
        """The label at a position, and the probability per unit of position there."""
        width, span = self._side(position > 0)
        inner = jnp.sinh(span * position)
        u = self._mode + width * jnp.sinh(inner)
        slope = width * span * jnp.cosh(inner) * jnp.cosh(span * position)
        return self.support.from_line(u), jnp.exp(self._log_prob_on_line(u) + jnp.log(slope))

    def position(self, y: Array) -> Array:
        """The inverse of `at`; labels beyond either end take its position."""
        distance = self.support.to_line(jnp.clip(lax.stop_gradient(y), self.support.lower, self.support.upper))
        distance -= self._mode
        width, span = self._side(distance > 0)
        return jnp.clip(jnp.arcsinh(jnp.arcsinh(distance / width)) / span, -1, 1)

    def panels(self, edges: Array | None = None) -> Rule:
        """The rule between rising positions, as arrays [n_panels, NODES_PER_PANEL]."""
        ends = jnp.asarray(self.edges if edges is None else edges, self._dtype)[:, None]
        half = (ends[1:] - ends[:-1]) / 2
        y, density = self.at(ends[:-1] + half * self._array(_NODES[None] + 1))
        return self._nodes(y, density * half * self._array(_WEIGHTS[None]))

    def atoms(self) -> Rule:
        """The counts that are summed exactly, or the atom at 0 if there is one."""
        if not self.support.discrete:
            y = jnp.zeros(int(self.support.atom), self._dtype)
            return Rule(y, self.prob(y) if self.support.atom else y)
        y = jnp.arange(EXACT_COUNTS + 1, dtype=self._dtype)
        # The last two weights are Euler and Maclaurin's correction for passing from a sum to an integral.
        weights = self._array(np.concatenate([np.ones(EXACT_COUNTS - 1), [23 / 24, 1 / 24]]))
        return Rule(y, self.prob(y) * weights)

    def rule(self) -> Rule:
        """The rule over the whole support."""
        return join(self.atoms(), self.panels())


def join(atoms: Rule, panels: Rule) -> Rule:
    return Rule(*(jnp.concatenate([head, tail.ravel()]) for head, tail in zip(atoms, panels, strict=True)))


def mass_either_side(atoms: Rule, panels: Rule) -> tuple[Array, Array]:
    """The probability below and above each node of the joined rule. An atom gives half to each."""
    shares = jnp.asarray(_MASS_BELOW_NODE.T, panels.mass.dtype)
    within = jnp.concatenate([atoms.mass / 2, jnp.dot(panels.mass, shares, precision="highest").ravel()])
    totals = jnp.concatenate([atoms.mass, panels.mass.sum(axis=1)])
    owner = np.concatenate([np.ones(len(atoms.y), int), np.full(len(panels.y), NODES_PER_PANEL)])
    before = jnp.pad(jnp.cumsum(totals)[:-1], (1, 0))
    onward = lax.cumsum(totals, reverse=True)
    return jnp.repeat(before, owner) + within, jnp.repeat(onward, owner) - within
