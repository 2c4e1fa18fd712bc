"""Searching for a tree's structure, level by level."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdist.arrays import index_type
from jaxdist.trees.bundles import Bundles
from jaxdist.trees.leaves import Newton
from jaxdist.trees.siblings import Parents
from jaxdist.trees.split import Search, best_splits
from jaxdist.trees.sums import histogram, interleave
from jaxdist.trees.tree import MISSING, Splits, descend


class _Grown(NamedTuple):
    splits: Splits
    node: Array  # of each row
    parents: Parents | None


def _stages(depth: int, cells_per_node: int) -> list[tuple[int, int]]:
    """Runs of levels that share compiled code, each level padded to the widest of its run.

    A run takes half a second to compile, which is worth it only where padding would waste many cells.
    """
    last_runs = (depth - 2,) if cells_per_node * 2**depth < 2**17 else (depth - 3, depth - 1)
    starts = [0, *(start for start in last_runs if start > 2)]
    return list(zip(starts, [*starts[1:], depth], strict=True))


def grow(bins: Array, channels: list[Array], rule: Newton, search: Search, bundles: Bundles | None = None) -> Splits:
    """The splits that the greedy search finds for `bins` [n_features, n_rows] and `channels` of [n_rows]."""
    interleaved, rule = lax.stop_gradient((interleave(channels), rule))
    columns = bins if bundles is None else bundles.pack(bins, search.n_bundles)

    def split_level(n_nodes: int, level: Array, grown: _Grown) -> _Grown:
        splits, node, parents = grown
        summed = partial(histogram, node=node, channels=interleaved, n_nodes=n_nodes, n_bins=search.n_bins)
        # Subtraction and bundles need the whole histogram. Otherwise a block is summed just before it is scanned.
        sums = None
        if parents is not None:
            sums = parents.children(columns, node, interleaved, level)
        elif bundles is not None:
            sums = summed(columns)

        def histogram_of(first: Array, count: int) -> Array:
            if sums is None:
                return summed(lax.dynamic_slice_in_dim(bins, first, count))
            if bundles is None:
                return lax.dynamic_slice_in_dim(sums, first, count)
            return bundles.unpack(sums, first + jnp.arange(count))

        shape = len(bins), n_nodes, search.n_bins, interleaved.shape[1]
        best = best_splits(histogram_of, shape, rule, level, splits, search)
        start = level if search.oblivious else (1 << level) - 1
        splits = jax.tree.map(lambda old, new: lax.dynamic_update_slice(old, new, (start,)), splits, best)
        below = descend(splits, bins, node, level, search.oblivious)
        return _Grown(splits, below, None if parents is None or sums is None else Parents.split_by(sums, best, bundles))

    grown = _Grown(
        Splits.none(search.depth if search.oblivious else 2**search.depth - 1, bins.dtype, interleaved.dtype),
        jnp.zeros(len(interleaved), index_type(2**search.depth)),
        Parents.of_root(len(columns), search.n_bins, interleaved) if search.subtracts else None,
    )
    for start, stop in _stages(search.depth, len(bins) * search.n_bins):
        n_nodes, last = 2 ** (stop - 1), jnp.minimum(stop, rule.depth.max())
        grown = grown._replace(parents=grown.parents and grown.parents.widened(n_nodes))
        grown = lax.fori_loop(jnp.asarray(start, last.dtype), last, partial(split_level, n_nodes), grown)
    return grown.splits


def grow_coarse(
    bins: Array,
    channels: list[Array],
    rule: Newton,
    search: Search,
    stride: Array,
    phase: Array,
    bundles: Bundles | None = None,
) -> Splits:
    """`grow`, trying only every `stride`-th threshold of each feature, shifted by `phase` < `stride`.

    Scanning the histogram costs several times as much per cell as filling it per row. With a fresh phase
    for each tree a forest still reaches every threshold.
    """
    shifted = (bins.astype(jnp.int32) - 1 + phase[:, None]).astype(jnp.float32)
    # The half keeps the product clear of whole numbers, and is much faster than dividing integers.
    merged = ((shifted + 0.5) * (1 / stride.astype(jnp.float32))[:, None]).astype(bins.dtype) + 1
    splits = grow(jnp.where(bins == MISSING, bins, merged), channels, rule, search, bundles)
    threshold = splits.threshold.astype(jnp.int32) * stride[splits.feature] - phase[splits.feature]
    return splits._replace(threshold=jnp.clip(threshold, 0, jnp.iinfo(bins.dtype).max).astype(bins.dtype))
