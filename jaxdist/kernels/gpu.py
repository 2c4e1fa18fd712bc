"""Kernels for a GPU: few launches, each over all features or trees.

Threads reach a slot in an order that changes from run to run, and floats round differently in each order. So
values are added as whole numbers. Rows take turns among copies of the slots, which keeps threads from queuing
at one address, and the sums within the range of their type.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist.arrays import lookup
from jaxdist.kernels import cpu
from jaxdist.kernels.chunks import sum_over_chunks

_CELLS = 2**23  # of all copies together: 32 MB, which an H100's L2 cache holds
_MOST_COPIES = 1024
_FEWEST_ROWS = 16  # per copy of a node, so that adding up the copies costs less than filling them


def _largest(node: Array, channels: Array, n_nodes: int) -> Array:
    """The largest size in each node, [n_nodes, C]. A maximum does not depend on the order."""
    n_copies = int(np.clip(len(node) // (_FEWEST_ROWS * n_nodes), 1, _MOST_COPIES))
    copy = lax.iota(jnp.int32, len(node)) % n_copies
    empty = jnp.zeros((n_copies, n_nodes, channels.shape[1]), channels.dtype)
    return empty.at[copy, node].max(jnp.abs(channels), mode="promise_in_bounds").max(axis=0)


def _digits(node: Array, channels: Array, n_nodes: int, n_digits: int, bits: int) -> tuple[Array, Array]:
    """Whole numbers [n_rows, n_digits · C] of at most 2^bits, and each node's units [n_nodes, n_digits · C].

    Units are powers of two, so counts stay exact. A value that is not finite makes its node's unit infinite.
    """
    floats, whole = jnp.finfo(channels.dtype), np.dtype(f"i{channels.dtype.itemsize}")
    least = floats.tiny * 2.0 ** (n_digits * bits)
    largest = jnp.maximum(_largest(node, channels, n_nodes), least)
    ceiling = 2 * (largest.view(whole) >> floats.nmant << floats.nmant).view(channels.dtype)
    digits, units = [], [ceiling * 2.0 ** (-bits * place) for place in range(1, n_digits + 1)]
    for unit in (lookup(each, node) for each in units):
        digits.append(jnp.round(channels / unit))
        channels -= digits[-1] * unit
    return jnp.concatenate(digits, axis=1).astype(whole), jnp.concatenate(units, axis=1)


def _whole_histogram(
    bins: Array, node: Array, channels: Array, n_nodes: int, n_bins: int, n_digits: int, rows_per_copy: int
) -> Array:
    n_features, n_channels = len(bins), channels.shape[1]
    n_slots = n_features * n_nodes * n_bins
    affordable = min(_CELLS // (n_slots * n_digits * n_channels), len(node) // (max(n_bins, _FEWEST_ROWS) * n_nodes))
    n_copies = int(np.clip(affordable, 1, _MOST_COPIES))

    def of_chunk(bins: Array, node: Array, channels: Array) -> Array:
        n_rows = len(node)
        bits = 8 * channels.dtype.itemsize - 1 - (-(-n_rows // n_copies)).bit_length()
        digits, units = _digits(node, channels, n_nodes, n_digits, bits)
        of_row = lax.iota(jnp.int32, n_rows) % n_copies * n_slots + node * n_bins
        of_feature = lax.iota(jnp.int32, n_features) * (n_nodes * n_bins)
        slot = of_feature[:, None] + of_row[None] + bins.astype(jnp.int32)
        sums = jnp.zeros((n_copies * n_slots, digits.shape[1]), digits.dtype)
        sums = sums.at[slot].add(digits[None], mode="promise_in_bounds", wrap_negative_indices=False)
        sums = sums.astype(units.dtype).reshape(n_copies, n_features, n_nodes, n_bins, -1).sum(axis=0)
        return (sums * units[None, :, None]).reshape(*sums.shape[:3], n_digits, n_channels).sum(axis=3)

    return sum_over_chunks(of_chunk, n_copies * rows_per_copy, bins, node.astype(jnp.int32), channels)


def histogram(bins: Array, node: Array, channels: Array, n_nodes: int, n_bins: int) -> Array:
    """A value keeps at least 15 bits, counted from the largest of its node, or twice that if outliers dwarf most."""
    size = jnp.abs(channels)
    dwarfed = (size > 0) & (size < lookup(_largest(node, channels, n_nodes), node) * 2**-11)
    with_digits = (
        partial(_whole_histogram, bins, node, channels, n_nodes, n_bins, count, 2**16 - 1) for count in (2, 1)
    )
    return lax.cond((2 * dwarfed.sum(axis=0) > (size > 0).sum(axis=0)).any(), *with_digits)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def sum_by_slot(slot: Array, channels: Array, n_slots: int) -> Array:
    """A value keeps at least 34 bits, counted from the largest of its slot."""
    one_bin = jnp.zeros((1, len(slot)), jnp.uint8)
    return _whole_histogram(one_bin, slot, channels, n_slots, 1, n_digits=2, rows_per_copy=2**14 - 1)[0, :, 0]


@sum_by_slot.defjvp
def _sum_by_slot_jvp(n_slots: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    return sum_by_slot(*primals, n_slots), cpu.sum_by_slot(primals[0], tangents[1], n_slots)


def running_sum(values: Array) -> Array:
    """Not a matrix product, for which XLA picks an algorithm by timing, so that its rounding may vary."""
    return jnp.cumsum(values, axis=-1)


def map_trees(trees: Any, function: Callable[[Any], Array]) -> Array:
    return jax.vmap(function)(trees)
