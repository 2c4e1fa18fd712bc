"""Reductions over rows. Every one of them, from a histogram to a mean loss, goes through this file.

It picks the platform's kernel, and where rows are sharded it joins the shards' results.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist import kernels
from jaxdist.arrays import lookup
from jaxdist.parallel import shards

_CHUNK_ROWS = (2**12, 2**16)
_RUN = 128  # rows that are counted by matrix products, which on a CPU are much faster than `cumsum`


def total(values: Array) -> Array:
    """The sum over the last axis, which holds the rows."""
    return shards.add(values.sum(axis=-1))


def largest(values: Array) -> Array:
    """The maximum over the last axis."""
    return shards.maximum(values.max(axis=-1))


def product(left: Array, right: Array) -> Array:
    """The matrix product of [..., n_rows] and [n_rows, ...]."""
    return shards.add(jnp.dot(left, right, precision="highest"))


def weighted_mean(values: Array, weight: Array) -> Array:
    """The mean over the last axis. Rows of no weight do not count, whatever they hold."""
    weight = jnp.broadcast_to(weight, values.shape)
    return total(jnp.where(weight > 0, weight * values, 0)) / total(weight)


def sum_by_slot(slot: Array, channels: Array, n_slots: int) -> Array:
    """Add each row of `channels` [n_rows, C] to its slot, giving [n_slots, C]."""
    return shards.add(kernels.call("sum_by_slot", slot, channels, n_slots=n_slots))


def choose(table: Array, index: Array) -> Array:
    """The way back from slots to rows: each row's entry of a `table` [n_slots] or [n_slots, n_rows]."""
    return kernels.call("choose", table, index)


def interleave(channels: list[Array]) -> Array:
    """[n_rows, C or a few more], for `histogram`."""
    # A CPU adds four channels as fast as two, and twice as fast as three.
    padded = (kernels.selected() or kernels.ALL["cpu"]).histogram is kernels.cpu.histogram
    spare = channels[:1] * (-sum(len(jnp.atleast_2d(channel)) for channel in channels) % 4 * padded)
    return jnp.concatenate([jnp.atleast_2d(channel).T for channel in channels + spare], axis=1)


def histogram(bins: Array, node: Array, channels: Array, n_nodes: int, n_bins: int) -> Array:
    """Sums of `channels` [n_rows, C] by feature, node and bin: [n_features, n_nodes, n_bins, C]."""
    return shards.add(kernels.call("histogram", bins, node, channels, n_nodes=n_nodes, n_bins=n_bins))


def histogram_of_some(bins: Array, node: Array, channels: Array, wanted: Array, n_nodes: int, n_bins: int) -> Array:
    """`histogram` of the `wanted` rows, in a time that goes by their number."""
    # Small chunks stay in cache and waste little at the end, but each has to add up a histogram.
    size = int(np.clip(max(len(node) // 32, min(4 * n_nodes * n_bins, len(node) // 8)), *_CHUNK_ROWS))
    places, count = _places(wanted, size)
    features = jnp.arange(len(bins), dtype=jnp.int32)[:, None]

    def add_chunk(index: Array, sums: Array) -> Array:
        rows = lax.dynamic_slice_in_dim(places, index * size, size)
        own = jnp.where(index * size + jnp.arange(size)[:, None] < count, lookup(channels, rows), 0)
        chunk = lookup(bins, (features, rows[None])), lookup(node, rows), own
        return sums + kernels.call("histogram", *chunk, n_nodes=n_nodes, n_bins=n_bins)

    empty = jnp.zeros((len(bins), n_nodes, n_bins, channels.shape[1]), channels.dtype)
    return shards.add(lax.fori_loop(jnp.zeros_like(count), -(-count // size), add_chunk, empty))


def _places(wanted: Array, spare: int) -> tuple[Array, Array]:
    """The places of the `wanted` rows, followed by at least `spare` valid others, and their number."""
    n_rows = len(wanted)
    runs = jnp.pad(wanted, (0, -n_rows % _RUN)).reshape(-1, _RUN).astype(jnp.float32)
    within = kernels.call("running_sum", runs).astype(jnp.int32)
    ends = jnp.cumsum(within[:, -1], dtype=jnp.int32)
    rank = (within + (ends - within[:, -1])[:, None]).ravel()[:n_rows]
    slot, rows = jnp.where(wanted, rank - 1, n_rows + spare), jnp.arange(n_rows, dtype=jnp.int32)
    places = jnp.zeros(n_rows + spare + 1, jnp.int32)
    return places.at[slot].set(rows, mode="promise_in_bounds", wrap_negative_indices=False), ends[-1]
