"""Adding up a histogram a chunk of rows at a time, which bounds every array that a kernel makes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax


def sum_over_chunks(kernel: Callable[..., Array], most: int, bins: Array, node: Array, channels: Array) -> Array:
    """The sum of `kernel(bins, node, channels)` over chunks of at `most` so many rows."""
    n_rows = len(node)
    if n_rows <= most:
        return kernel(bins, node, channels)

    def of_chunk(first: Array) -> Array:
        # The last chunk reaches back to be as long as the others, and leaves out the rows that they have counted.
        start = jnp.minimum(first, n_rows - size)
        own_bins, own_node, own_channels = (
            lax.dynamic_slice_in_dim(array, start, size, axis) for array, axis in ((bins, 1), (node, 0), (channels, 0))
        )
        if n_rows % size:
            own_channels = jnp.where((start + lax.iota(jnp.int32, size) >= first)[:, None], own_channels, 0)
        return kernel(own_bins, own_node, own_channels)

    size = -(-n_rows // -(-n_rows // most))
    firsts = jnp.arange(0, n_rows, size, dtype=jnp.int32)
    empty = jnp.zeros_like(jax.eval_shape(of_chunk, firsts[0]))
    return lax.scan(lambda sums, first: (sums + of_chunk(first), None), empty, firsts)[0]
