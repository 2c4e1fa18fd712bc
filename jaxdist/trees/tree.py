"""Trees as fixed-shape arrays, and sending rows down them.

Features arrive as bins [n_features, n_rows], with bin 0 for a missing value. Bit `level` of a node's
number says whether it turned right at that level, so a tree that stops early simply leaves its high
leaves empty. An oblivious tree has a split per level. A depthwise tree has one per node, and stores that
of `node` at `2**level - 1 + node`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist import kernels
from jaxdist.arrays import FEW, each, index_type, lookup
from jaxdist.trees.effects import add_effects
from jaxdist.trees.sums import choose

MISSING = 0


class Splits(NamedTuple):
    feature: Array  # [n_splits]
    threshold: Array  # [n_splits]; bins above it go right
    missing_left: Array  # [n_splits]
    gain: Array  # [n_splits]; 0 where nothing is split

    @classmethod
    def none(cls, n_splits: int, bin_type: jnp.dtype, gain_type: jnp.dtype) -> "Splits":
        """Splits that send every row left."""
        threshold = jnp.full(n_splits, jnp.iinfo(bin_type).max, bin_type)
        return cls(
            jnp.zeros(n_splits, jnp.int32),
            threshold,
            jnp.ones(n_splits, bool),
            jnp.zeros(n_splits, gain_type),
        )

    def by_path(self, depth: int) -> "Splits":
        """The split at each level on the way to each leaf: [..., depth, n_leaves], or [..., depth, 1] if oblivious."""
        levels = np.arange(depth)[:, None]
        places = levels if self.feature.shape[-1] == depth else 2**levels - 1 + np.arange(2**depth) % 2**levels
        return Splits(*(field[..., places] for field in self))


class Features(NamedTuple):
    bins: Array  # [n_features, n_rows]
    inputs: Array | None  # [n_features, n_rows]; standardised values, for linear leaves
    codes: Array | None  # [n_categorical, n_rows]; levels, for effects


class Tree(NamedTuple):
    """One tree. A forest is a `Tree` whose arrays have the leading axes [n_rounds, n_members, n_trees].

    Its width is the number of margins that it moves.
    """

    splits: Splits
    cover: Array  # [n_leaves]; the weight of the training rows in each leaf
    value: Array  # [width, n_leaves]
    slope: Array | None = None  # [n_linear, depth, n_leaves]; of its first margins, on each level's feature
    effect: Array | None = None  # [width, n_levels]; added for each of a row's levels, whatever its leaf
    centre: Array | None = None  # like `slope`: the mean input of the leaf's rows, which only explanations need

    def times(self, factor: Array) -> "Tree":
        """The tree with all that it adds multiplied by `factor`, which has an entry per margin."""
        factor = factor.reshape(self.value.shape[:-1])
        return self._replace(
            value=self.value * factor[..., None],
            slope=None if self.slope is None else self.slope * factor[..., : self.slope.shape[-3], None, None],
            effect=None if self.effect is None else self.effect * factor[..., None],
        )

    def cut(self, depth: int, linear: bool) -> "Tree":
        """Without the room that trees of this depth and kind of leaf leave unused."""
        n_splits = depth if self.oblivious else 2**depth - 1
        slope, centre = (
            each[..., :depth, : 2**depth] if linear and each is not None else None for each in (self.slope, self.centre)
        )
        return self._replace(
            splits=Splits(*(field[..., :n_splits] for field in self.splits)),
            cover=self.cover[..., : 2**depth],
            value=self.value[..., : 2**depth],
            slope=slope,
            centre=centre,
        )

    def added(self, features: Features) -> Array:
        """What one round's trees [n_members, n_trees] add to the margins, [n_members, n_margins, n_rows]."""
        flat = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), self)

        # In one loop, XLA would fuse the comparisons with the look-ups, and vectorise neither.
        leaves = kernels.call(
            "map_trees", flat.splits, function=lambda splits: route(splits, features.bins, self.depth)
        )
        steps = kernels.call("map_trees", (flat, leaves), function=lambda each: evaluate(each[0], features, each[1]))
        return steps.reshape(len(self.value), -1, features.bins.shape[1])

    @property
    def coefficients(self) -> dict[str, Array | None]:
        """The fields in which what it adds is smooth."""
        return {"value": self.value, "slope": self.slope, "effect": self.effect}

    @property
    def reads_inputs(self) -> bool:
        return self.slope is not None

    @property
    def depth(self) -> int:
        return self.cover.shape[-1].bit_length() - 1

    @property
    def oblivious(self) -> bool:
        return self.splits.feature.shape[-1] == self.depth


