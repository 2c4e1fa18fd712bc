"""Kernels for a TPU, where scatters and gathers are slow: matrix products for sums, and selects for tables."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist.arrays import index_type
from jaxdist.kernels import cpu
from jaxdist.kernels.chunks import sum_over_chunks

_CELLS = 2**24  # of a chunk's larger one-hot factor
_CHUNK_ROWS = (128, 2**13)  # from the side of the matrix unit to what float32 adds up accurately
_LARGEST_TABLE = 512  # that is worth a select per entry
_UNROLL = 16  # selects per pass over the rows


def histogram(bins: Array, node: Array, channels: Array, n_nodes: int, n_bins: int) -> Array:
    """The product of [feature and bin, row], which is 0 or 1, and [row, node and channel]."""
    n_features, n_channels = len(bins), channels.shape[1]

    def of_chunk(bins: Array, node: Array, channels: Array) -> Array:
        in_bin = bins.astype(jnp.int32)[:, None] == lax.iota(jnp.int32, n_bins)[None, :, None]
        in_node = node.astype(jnp.int32)[:, None] == lax.iota(jnp.int32, n_nodes)[None]
        by_node = jnp.where(in_node[..., None], channels[:, None], 0).reshape(len(node), -1)
        # Only the channels need more than bfloat16.
        return jnp.dot(in_bin.reshape(-1, len(node)).astype(channels.dtype), by_node, precision=("default", "highest"))

    most = int(np.clip(_CELLS // max(n_features * n_bins, n_nodes * n_channels), *_CHUNK_ROWS))
    sums = sum_over_chunks(of_chunk, most, bins, node, channels)
    return sums.reshape(n_features, n_bins, n_nodes, n_channels).swapaxes(1, 2)


def sum_by_slot(slot: Array, channels: Array, n_slots: int) -> Array:
    return histogram(slot[None], jnp.zeros_like(slot), channels, 1, n_slots)[0, 0]


def choose(table: Array, index: Array) -> Array:
    if len(table) > _LARGEST_TABLE:
        return cpu.choose(table, index)

    def keep(chosen: Array, entry: tuple[Array, Array]) -> tuple[Array, None]:
        return jnp.where(index == entry[0], entry[1], chosen), None

    entries = lax.iota(index.dtype, len(table)), table
    return lax.scan(keep, jnp.zeros_like(index, table.dtype), entries, unroll=_UNROLL)[0]


def count_below(values: Array, edges: Array) -> Array:
    def count(below: Array, edge: Array) -> tuple[Array, None]:
        return below + (edge[:, None] <= values), None

    below = lax.scan(count, jnp.zeros_like(values, jnp.int32), edges.T, unroll=_UNROLL)[0]
    return below.astype(index_type(edges.shape[1] + 1))
