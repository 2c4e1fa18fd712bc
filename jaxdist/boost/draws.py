"""Random numbers as a hash of their coordinates.

A draw depends only on the seed and on what it is for, so a resumed fit repeats it. `jax.random` would do
as well, but adds a second to every compilation on a CPU.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdist.parallel import shards

ROWS, COLUMNS, PHASES, LEADER = range(4)  # what a draw is for


def _mix(bits: Array) -> Array:
    """MurmurHash3's finaliser: every input bit flips each output bit half of the time."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def fold_in(key: Array, *coordinates: Array | int) -> Array:
    """The key of a stream of its own."""
    for coordinate in coordinates:
        key = _mix(_mix(key + np.uint32(0x9E3779B9)) ^ jnp.asarray(coordinate).astype(jnp.uint32))
    return key


def uniform(key: Array, purpose: int, size: int) -> Array:
    """`size` numbers in [0, 1)."""
    places = shards.row_numbers(size) if purpose == ROWS else jnp.arange(size, dtype=jnp.uint32)
    return (fold_in(key, purpose, places) >> 8).astype(jnp.float32) / 2**24