def _at_level(node: Array, level: int | Array, field: Array) -> Array:
    """Each row's entry in a field of a depthwise tree's splits."""
    if isinstance(level, int):
        return choose(field[2**level - 1 : 2 ** (level + 1) - 1], node)
    return choose(field, (1 << level) - 1 + node.astype(jnp.int32))


def goes_right(value: Array, threshold: Array, missing_left: Array) -> Array:
    return (value > threshold) | ((value == MISSING) & ~missing_left)


def descend(splits: Splits, bins: Array, node: Array, level: int | Array, oblivious: bool) -> Array:
    """The nodes that rows reach one level further down."""
    if oblivious:
        feature, threshold, missing_left = (field[level] for field in splits[:3])
        value = lax.dynamic_index_in_dim(bins, feature, keepdims=False, allow_negative_indices=False)
    else:
        feature, threshold, missing_left = (_at_level(node, level, field) for field in splits[:3])
        value = choose(bins, feature)
    right = goes_right(value, threshold, missing_left)
    return node | (right.astype(node.dtype) << jnp.asarray(level).astype(node.dtype))


def route(splits: Splits, bins: Array, depth: int) -> Array:
    """The leaf of each row."""
    oblivious = len(splits.feature) == depth
    node = jnp.zeros_like(bins[0], index_type(2**depth))
    for level in range(depth):
        node = descend(splits, bins, node, level, oblivious)
    return node


def path_inputs(splits: Splits, inputs: Array, leaf: Array, depth: int) -> Array:
    """Each row's input at each level of its path, [depth, n_rows]; 0 where the level has no split."""
    if len(splits.feature) == depth:
        return jnp.where(splits.gain[:, None] > 0, lookup(inputs, splits.feature), 0)

    def at_level(level: Array) -> Array:
        node = leaf.astype(jnp.int32) & (1 << level) - 1
        value = choose(inputs, _at_level(node, level, splits.feature))
        return jnp.where(_at_level(node, level, splits.gain) > 0, value, 0)

    return jax.vmap(at_level)(jnp.arange(depth, dtype=jnp.int32))


def evaluate(tree: Tree, features: Features, leaf: Array) -> Array:
    """What the tree adds to rows in the given leaves, [width, n_rows]."""
    # The barrier stops XLA from computing the leaves' values again for every row.
    tree = lax.optimization_barrier(tree)

    def tilted(slope: Array, step: Array) -> Array:
        assert features.inputs is not None
        for level, column in enumerate(path_inputs(tree.splits, features.inputs, leaf, tree.depth)):
            step += choose(slope[level], leaf) * column
        return step

    def of_margin(value: Array, effect: Array | None, slope: Array | None) -> Array:
        step = choose(value, leaf)
        if slope is not None and features.inputs is not None:
            step = lax.cond(slope.any(), tilted, lambda _, step: step, slope, step)
        return step if effect is None or features.codes is None else step + add_effects(effect, features.codes)

    def of_margins(part: slice, slope: Array | None) -> Array:
        value, effect = tree.value[part], None if tree.effect is None else tree.effect[part]
        return jnp.asarray(each(of_margin, value if len(value) > FEW else list(value), effect, slope))

    n_linear = len(tree.value) if tree.slope is None else len(tree.slope)
    steps = of_margins(slice(n_linear), tree.slope)
    return steps if n_linear == len(tree.value) else jnp.concatenate([steps, of_margins(slice(n_linear, None), None)])
