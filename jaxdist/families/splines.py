"""Cubic splines over an even grid, which stand in for functions that are dear to compute for every row."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdist.arrays import lookup
from jaxdist.host import Floats


def fit(values: Floats, n_axes: int) -> Floats:
    """Coefficients of the natural cubic B-spline through `values`, along its last `n_axes` axes."""
    for axis in range(values.ndim - n_axes, values.ndim):
        size = values.shape[axis] + 2
        system = (np.eye(size, k=-1) + 4 * np.eye(size) + np.eye(size, k=1)) / 6
        system[0, :3] = system[-1, -3:] = 1, -2, 1
        values = np.moveaxis(np.tensordot(np.linalg.inv(system)[:, 1:-1], values, (1, axis)), 0, axis)
    return values


def read(coefficients: Floats, point: list[Array], spans: list[tuple[float, float]], dtype: np.dtype) -> Array:
    """The value at a point. Outside the grid's `spans` it is that at their edge."""
    if not point or not coefficients.any():
        return jnp.asarray(coefficients.flat[0], dtype)
    terms = [(jnp.zeros((), jnp.int32), jnp.ones((), dtype))]
    for coordinate, (low, high), size in zip(point, spans, coefficients.shape, strict=True):
        place = jnp.clip((coordinate - low) * ((size - 3) / (high - low)), 0, size - 3)
        cell = jnp.clip(place.astype(jnp.int32), 0, size - 4)
        t = place - cell
        u = 1 - t
        basis = (u**3 / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - u * u * (1 - u / 2), t**3 / 6)
        terms = [(index * size + cell + j, weight * basis[j]) for index, weight in terms for j in range(4)]
    flat = jnp.asarray(coefficients.ravel(), dtype)
    return sum((weight * lookup(flat, index) for index, weight in terms), jnp.zeros((), dtype))
