"""Derivatives of one row's loss in its margins.

A few margins come as a list of scalars, which differentiates into element-wise code that XLA fuses and vectorises
over rows. Many come as an array, which keeps the program short.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

Margins = Array | Sequence[Array]  # one row's, [K]
RowLoss = Callable[[Margins, Array], Array]


def scalars(margins: Margins) -> list[Array]:
    return [jnp.asarray(margin, jnp.result_type(margin, 0.0)) for margin in margins]


def gradient(loss: RowLoss, margins: Margins, y: Array) -> Array:
    return jnp.asarray(jax.grad(loss)(margins, y))


def hessian(loss: RowLoss, margins: Margins, y: Array) -> Array:
    form = list if isinstance(margins, list) else jnp.asarray
    return jax.jacfwd(lambda point: gradient(loss, form(point), y))(jnp.asarray(margins))


def hessian_diagonal(loss: RowLoss, margins: Margins, y: Array) -> Array:
    if not isinstance(margins, list):
        return jnp.diagonal(hessian(loss, margins, y))

    def along(k: int, margin: Array) -> Array:
        return loss([*margins[:k], margin, *margins[k + 1 :]], y)

    return jnp.stack([jax.jacfwd(jax.jacfwd(partial(along, k)))(m) for k, m in enumerate(margins)])
