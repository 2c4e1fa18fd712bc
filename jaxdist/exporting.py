"""A model as a program that needs only JAX."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
from jax import Array

from jaxdist import host
from jaxdist.distribution import Distribution

if TYPE_CHECKING:
    from jaxdist.model import Model


def export(
    model: "Model", output: Callable[[Distribution], Any] | None, platforms: Sequence[str]
) -> jax.export.Exported:
    def of_row(row: Array, *offsets: Array) -> Any:
        offset = {name: each[None] for name, each in zip(model.offset_names, offsets, strict=True)}
        distribution = model.predict_distribution(row[None], offset=offset or None)
        return jax.tree.map(lambda array: array[0], distribution.params if output is None else output(distribution))

    (n_rows,) = jax.export.symbolic_shape("n_rows")
    sizes = [len(model.family.columns(name)) for name in model.offset_names]
    shapes = [(n_rows, len(model.feature_names)), *((n_rows, size) if size > 1 else (n_rows,) for size in sizes)]
    arguments = (jax.ShapeDtypeStruct(shape, host.float_type()) for shape in shapes)
    return jax.export.export(jax.jit(jax.vmap(of_row)), platforms=platforms)(*arguments)
