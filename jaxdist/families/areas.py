"""What follows from a CDF: quantiles by bisection, and expectations as areas beside it.

Everything here takes parameters [K, n] and values [m, n], on the host or traced. Areas are summed over panels between
a family's `landmarks`, so they serve atoms, jumps and several modes, which a rule for the density would not.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import lax
from numpy.polynomial import legendre

from jaxdist.arrays import Values, xp

if TYPE_CHECKING:
    from jaxdist.families.base import Family

_TAIL = np.array([*10.0 ** np.arange(-14, -2), 0.005, 0.02, 0.06, 0.15, 0.3])
_COUNTS = np.arange(-32, 33)  # about the median, each with a panel of its own
_CELLS = 2**12  # rows times margins that the host works on at a time


def _still(values: Values) -> Values:
    return lax.stop_gradient(values) if isinstance(values, jax.Array) else values


def landmarks(family: "Family", params: Values) -> Values:
    """Quantiles [n_levels, n], out to where the type of the numbers allows."""
    tail = _TAIL[10 * np.finfo(params.dtype).eps < _TAIL]
    levels = xp(params).asarray(np.concatenate([tail, [0.5], 1 - tail[::-1]]), params.dtype)
    marks = family.inverse(params, xp(params).tile(levels[:, None], (1, params.shape[1])))
    if family.support.discrete:
        near = xp(params).maximum(marks[len(tail)][None] + _COUNTS[:, None], 0)
        return xp(params).concatenate([marks, near])
    return marks


def invert(family: "Family", params: Values, level: Values, low: Values = None, high: Values = None) -> Values:
    """The least y with F(y) ≥ level, which lies from `low` to `high` if they are given."""
    library, support, limits = xp(params), family.support, np.finfo(params.dtype)
    zero, still, target = library.zeros_like(level), _still(params), _still(level)
    if low is None:
        # Halving sinh⁻¹ y, or ln y above a floor of 0, finds a root of any size.
        to_label, reach = library.sinh if support.lower < 0 else library.exp, 0.9 * float(np.log(limits.max))
        bracket, n_steps = (zero - reach, zero + reach), limits.nmant + 10
    else:
        to_label, bracket, n_steps = library.asarray, (_still(low) - support.discrete, _still(high)), limits.nmant

    def halve(_: int, bracket: tuple[Values, Values]) -> tuple[Values, Values]:
        middle = (bracket[0] + bracket[1]) / 2
        reached = family.tail("cdf", still, to_label(middle)) >= target * (1 - 8 * limits.eps * support.discrete)
        return library.where(reached, bracket[0], middle), library.where(reached, middle, bracket[1])

    if library is np:
        for step in range(n_steps):
            bracket = halve(step, bracket)
    else:
        bracket = lax.fori_loop(0, n_steps, halve, bracket)
    y = to_label(bracket[1])
    if support.discrete or library is np:
        return library.floor(y) if support.discrete else y
    # A Newton step of no length carries the derivatives that keep F(y) at the level.
    slope = jax.jvp(partial(family.tail, "cdf", still), (y,), (zero + 1,))[1]
    excess = family.tail("cdf", params, y) - level
    return y - (excess - _still(excess)) / library.where(slope > 0, slope, np.inf)


def panels(family: "Family", marks: Values, low: Values, high: Values) -> tuple[Values, Values]:
    """Rising nodes and their widths, [n_nodes, n], from `low` to `high` [n] or to the outermost of the `marks`."""
    library = xp(marks)
    middle = library.nanmedian(marks, axis=0)
    marks = library.where(library.isfinite(marks), marks, middle[None])
    ends = library.stack([library.where(library.isfinite(end), end, middle) for end in (low, high)])
    edges = library.clip(library.sort(library.concatenate([marks, ends]), axis=0), low[None], high[None])[:, None]
    rule = legendre.leggauss(4 if family.support.discrete else 8)
    nodes, weights = (library.asarray(each, marks.dtype)[None, :, None] for each in rule)
    half = (edges[1:] - edges[:-1]) / 2
    return (edges[:-1] + half * (nodes + 1)).reshape(-1, len(low)), (half * weights).reshape(-1, len(low))


def _area(family: "Family", params: Values, marks: Values, tail: str, start: Values, shape: Callable) -> Values:
    """∫ shape(tail(t), |t − start|) dt from `start` [n], down for "cdf" or up for "sf"; ∞ where that diverges."""
    library, (outer, inner) = xp(params), (0, 7) if tail == "cdf" else (-1, -8)
    end = library.full_like(start, -np.inf if tail == "cdf" else np.inf)
    t, width = panels(family, marks, *((end, start) if tail == "cdf" else (start, end)))
    height = shape(family.tail(tail, params, t), abs(t - start[None]))
    area = (width * height).sum(axis=0)
    if np.isfinite(family.support.lower if tail == "cdf" else family.support.upper):
        return area
    # Past the last panel, a tail that still counts goes on as a power.
    distance, height = _still(abs(t - library.nanmedian(marks, axis=0)[None])), _still(height)
    power = library.log(height[inner] / height[outer]) / library.log(distance[outer] / distance[inner])
    rest = height[outer] * distance[outer]
    counts = (rest > 1e3 * np.finfo(params.dtype).eps * _still(area)) & (power > 0.01) & (height[outer] > 0)
    return area + library.where(counts, library.where(power > 1.001, rest / (power - 1), np.inf), 0)


def _by_value(function: Callable[..., Values]) -> Callable[..., Values]:
    """From a function of landmarks and one value per row to one of values [m, n]. The host takes rows in chunks."""

    def mapped(family: "Family", params: Values, *values: Values) -> Values:
        params, library = params.reshape(len(params), -1), xp(params)
        size = max(_CELLS // len(params), 16) if library is np else params.shape[1]

        def of_rows(rows: slice) -> Values:
            own = partial(function, family, params[:, rows], _still(family.landmarks(_still(params[:, rows]))))
            parts = [value[:, rows] for value in values]
            return own() if not values else np.stack(list(map(own, *parts))) if library is np else jax.vmap(own)(*parts)

        starts = range(0, params.shape[1], size)
        return library.concatenate([of_rows(slice(start, start + size)) for start in starts], axis=-1)

    mapped.__doc__ = function.__doc__
    return mapped


def _plain(probability: Values, _: Values) -> Values:
    return probability


def _mean(family: "Family", params: Values, marks: Values) -> Values:
    middle = xp(params).nanmedian(marks, axis=0)
    area = partial(_area, family, params, marks)
    return middle + area("sf", middle, _plain) - area("cdf", middle, _plain)


mean = _by_value(_mean)


@_by_value
def variance(family: "Family", params: Values, marks: Values) -> Values:
    centre, where = _mean(family, params, marks), xp(params).where
    start = where(xp(params).isfinite(centre), centre, 0)
    sides = (_area(family, params, marks, tail, start, lambda p, distance: 2 * p * distance) for tail in ("cdf", "sf"))
    return where(xp(params).isfinite(centre), sum(sides), abs(centre))


@_by_value
def crps(family: "Family", params: Values, marks: Values, lower: Values, upper: Values) -> Values:
    """∫ F² up to `lower` and ∫ (1 − F)² from `upper`. For an exact label they are equal."""
    where, total = xp(params).where, 0
    for tail, bound in (("cdf", lower), ("sf", upper)):
        finite = xp(params).isfinite(bound)
        total += where(finite, _area(family, params, marks, tail, where(finite, bound, 0), lambda p, _: p * p), 0)
    return total


@_by_value
def excess(family: "Family", params: Values, marks: Values, level: Values) -> Values:
    """E max(Y − level, 0)."""
    return _area(family, params, marks, "sf", level, _plain)


@_by_value
def deficit(family: "Family", params: Values, marks: Values, level: Values) -> Values:
    """E max(level − Y, 0)."""
    return _area(family, params, marks, "cdf", level, _plain)


@_by_value
def limited_mean(family: "Family", params: Values, marks: Values, limit: Values) -> Values:
    """E min(Y, limit). Both areas start in the bulk, so nothing cancels however far out the limit is."""
    middle = xp(params).minimum(xp(params).nanmedian(marks, axis=0), limit)
    t, width = panels(family, marks, middle, limit)
    above = (width * family.tail("sf", params, t)).sum(axis=0)
    return middle + above - _area(family, params, marks, "cdf", middle, _plain)
