"""The Shapley values of one tree, in the game of path-dependent TreeSHAP.

A row follows the splits on features that are known. At the others it goes both ways, as the training rows did, and in
a linear leaf they stand at the leaf's mean. Let each feature be known with chance t. A Shapley value is then the
integral over t of the expected output's derivative in that feature's own chance (Owen, 1972). The integrand is a
polynomial of lower degree than the depth, so Gauss's rule gives it exactly.
"""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist.arrays import lookup
from jaxdist.explain.parts import leaf_means
from jaxdist.trees import Features, Tree, route
from jaxdist.trees.tree import goes_right


def _branch_shares(tree: Tree) -> Array:
    """The share of its node's rows that each step on the way to each leaf took, [depth, n_leaves]."""
    depth, leaves = tree.depth, np.arange(len(tree.cover))
    covers = jnp.stack([tree.cover.reshape(-1, 2**level).sum(axis=0)[leaves % 2**level] for level in range(depth + 1)])
    left = leaves[None] >> np.arange(depth)[:, None] & 1 == 0
    if_empty = jnp.where(tree.splits.by_path(depth).gain > 0, 0.5, left)
    return jnp.where(covers[:-1] > 0, covers[1:] / covers[:-1], if_empty)


def _credits(tree: Tree, turns: Array, inputs: Array | None) -> Array:
    """What each leaf credits to the feature of each level, [depth, n_leaves, n_rows].

    Bit `level` of `turns` [n_paths, n_rows] says whether a row would go right at that level of a path. `inputs` are
    [depth, n_paths, n_rows]. A feature that a path meets again is credited where it was first met.
    """
    depth, feature = tree.depth, tree.splits.by_path(tree.depth).feature
    same = feature[:, None] == feature[None]
    merged = same & ~(same & np.tri(depth, k=-1, dtype=bool)[..., None]).any(axis=1, keepdims=True)
    share = jnp.where(merged, _branch_shares(tree)[None], 1).prod(axis=1)[..., None]
    levels = jnp.where(merged, 1 << np.arange(depth)[None, :, None], 0).sum(axis=1)[..., None]
    follows = (turns ^ jnp.arange(2**depth)[:, None])[None] & levels == 0

    mean, lifts = leaf_means(tree)[:, None], None
    if tree.slope is not None and tree.centre is not None and inputs is not None:
        lifts = jnp.where(merged, tree.slope[None], 0).sum(axis=1)[..., None] * (inputs - tree.centre[..., None])

    def derivative(t: float) -> Array:
        if_follows = t + (1 - t) * share
        chances = jnp.where(follows, if_follows, (1 - t) * share)
        reached, rise = _fold(jnp.multiply, chances), jnp.where(follows, (1 - share) / if_follows, -1 / (1 - t))
        if lifts is None:
            return (reached * mean)[None] * rise
        known = jnp.where(follows, lifts / if_follows, 0)
        return (reached * (mean + t * _fold(jnp.add, known)))[None] * rise + reached[None] * known * (
            share / if_follows
        )

    nodes, weights = np.polynomial.legendre.leggauss((depth + 1) // 2)
    return _fold(jnp.add, [float(w / 2) * derivative(float(x + 1) / 2) for x, w in zip(nodes, weights, strict=True)])


def _fold(operation: Callable[[Array, Array], Array], parts: Iterable[Array]) -> Array:
    """On a CPU, much faster than a reduction over the first axis."""
    return functools.reduce(operation, parts)


def _row_by_row(tree: Tree, features: Features, credited: Array) -> Array:
    paths = tree.splits.by_path(tree.depth)
    right = goes_right(lookup(features.bins, paths.feature), paths.threshold[..., None], paths.missing_left[..., None])
    turns = _fold(jnp.add, (right[level].astype(jnp.int32) << level for level in range(tree.depth)))
    credits = _credits(tree, turns, None if features.inputs is None else lookup(features.inputs, paths.feature))
    return credited.at[paths.feature].add(credits.sum(axis=1, keepdims=True) if tree.oblivious else credits)


def _by_table(tree: Tree, features: Features, credited: Array) -> Array:
    """In an oblivious tree a row's leaf tells all its turns, and within a leaf credits are linear in the inputs."""

    def table(inputs: Array) -> Array:
        return _credits(tree, jnp.arange(2**tree.depth)[None], inputs[:, None, None]).sum(axis=1)

    leaf, origin = route(tree.splits, features.bins, tree.depth), jnp.zeros(tree.depth, tree.value.dtype)
    by_leaf = jax.vmap(lambda row: lookup(row, leaf))
    credits = by_leaf(lax.optimization_barrier(table(origin)))
    if tree.slope is not None and features.inputs is not None:
        slopes = lax.map(lambda unit: jax.jvp(table, (origin,), (unit,))[1], jnp.eye(tree.depth, dtype=origin.dtype))
        for level, column in enumerate(lookup(features.inputs, tree.splits.feature)):
            credits += by_leaf(slopes[level]) * column[None]
    return credited.at[tree.splits.feature].add(credits)


def has_table(trees: Tree, n_rows: int) -> bool:
    """Whether there are enough rows to repay one."""
    return trees.oblivious and n_rows > 2**trees.depth * (1 if trees.slope is None else trees.depth)


def add_credits(trees: Tree, n_trees: Array, features: Features, credited: Array) -> Array:
    """Add the Shapley values of the first `n_trees` to `credited` [n_features, n_rows]."""
    add = _by_table if has_table(trees, credited.shape[1]) else _row_by_row

    def one_tree(index: Array, credited: Array) -> Array:
        return add(jax.tree.map(lambda array: array[index], trees), features, credited)

    return lax.fori_loop(jnp.zeros_like(n_trees), n_trees, one_tree, credited)
