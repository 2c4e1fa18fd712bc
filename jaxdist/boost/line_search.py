"""Scaling a round's step."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdist.trees.sums import weighted_mean

_LOG2_RANGE = (-20.0, 12.0)
_HALVINGS = 15  # of that range, which finds the scale to 0.1%


def best_scale(losses: Callable[[Array], Array], weight: Array) -> Array:
    """The scale that minimises the weighted mean of `losses(scale)` [n_rows], by bisection on its logarithm.

    A scale counts as too large where the loss is rising, not finite, or above that of no step at all. Where
    the loss is smooth a Newton step finishes, and carries the derivatives of the minimum.
    """
    zero = jnp.zeros((), weight.dtype)
    before = losses(zero)

    def slopes(scale: Array) -> tuple[Array, Array]:
        after, slope = jax.jvp(losses, (scale,), (zero + 1,))
        return weighted_mean(slope, weight), weighted_mean(after - before, weight)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        slope, rise = lax.stop_gradient(slopes(jnp.exp2(middle)))
        too_small = (slope < 0) & (rise <= 0)
        return jnp.where(too_small, middle, low), jnp.where(too_small, high, middle)

    low, high = lax.fori_loop(0, _HALVINGS, halve, (zero + _LOG2_RANGE[0], zero + _LOG2_RANGE[1]))
    near = jnp.exp2(low)
    slope, bend = jax.jvp(lambda scale: slopes(scale)[0], (near,), (zero + 1,))
    smooth = (slope <= 0) & (-slope < 2 * bend * (jnp.exp2(high) - near))
    return jnp.where(low > _LOG2_RANGE[0], near - jnp.where(smooth, slope, 0) / jnp.where(smooth, bend, 1), 0)
