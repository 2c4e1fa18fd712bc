"""A stage taken apart by margin. All is on the host, in standardised margins."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxdist.host import Floats
from jaxdist.stage import Stage
from jaxdist.trees import Splits, Tree


def trees_by_margin(stage: Stage) -> Iterator[Tree]:
    """Each boosted margin's trees, of all rounds and members on one axis. Their sum is the members' mean.

    They have no axis of margins and no effects, and are only as deep as they grew.
    """
    forest = jax.tree.map(lambda array: np.asarray(array).reshape(-1, *array.shape[2:]), stage.trees)
    _, n_trees, width, _ = forest.value.shape
    for index, part in np.ndindex(n_trees, width):
        splits = Splits(*(field[:, index] for field in forest.splits))
        own = Tree(splits, forest.cover[:, index], forest.value[:, index, part] / stage.n_members)
        if forest.slope is not None and forest.slope[:, index, part : part + 1].any():
            slope = forest.slope[:, index, part] / stage.n_members
            own = own._replace(
                slope=slope, centre=0 * slope if forest.centre is None else forest.centre[:, index, part]
            )
        n_levels = splits.by_path(own.depth).gain.any(axis=(0, 2)).sum()
        yield own.cut(max(int(n_levels), 1), linear=True)


def leaf_means(tree: Tree) -> jax.Array:
    """The mean of what each leaf adds to its training rows, [..., n_leaves]."""
    return tree.value if tree.slope is None or tree.centre is None else tree.value + (tree.slope * tree.centre).sum(-2)


def effects_by_feature(stage: Stage) -> Iterator[tuple[int, Floats, Floats]]:
    """Each categorical feature, its levels' shares of the rows, and their steps [n_steps, n_boosted, n_levels]."""
    if (effect := stage.trees.effect) is None:
        return
    steps = np.asarray(effect, float).reshape(stage.n_rounds * stage.n_members, -1, effect.shape[-1]) / stage.n_members
    first = stage.encoding.first_codes
    for j in np.flatnonzero(stage.encoding.n_levels):
        own = slice(first[j], first[j + 1])
        yield int(j), stage.encoding.level_shares[own], steps[..., own]
