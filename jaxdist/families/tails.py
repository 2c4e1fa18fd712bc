"""Log probabilities of tails and intervals for one row, with two derivatives, however far out they lie."""

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre

from jaxdist.families.derivatives import Margins
from jaxdist.families.special import by_precision, log1mexp

if TYPE_CHECKING:
    from jaxdist.families.base import Family

NEVER = -1e30  # stands for ln 0, whose derivatives would not be finite
_TERMS = 16  # counts that are summed on each side before an integral takes over
_NARROW = 0.02  # a difference of log tails that float32 cannot be trusted with


def log_beyond(family: "Family", margins: Margins, lower: Array, upper: Array) -> Array:
    """ln P(lower ≤ Y ≤ upper) where one end is infinite, at half the cost."""
    is_floor = upper == np.inf
    below, above = at(family, margins, jnp.where(is_floor, family.support.just_below(lower), upper))
    return jnp.where(is_floor, above, below)


def log_between(family: "Family", margins: Margins, lower: Array, upper: Array) -> Array:
    """ln P(lower ≤ Y ≤ upper), as a difference of the two smaller tails."""
    support = family.support
    below, above = jax.vmap(lambda y: at(family, margins, y))(jnp.stack([support.just_below(lower), upper]))
    larger, smaller = jnp.where(above[0] < below[1], above, below[::-1])
    narrow = (smaller - larger > -_NARROW) & (lower > support.lower) & (upper < support.upper)
    wide = larger + log1mexp(jnp.where(narrow, -1, jnp.minimum(smaller - larger, -1e-30)))
    # Across a narrow interval the density barely bends, so three nodes integrate it.
    nodes, weights = (jnp.asarray(each, lower.dtype) for each in legendre.leggauss(3))
    start, end = (jnp.where(narrow, bound, support.padding + shift) for bound, shift in ((lower, 0), (upper, 0.1)))
    half = (end - start + support.discrete) / 2
    y = (start + end) / 2 + nodes * (jnp.sqrt(half**2 - 0.25) if support.discrete else half)
    return jnp.where(narrow, _log_sum(family, margins, y, jnp.log(half * weights)), wide)


def at(family: "Family", margins: Margins, y: Array) -> tuple[Array, Array]:
    """`Family.log_tails` at any y."""
    inside, past = family.support.has_both_tails(y), y >= family.support.upper
    below, above = family.log_tails(margins, jnp.where(inside, y, family.support.padding))
    return jnp.where(inside, below, jnp.where(past, 0, NEVER)), jnp.where(inside, above, jnp.where(past, NEVER, 0))


def by_quadrature(family: "Family", margins: Margins, y: Array) -> tuple[Array, Array]:
    """Both tails from the density alone. The one that leads away from the mode is integrated, on its own scale."""
    if family.support.discrete:
        tail, is_lower = _count_tail(family, margins, jnp.floor(y))
    else:
        tail, is_lower = _continuous_tail(family, margins, y)
    tail = jnp.minimum(tail, -1e-7)
    return jnp.where(is_lower, tail, log1mexp(tail)), jnp.where(is_lower, log1mexp(tail), tail)


def _outward(slope: Array, bend: Array) -> tuple[Array, Array]:
    """Distances and log weights that integrate, from 0 to ∞, a density whose logarithm starts off like this."""
    nodes, weights = legendre.leggauss(by_precision(slope, 16, 48))
    pace = jnp.abs(slope) + jnp.sqrt(jnp.abs(bend))
    length = 3 / jnp.where((pace > 0) & (pace < np.inf), pace, 1)
    distance, log_weight = (1 + nodes) / (1 - nodes), np.log(2 * weights / (1 - nodes) ** 2)
    return length * distance.astype(slope.dtype), jnp.log(length) + log_weight.astype(slope.dtype)


def _continuous_tail(family: "Family", margins: Margins, y: Array) -> tuple[Array, Array]:
    support, still = family.support, lax.stop_gradient(margins)
    start = support.to_line(lax.stop_gradient(jnp.where(y == support.lower, support.padding, y)))
    height = jax.grad(lambda u: support.log_slope(u) - family.nll(still, support.from_line(u)))
    slope, bend = jax.jvp(height, (start,), (jnp.ones_like(start),))
    is_lower, (distance, log_weight) = (slope > 0) | (y == support.lower), _outward(slope, bend)
    u = start + jnp.where(is_lower, -distance, distance)
    nodes = support.from_line(u)
    log_weight = jnp.where((nodes > support.lower) & (y > support.lower), log_weight + support.log_slope(u), -np.inf)
    if support.atom:
        nodes, log_weight = jnp.append(nodes, 0), jnp.append(log_weight, jnp.where(is_lower, 0, -np.inf))
    return _log_sum(family, margins, nodes, log_weight), is_lower


def _count_tail(family: "Family", margins: Margins, count: Array) -> tuple[Array, Array]:
    still, steps = lax.stop_gradient(margins), jnp.arange(_TERMS, dtype=count.dtype)

    def side(first: Array, direction: Array) -> Array:
        start = first + direction * (_TERMS - 0.5)
        near = jax.vmap(family.nll, (None, 0))(still, jnp.maximum(start, 1) + jnp.arange(-1, 2, dtype=count.dtype))
        distance, log_weight = _outward((near[2] - near[0]) / 2, near[0] - 2 * near[1] + near[2])
        y = jnp.concatenate([first + direction * steps, start + direction * distance])
        # Euler and Maclaurin's correction for passing from a sum to an integral is left out: it is under 1e-4.
        log_weight = jnp.where(y > -0.5, jnp.pad(log_weight, (_TERMS, 0)), -np.inf)
        return _log_sum(family, margins, jnp.maximum(y, 0), log_weight)

    lower, upper = jax.vmap(side)(jnp.stack([count, count + 1]), jnp.array([-1, 1], count.dtype))
    # A short lower tail is exact, so it serves for as long as its complement has digits left.
    rising = family.nll(still, count + 1) < family.nll(still, count)
    is_lower = rising | ((count < _TERMS) & (lower < math.log(0.999)))
    return jnp.where(is_lower, lower, upper), is_lower


def _log_sum(family: "Family", margins: Margins, y: Array, log_weight: Array) -> Array:
    """ln Σ weight · p(y). Nodes that add nothing are moved first, since their derivatives may overflow."""
    nll = jax.vmap(family.nll, (None, 0))
    terms = jnp.nan_to_num(lax.stop_gradient(log_weight - nll(margins, y)), nan=NEVER, posinf=NEVER, neginf=NEVER)
    counts = (terms > terms.max() - 40) & (terms > NEVER)
    y = jnp.where(counts, y, jnp.where(counts.any(), y[jnp.argmax(terms)], family.support.padding))
    return jax.nn.logsumexp(jnp.where(counts, log_weight - nll(margins, y), NEVER))
