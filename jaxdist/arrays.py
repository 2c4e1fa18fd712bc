"""Helpers for code that serves both NumPy arrays on the host and JAX arrays inside a trace."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

Values = Any  # a float64 NumPy array on the host, or a JAX array
FEW = 4  # the most margins for which code is unrolled


def xp(array: Values) -> ModuleType:
    """`jax.numpy` for a JAX array, and otherwise NumPy."""
    return jnp if isinstance(array, jax.Array) else np


def special(array: Values) -> ModuleType:
    """The special functions that go with `xp(array)`."""
    return jax.scipy.special if isinstance(array, jax.Array) else scipy.special


def is_traced(*trees: Any) -> bool:
    """Whether any array in these pytrees stands inside `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def index_type(size: int) -> np.dtype[Any]:
    """The narrowest unsigned type that can index `size` places."""
    return np.min_scalar_type(max(size - 1, 0))


def lookup(table: jax.Array, index: Values) -> jax.Array:
    """`table[index]` for an index known to be in range, which spares XLA a check per row."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def each(function: Callable[..., Any], *columns: Any) -> Any:
    """Map over margins. A few come as lists and are unrolled; many come stacked, and are vectorised."""
    if isinstance(columns[0], list):
        return [
            function(*(column if column is None else column[k] for column in columns)) for k in range(len(columns[0]))
        ]
    return jax.vmap(function)(*columns)


def along_first(constants: np.ndarray, like: Values) -> np.ndarray:
    """A vector in the type of `like`, to broadcast along its first axis."""
    return constants.astype(like.dtype).reshape(-1, *[1] * (like.ndim - 1))


def library_for(*trees: Any) -> ModuleType:
    """`jax.numpy` if any of these is traced, and otherwise NumPy."""
    return jnp if is_traced(*trees) else np


def map_in_chunks(function: Callable[[Any], Any], rows: Any, most: int) -> Any:
    """`vmap` over a pytree of `rows`, at `most` so many at a time, which bounds the memory of derivatives too."""
    n_rows = len(jax.tree.leaves(rows)[0])
    if n_rows <= most:
        return jax.vmap(function)(rows)
    n_chunks = -(-n_rows // most)
    # Repeating the last row fills the chunks; a shorter last one would be compiled apart.
    index = np.minimum(np.arange(n_chunks * -(-n_rows // n_chunks)), n_rows - 1).reshape(n_chunks, -1)
    results = jax.lax.map(jax.checkpoint(jax.vmap(function)), jax.tree.map(lambda array: array[index], rows))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:n_rows], results)
