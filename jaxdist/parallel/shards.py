"""What code inside a round knows of the other shards."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

ROWS = "jaxdist_rows"  # a name of our own, so that a user's `shard_map` over something else is left alone


def is_inside() -> bool:
    return ROWS in jax.sharding.get_abstract_mesh().manual_axes


def add(value: Array) -> Array:
    return lax.psum(value, ROWS) if is_inside() else value


def maximum(value: Array) -> Array:
    return lax.pmax(value, ROWS) if is_inside() else value


def row_numbers(n_rows: int) -> Array:
    """The places of this shard's rows among all, which were dealt to the shards in turn."""
    own = jnp.arange(n_rows, dtype=jnp.uint32)
    return own * lax.axis_size(ROWS) + lax.axis_index(ROWS).astype(own.dtype) if is_inside() else own


def by_rows(function: Callable[[Any], Array], X: Any) -> Array:
    """`function(X)`, which has X's rows on its second axis. Under explicit sharding, XLA is left to place its parts."""
    sharding = jax.typeof(X).sharding if isinstance(X, jax.Array) else None
    if sharding is None or not sharding.mesh.explicit_axes:
        return function(X)
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        return jax.sharding.auto_axes(function, out_sharding=jax.P(None, sharding.spec[0]))(X)
