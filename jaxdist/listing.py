"""A model's trees and effects as tables."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from jaxdist.data.encoding import Encoding
from jaxdist.data.scaling import Scaling
from jaxdist.data.tables import Schema
from jaxdist.stage import Stage
from jaxdist.table import Table
from jaxdist.trees import Splits, Tree

_COLUMNS = ("round", "member", "parameter", "node", "feature", "threshold", "missing", "cover", "value", "slopes")


def list_nodes(stages: Sequence[Stage], scaling: Scaling, schema: Schema) -> Table:
    rows, numbering, names, factor = [], itertools.count(1), scaling.family.margin_names, scaling.factor
    for stage in stages:
        forest = stage.trees
        _, n_members, n_trees, width, _ = forest.value.shape
        for index, number in zip(range(stage.n_rounds), numbering, strict=False):
            for member, k in itertools.product(range(n_members), range(n_trees * width)):
                at, part = (index, member, k // width), k % width
                slope = (
                    None
                    if forest.slope is None or part >= forest.slope.shape[3]
                    else forest.slope[at][part] * factor[k]
                )
                tree = Tree(
                    Splits(*(f[at] for f in forest.splits)),
                    forest.cover[at],
                    forest.value[at][part] * factor[k],
                    slope,
                )
                rows += [(number, member, names[k], *node) for node in _nodes(tree, stage.encoding, schema)]
    table = Table({name: np.array([row[j] for row in rows]) for j, name in enumerate(_COLUMNS[:-1])})
    if any(stage.forest.reads_inputs for stage in stages):
        table["slopes"] = np.array([row[-1] for row in rows], object)
    return table


def _nodes(tree: Tree, encoding: Encoding, schema: Schema) -> Iterator[tuple]:
    """The nodes of a tree for one margin, each before its children."""
    splits, edges = tree.splits, encoding.edges

    def below(level: int, node: int, path: str, features: dict[int, int]) -> Iterator[tuple]:
        name, cover = path or "root", float(tree.cover[node :: 2**level].sum())
        if level == tree.depth:
            yield name, "", np.nan, "", cover, float(tree.value[node]), slopes(node, features)
            return
        place = level if tree.oblivious else 2**level - 1 + node
        if splits.gain[place] == 0:
            yield from below(level + 1, node, path, features)
            return
        feature, last_left_bin = int(splits.feature[place]), int(splits.threshold[place])
        # Past either end of the edges, a split parts only the missing values from the rest.
        threshold = -np.inf if last_left_bin == 0 else edges[feature, min(last_left_bin, edges.shape[1]) - 1]
        missing = "left" if splits.missing_left[place] else "right"
        yield (
            name,
            schema.names[feature],
            np.inf if np.isnan(threshold) else threshold,
            missing,
            cover,
            np.nan,
            "",
        )
        yield from below(level + 1, node, path + "L", features | {level: feature})
        yield from below(level + 1, node + 2**level, path + "R", features | {level: feature})

    def slopes(leaf: int, features: dict[int, int]) -> str:
        if tree.slope is None:
            return ""
        total, (centre, spread, *_) = dict.fromkeys(features.values(), 0.0), encoding.ranges
        for level, feature in features.items():
            total[feature] += float(tree.slope[level, leaf]) / spread[feature]
        return " ".join(f"{slope:+.6g}*({schema.names[j]}{-centre[j]:+.10g})" for j, slope in total.items() if slope)

    return below(0, 0, "", {})


def list_effects(stages: Sequence[Stage], scaling: Scaling, schema: Schema) -> Table:
    levels = [
        (name, level, code)
        for name, each in zip(schema.names, schema.levels, strict=True)
        for code, level in enumerate(each or ())
    ]
    table = Table(
        {name: np.array([row[j] for row in levels], object) for j, name in enumerate(("feature", "level", "code"))}
    )
    total = np.zeros((scaling.family.n_boosted, len(levels)))
    for stage in stages:
        if stage.forest.effect is not None:
            total += (
                stage.forest.effect.sum(axis=0).mean(axis=0).reshape(len(total), -1)[:, stage.encoding.first_codes[0] :]
            )
    table.update(zip(scaling.family.margin_names, total * scaling.factor[: len(total), None], strict=False))
    return table
