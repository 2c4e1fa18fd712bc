"""SHAP values of a model's margins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxdist import host, kernels
from jaxdist.cache import bounded_jit
from jaxdist.data.matrices import pieces
from jaxdist.data.tables import Schema
from jaxdist.explain.parts import effects_by_feature, leaf_means, trees_by_margin
from jaxdist.explain.shapley import add_credits, has_table
from jaxdist.host import Floats
from jaxdist.messages import unknown
from jaxdist.parallel.layout import platform_of
from jaxdist.stage import Stage
from jaxdist.threads import side_by_side
from jaxdist.trees import Features, Tree

_BLOCK = 128  # trees per dispatch, so that models of any length share compiled code
_TABLE_ROWS = 2**15  # at once, which share a tree's table
_LEAF_ROWS = 2**15  # leaves times rows at once, without a table

_add_credits = bounded_jit()(add_credits)


@dataclass(frozen=True, eq=False)
class ShapValues:
    """Each feature's part in each margin, in the units of y: `base_values + values.sum(axis=1)` are the margins.

    It acts as the array `values`. Indexed by the name of a margin, it gives that margin's `[n_rows, n_features]`.

    Attributes:
        values: `[n_rows, n_features, n_margins]`.
        base_values: `[n_rows, n_margins]`: the mean over the training rows, plus each row's offset.
        data: The features, `[n_rows, n_features]`, with codes for categories.
    """

    values: Floats
    base_values: Floats
    data: Floats
    schema: Schema
    margin_names: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.values, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Floats:
        return self.values[..., self._place(index)] if isinstance(index, str) else self.values[index]

    def _place(self, margin: str) -> int:
        if margin not in self.margin_names:
            raise ValueError(unknown("margin", margin, self.margin_names))
        return self.margin_names.index(margin)

    def explanation(self, margin: str | None = None) -> Any:
        """A `shap.Explanation` of one margin, by default the first, for that package's plots."""
        import shap

        k = 0 if margin is None else self._place(margin)
        shown = np.column_stack([self.schema.shown(j, column).astype(object) for j, column in enumerate(self.data.T)])
        return shap.Explanation(
            self[..., k], self.base_values[:, k], self.data, shown, feature_names=list(self.schema.names)
        )


def shap_values(stages: Sequence[Stage], matrix: Floats, n_margins: int) -> tuple[Floats, Floats]:
    """What the stages add to standardised margins: by feature, [n_rows, n_features, K], and on average, [K]."""
    values, mean = np.zeros((*matrix.shape, n_margins)), np.zeros(n_margins)
    for stage in stages:
        forests = list(trees_by_margin(stage))
        mean[: len(forests)] += [_mean_output(trees) for trees in forests]
        for rows, piece in pieces(matrix, _TABLE_ROWS):
            features = stage.features(piece)._replace(codes=None)
            for k, trees in enumerate(forests):
                values[rows, :, k] += _of_trees(trees, features).T
        for j, shares, steps in effects_by_feature(stage):
            # The last column is for unseen levels.
            effect = np.pad(steps.sum(axis=0), ((0, n_margins - steps.shape[1]), (0, 1)))
            average = effect[:, :-1] @ shares
            values[:, j] += effect.T[np.nan_to_num(matrix[:, j], nan=-1).astype(int)] - average
            mean += average
    return values, mean


def _mean_output(trees: Tree) -> float:
    cover = np.asarray(trees.cover, float)
    return float(((cover * leaf_means(trees)).sum(axis=1) / np.maximum(cover.sum(axis=1), 1e-300)).sum())


def _of_trees(trees: Tree, features: Features) -> Floats:
    """[n_features, n_rows]"""
    n_trees, n_rows = len(trees.value), features.bins.shape[1]
    size = host.chunk_size(n_rows, _TABLE_ROWS if has_table(trees, n_rows) else max(_LEAF_ROWS >> trees.depth, 64))
    features = features._replace(inputs=None if trees.slope is None else features.inputs)

    def of_block(first_row: int, first_tree: int) -> np.ndarray:
        rows = jax.tree.map(lambda array: host.pad_rows(array.T[first_row : first_row + size], size).T, features)
        block = jax.tree.map(lambda array: host.pad_rows(array[first_tree : first_tree + _BLOCK], _BLOCK), trees)
        count, nothing = np.int32(min(_BLOCK, n_trees - first_tree)), np.zeros(rows.bins.shape, host.float_type())
        with kernels.suited_to(platform_of(None)):
            return np.asarray(_add_credits(block, count, rows, nothing))

    credited = np.zeros((len(features.bins), n_rows + size))
    starts = [(row, tree) for row in range(0, n_rows, size) for tree in range(0, n_trees, _BLOCK)]
    for (first_row, _), credits in zip(starts, side_by_side(lambda each: of_block(*each), starts), strict=True):
        credited[:, first_row : first_row + size] += credits
    return credited[:, :n_rows]
