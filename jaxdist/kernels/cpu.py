"""Kernels for a CPU: scatters and gathers, over one feature or tree at a time so that they stay in cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist.arrays import index_type, lookup
from jaxdist.kernels.chunks import sum_over_chunks

BIN_GROUP = 16  # a histogram's bins are a multiple of this
# One float32 accumulator is 1% wrong after 1e6 additions, and at most 6e-5 after a block of this many.
_BLOCK = 4096
_ROWS_PER_SLOT = 64  # in a histogram's block, so that adding up the blocks costs little beside filling them
_CHUNK_ROWS = 2**16  # whose channels stay in cache from one feature to the next
# A scatter keeps to one core, but XLA shares out its work once more than eight operations are ready.
_SIDE_BY_SIDE = 16
_FEWEST_ROWS = 2**13  # that repay handing a scatter to another core
_COMPARED_BITS = 5  # 31 comparisons are vectorised, and so twice as fast as five look-ups
_FEWEST_VALUES = 2**12  # of a feature, that repay compiling them
_SCATTER_ROWS = lax.ScatterDimensionNumbers((1,), (0,), (0,))


def _scatter(slot: Array, channels: Array, n_slots: int, block: int) -> Array:
    n_rows, n_channels = channels.shape
    n_blocks = -(-n_rows // block)
    slot = slot.astype(index_type(n_blocks * n_slots + 1))
    if n_blocks > 1:
        slot += (lax.iota(jnp.uint32, n_rows) // block * n_slots).astype(slot.dtype)
    empty = jnp.zeros((n_blocks * n_slots, n_channels), channels.dtype)
    sums = lax.scatter_add(empty, slot[:, None], channels, _SCATTER_ROWS, mode="promise_in_bounds")
    return sums.reshape(n_blocks, n_slots, n_channels).sum(axis=0)


def sum_by_slot(slot: Array, channels: Array, n_slots: int) -> Array:
    """Add each row of `channels` [n_rows, C] to its slot, giving [n_slots, C]."""
    return _scatter(slot, channels, n_slots, max(_BLOCK, n_slots))


def histogram(bins: Array, node: Array, channels: Array, n_nodes: int, n_bins: int) -> Array:
    """Sums of `channels` [n_rows, C] by feature, node and bin: [n_features, n_nodes, n_bins, C].

    One scatter per feature is five times as fast as one over all features.
    """
    n_slots = n_nodes * n_bins
    slot_type, block = index_type(n_slots + 1), max(_BLOCK, _ROWS_PER_SLOT * n_slots)

    def one_feature(first_slot: Array, channels: Array, column: Array) -> Array:
        return _scatter(first_slot + column.astype(slot_type), channels, n_slots, block).reshape(n_nodes, n_bins, -1)

    def of_chunk(bins: Array, node: Array, channels: Array) -> Array:
        of_column = partial(one_feature, node.astype(slot_type) * n_bins, channels)
        unroll = _SIDE_BY_SIDE if len(node) >= _FEWEST_ROWS else 1
        return lax.scan(lambda _, column: (None, of_column(column)), None, bins, unroll=unroll)[1]

    return sum_over_chunks(of_chunk, max(_CHUNK_ROWS, 4 * n_slots), bins, node, channels)


def running_sum(values: Array) -> Array:
    """The cumulative sum along the last axis, as two small matrix products: twice as fast as `cumsum`."""
    n_groups = values.shape[-1] // BIN_GROUP

    def accumulate(rows: Array, skip: int) -> Array:
        return jnp.dot(rows, np.triu(np.ones(2 * rows.shape[-1:], values.dtype), skip), precision="highest")

    within = accumulate(values.reshape(-1, BIN_GROUP), 0).reshape(-1, n_groups, BIN_GROUP)
    return (within + accumulate(within[..., -1], 1)[..., None]).reshape(values.shape)


def choose(table: Array, index: Array) -> Array:
    """Each row's entry of a `table` that is shared, [size], or has a column per row, [size, n_rows]."""
    return lookup(table, index if table.ndim == 1 else (index, lax.iota(jnp.int32, len(index))))


def map_trees(trees: Any, function: Callable[[Any], Array]) -> Array:
    """Stack `function` of each tree."""
    return lax.map(function, trees)


def count_below(values: Array, edges: Array) -> Array:
    """How many of its feature's rising `edges` [n_features, 2ᵏ − 1] each of `values` [n_features, n_rows] reaches."""
    if isinstance(n_rows := values.shape[1], int) and n_rows < _FEWEST_VALUES:
        return count_all_at_once(values, edges)
    return lax.map(lambda each: _search(each[0], each[1], _COMPARED_BITS), (values, edges))


def count_all_at_once(values: Array, edges: Array) -> Array:
    """`count_below` without a loop over features."""
    return jax.vmap(_search)(values, edges)


def _search(values: Array, edges: Array, n_compared: int = 0) -> Array:
    """`count_below` for one feature, by bisection. The count's top `n_compared` bits come from plain comparisons."""
    n_bits = max(len(edges).bit_length() - n_compared, 0)
    below = jnp.zeros(values.shape, jnp.int32)
    for place in range(2**n_bits - 1, len(edges), 2**n_bits):
        below += (edges[place] <= values).astype(jnp.int32) << n_bits
    for bit in reversed(range(n_bits)):
        below += (lookup(edges, below + (2**bit - 1)) <= values).astype(jnp.int32) << bit
    return below.astype(index_type(len(edges) + 1))
