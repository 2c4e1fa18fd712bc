"""Choosing one level's splits from its histogram."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist import kernels
from jaxdist.trees.leaves import Newton, Sums
from jaxdist.trees.tree import MISSING, Splits

_ROUNDING = 32  # in units of the last place: gains this close are tied


@dataclass(frozen=True)
class Search:
    """What fixes the shapes of a search."""

    oblivious: bool
    depth: int  # of the arrays; the leaf rule may stop a tree earlier
    n_bins: int  # of the histogram
    has_missing: bool
    subtracts: bool = False  # whether a level sums only the lighter child of each node
    n_bundles: int = 0  # the columns that hold the features, if these share them
    block_cells: int = 2**28  # of a histogram that are scanned at once, unless one feature has more


def _gain(left: Array, whole: Array, rule: Newton, level: Array) -> tuple[Array, Array]:
    """The gain of each candidate, summed over margins, and the score of the unsplit node."""
    right = whole - left
    lighter = jnp.minimum(left[0], right[0])
    occupied = lighter > 4 * jnp.finfo(left.dtype).eps * whole[0]

    def gain(own: Newton, left: Sums, right: Sums, whole: Sums) -> Array:
        allowed = occupied & (lighter >= own.min_weight) & (level < own.depth)
        if (limits := own.constraints) is not None:
            in_order = limits.direction[None, :, None] * own.rise(left, right) >= 0
            allowed &= in_order & limits.usable[: len(lighter), :, None]
        return jnp.where(allowed, own.score(left, whole) + own.score(right, whole) - own.score(whole, whole), 0)

    gains, scores = rule.by_margin(gain, left, right, whole), rule.by_margin(Newton.score, whole, whole)
    return _add_up(gains), _add_up(scores)


def _add_up(parts: list[Array] | Array) -> Array:
    return sum(parts[1:], parts[0]) if isinstance(parts, list) else parts.sum(axis=0)


def best_splits(
    histogram_of: Callable[[Array, int], Array],
    shape: tuple[int, ...],
    rule: Newton,
    level: Array,
    above: Splits,
    search: Search,
) -> Splits:
    """The best split of each node, or the one that is best for all of them together, below the splits `above`.

    The level's histogram has this `shape`, and `histogram_of(first, count)` gives that of some features.
    Among ties the first feature wins, then the lowest threshold. Missing values go where they gain most;
    if the rows hold none, to the heavier side.
    """
    n_features, n_nodes, *_ = shape
    n_blocks = -(-math.prod(shape) // search.block_cells)
    count = -(-n_features // n_blocks)
    if (limits := rule.constraints) is not None:  # what is usable now differs between nodes
        limits = limits._replace(usable=jax.vmap(lambda own: own.allowed(above, search.depth))(limits))

    def improve(best: Splits, first: Any) -> tuple[Splits, None]:
        own = rule._replace(constraints=limits and limits.of_columns(first + jnp.arange(count)))
        found, tolerance = _best_of_block(histogram_of(first, count), own, level, search)
        found = found._replace(feature=first + found.feature, threshold=found.threshold.astype(best.threshold.dtype))
        return jax.tree.map(partial(jnp.where, found.gain > best.gain + tolerance), found, best), None

    none = Splits.none(1 if search.oblivious else n_nodes, above.threshold.dtype, above.gain.dtype)
    firsts = np.minimum(np.arange(0, n_features, count, dtype=np.int32), n_features - count)
    return (improve(none, firsts[0]) if n_blocks == 1 else lax.scan(improve, none, firsts))[0]


def _best_of_block(histogram: Array, rule: Newton, level: Array, search: Search) -> tuple[Splits, Array]:
    """The best splits among some features, and the rounding error of their gains."""
    oblivious = search.oblivious
    sums = histogram[..., : 1 + 2 * len(rule.l2)].transpose(3, 1, 0, 2)  # [C, n_nodes, n_features, n_bins]
    left, missing = lax.optimization_barrier(kernels.call("running_sum", sums)), sums[..., MISSING, None]
    whole = left[..., -1:]
    # Along axis 2, missing values go left and then right.
    sides = [left, left - missing] if search.has_missing else [left]
    gains = [_gain(side, whole, rule, level) for side in sides]
    gain = jnp.stack([gain.sum(axis=0, keepdims=True) if oblivious else gain for gain, _ in gains], axis=2)
    score = gains[0][1][:, 0, 0].sum(keepdims=True) if oblivious else gains[0][1][:, 0, 0]

    flat = lax.optimization_barrier(gain).reshape(len(gain), -1)
    best = flat.max(axis=1)
    tolerance = _ROUNDING * jnp.finfo(flat.dtype).eps * (best + score)
    places = lax.broadcasted_iota(jnp.int32, flat.shape, 1)
    first = jnp.where(flat >= (best - tolerance)[:, None], places, flat.shape[1] - 1).min(axis=1)
    feature, missing_right, threshold = jnp.unravel_index(first, gain.shape[1:])

    nodes = jnp.arange(histogram.shape[1])
    weights = jnp.stack([missing[0, nodes, feature, 0], left[0, nodes, feature, threshold], whole[0, :, 0, 0]])
    n_missing, n_left, n_whole = weights.sum(axis=1, keepdims=True) if oblivious else weights
    missing_left = jnp.where(n_missing > 0, missing_right == 0, 2 * n_left >= n_whole)

    return Splits(feature.astype(jnp.int32), threshold, missing_left, best), tolerance
