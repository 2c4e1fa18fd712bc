"""Running an optax optimiser."""

import math
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any

import jax
import optax
from jax import Array


def descend(
    loss: Callable[[Any, Any], Array], start: Any, optimizer: optax.GradientTransformation, steps: int
) -> Iterator[tuple[Any, Array]]:
    """`start` and the point after each step, with their losses. It ends early at one that is not finite.

    `loss(point, anchor)` should be compiled, so that another descent compiles only its optimiser. The anchor is
    None, or in a line search the point where that began.
    """
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must come from optax, such as optax.adam(0.01), not be {optimizer!r:.60}.")
    if not isinstance(steps, Integral) or steps < 0:
        raise ValueError(f"steps must be a whole number from 0, not {steps!r}.")
    update = optax.with_extra_args_support(optimizer).update

    @jax.jit
    def advance(point: Any, state: Any, value: Array, grad: Any) -> tuple[Any, Any]:
        change, state = update(grad, state, point, value=value, grad=grad, value_fn=lambda other: loss(other, point))
        return optax.apply_updates(point, change), state

    point, state = start, optimizer.init(start)
    for step in range(steps + 1):
        value, grad = jax.value_and_grad(loss)(point, None)
        yield point, value
        if step == steps or not math.isfinite(value):
            return
        point, state = advance(point, state, value, grad)
