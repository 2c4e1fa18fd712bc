"""Many small linear systems at once. Their index is the last axis; LAPACK would take them one by one."""

import jax.numpy as jnp
from jax import Array, lax

# The share of a margin's curvature that must be its own, and not explained by the other margins.
_LEAST_PIVOT = 1e-4


def solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    """Gauss-Jordan elimination of `matrix` [d, d, n] for `right` [d, n]: the solutions, and the least pivots [n]."""

    def eliminate(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        system, least = carry
        pivot = system[index, index]
        row = system[index] / pivot[None]
        is_pivot = (jnp.arange(len(system)) == index)[:, None, None]
        return jnp.where(is_pivot, row[None], system - system[:, index, None] * row[None]), jnp.minimum(least, pivot)

    start = jnp.concatenate([matrix, right[:, None]], axis=1), jnp.full_like(right[0], jnp.inf)
    system, least = lax.fori_loop(0, len(matrix), eliminate, start)
    return system[:, -1], least


def decouple(grad: Array, diagonal: Array, coupling: Array) -> Array:
    """The gradient [d, n] whose quotient with `diagonal` is the Newton step of the whole matrix.

    `coupling` [d, d, n] holds that matrix's other entries. Where it is not safely positive definite, as a
    Hessian may not be, the gradient stays as it is.
    """
    root = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    eye = jnp.eye(len(grad), dtype=grad.dtype)[:, :, None]
    correlation = jnp.where(eye > 0, eye, coupling / root[:, None] / root[None])
    sound = solve(lax.stop_gradient(correlation), jnp.zeros_like(grad))[1] > _LEAST_PIVOT
    return root * solve(jnp.where(sound[None, None], correlation, eye), grad / root)[0]
