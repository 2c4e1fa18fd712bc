"""The trees of one call to `fit`, and applying them to raw features."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdist import host, kernels
from jaxdist.arrays import Values, is_traced
from jaxdist.boost.forest import Forest, apply_forest
from jaxdist.cache import bounded_jit
from jaxdist.data.encoding import Encoding, padded_pieces
from jaxdist.data.matrices import Matrix
from jaxdist.data.sketch import Sketch
from jaxdist.parallel.layout import SHARED, Layout, platform_of, rows_on_axis
from jaxdist.threads import side_by_side
from jaxdist.trees import Features, Tree

BLOCK = 32  # rounds applied per dispatch, so that models of any length share compiled code
_FEW_ROWS = 8


@dataclass(frozen=True, eq=False)
class Origin:
    """What recognises the rows that a stage was trained on."""

    seen: Sketch
    fingerprint: int


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Stage:
    """A model holds a stage for its first fit, and one more for each time that it was resumed."""

    encoding: Encoding = field(metadata={"static": True})
    forest: Forest
    base: np.ndarray  # [n_margins]; the intercept that the trees were grown from
    origin: Origin = field(metadata={"static": True})

    @property
    def n_members(self) -> int:
        return self.forest.value.shape[1]

    @property
    def n_rounds(self) -> int:
        return len(self.forest.value)

    @property
    def trees(self) -> Tree:
        if not isinstance(self.forest, Tree):
            raise ValueError(f"This model has no trees: its base learner is {self.forest.code.learner}.")
        return self.forest

    def first(self, n_rounds: int) -> "Stage":
        if n_rounds >= self.n_rounds:
            return self
        return replace(self, forest=jax.tree.map(lambda array: array[:n_rounds], self.forest))

    def _in_blocks(self, size: int) -> list[Forest]:
        """The forest on the device, in blocks that are filled up with trees that add nothing."""
        forest, blocks = jax.tree.map(np.asarray, self.forest), []
        if isinstance(forest, Tree):
            forest = forest._replace(centre=None)
        if forest.effect is not None and self.n_rounds:
            # A level's effects add up to one, so a single round that has no other steps applies them all.
            first = jax.tree.map(lambda array: array[:1], forest)
            effect = forest.effect.sum(axis=0, keepdims=True, dtype=float).astype(forest.effect.dtype)
            blocks.append(first.times(np.zeros_like(first.value, shape=effect.shape[:-1]))._replace(effect=effect))
            forest = forest._replace(effect=None)
        for start in range(0, self.n_rounds, size):
            blocks.append(jax.tree.map(lambda array, at=start: host.pad_rows(array[at : at + size], size), forest))
        return jax.device_put(blocks)

    @cached_property
    def blocks(self) -> list[Forest]:
        return self._in_blocks(BLOCK)

    @cached_property
    def _whole(self) -> list[Forest]:
        return self._in_blocks(max(2 ** (self.n_rounds - 1).bit_length(), BLOCK))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the copies on the device."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def features(self, X: Matrix) -> Features:
        return self.encoding.features(X, linear=self.forest.reads_inputs)

    def add_to(self, margins: Array | np.ndarray, features: Features, layout: Layout = Layout()) -> Any:
        """Add each member's trees to its margins [n_members, n_margins, n_rows]."""
        for block in self.blocks:
            margins = _apply(layout, jax.device_get(block) if layout.mesh else block, features, margins)
        return margins

    def predict(self, X: Values, pooled: bool = True) -> Values:
        """What each member adds to the standardised margins, or their mean alone: [n_members or 1, n_rows, K]."""

        def zeros(n_rows: int) -> np.ndarray:
            return np.zeros((self.n_members, len(self.base), n_rows), jnp.result_type(float))

        def pool(by_member: Values) -> Values:
            return (by_member.mean(axis=0, keepdims=True, dtype=float) if pooled else by_member).swapaxes(1, 2)

        encode = partial(self.encoding.encode, linear=self.forest.reads_inputs)
        if is_traced(X, self.forest):
            features = encode(X)
            start = zeros(1) + jnp.zeros_like(features.bins[:1, None], float)  # which varies as X does in `shard_map`
            return pool(_apply(Layout(), self.forest, features, start))

        def of_piece(part: tuple[slice, Values]) -> np.ndarray:
            (rows, piece), start = part, zeros(len(part[1]))
            with kernels.suited_to(platform_of(piece.device)):
                if len(piece) <= _FEW_ROWS:
                    added = _add_in_order(start, _every_step(self._whole, encode(piece)))
                else:
                    added = np.asarray(self.add_to(start, jax.device_put(encode(piece))))
            return pool(added[..., : rows.stop - rows.start])

        with host.eagerly():  # a model may well be asked about fixed rows inside a trace
            return np.concatenate(list(side_by_side(of_piece, padded_pieces(X))), axis=1)


@bounded_jit(64)
def _every_step(blocks: list[Forest], features: Features) -> list[Array]:
    """[n_rounds, n_members, n_boosted, n_rows] each. For a few rows, a loop over trees would be all overhead."""
    with kernels.selecting(cast(kernels.Kernels, kernels.selected())._replace(map_trees=kernels.gpu.map_trees)):
        return [jax.vmap(lambda one_round: one_round.added(features))(block) for block in blocks]


def _add_in_order(margins: np.ndarray, steps: list[Array]) -> np.ndarray:
    """As the loop over rounds would, so that a row gets the same result alone as among others."""
    if steps:
        margins[:, : steps[0].shape[2]] += np.cumsum(np.concatenate(steps), axis=0)[-1]
    return margins


@bounded_jit(64, static_argnums=0)
def _apply(layout: Layout, forest: Forest, features: Features, margins: Array) -> Array:
    specs = SHARED, rows_on_axis(1), rows_on_axis(2)
    return layout.map(apply_forest, specs, specs[2])(forest, features, margins)
