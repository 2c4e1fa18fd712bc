"""The leaf rule, and filling a tree's leaves with it."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdist import kernels
from jaxdist.arrays import FEW, each
from jaxdist.trees.constraints import Constraints, make_monotone, merge
from jaxdist.trees.solve import decouple
from jaxdist.trees.sums import sum_by_slot
from jaxdist.trees.tree import Splits

T = TypeVar("T")
Sums = tuple[Array, Array, Array]


class Newton(NamedTuple):
    """The rule that gives a leaf its value and its score, for each of the `width` margins of a tree.

    With W, G and H the leaf's sums of weight, gradient and curvature, the value is
    −G / (H + `l2` + `l2_rows` · H / W), capped at ±`max_step`. Sums have the channel as their first axis.
    """

    l2: Array  # [width], as are the others
    l2_rows: Array
    max_step: Array
    min_weight: Array
    depth: Array
    ridge: Array  # on the slopes of linear leaves, in rows; ∞ for constant leaves
    constraints: Constraints | None = None

    @staticmethod
    def channels(weight: Array, grad: Array, curvature: Array) -> list[Array]:
        """What trees sum over rows, with the weight first. Each is [n_rows], or for a wide tree [width, n_rows]."""
        weigh = partial(each, lambda row: jnp.where(weight > 0, weight * row, 0))
        return [weight, weigh(grad), weigh(curvature)] if len(grad) > FEW else [weight, *weigh([*grad, *curvature])]

    def by_margin(self, function: Callable[..., T], *sums: Array) -> Any:
        """`function` of `each` margin's own rule, and its (W, G, H) in each of the `sums`."""
        width = len(self.l2)
        pairs = [(whole[1 : 1 + width], whole[1 + width : 1 + 2 * width]) for whole in sums]

        def one(rule: Newton, *own: tuple[Array, Array]) -> T:
            return function(rule, *((whole[0], *pair) for whole, pair in zip(sums, own, strict=True)))

        if width > FEW:
            return kernels.call("map_trees", (self, *pairs), function=lambda own: one(*own))
        return [one(*jax.tree.map(itemgetter(k), (self, *pairs))) for k in range(width)]

    def _step(self, sums: Sums, slack: Array | float = 0.0) -> tuple[Array, Array]:
        weight, grad, curvature = sums
        damped = curvature * (1 + self.l2_rows / jnp.where(weight > 0, weight, 1)) + self.l2 + slack
        return jnp.clip(grad / jnp.where(damped > 0, damped, jnp.inf), -self.max_step, self.max_step), damped

    def values(self, sums: Array) -> Array:
        """[width, n_leaves]. With width² further channels, those of the whole curvature, the steps are joint."""
        width = len(self.l2)
        grad, curvature, coupling = jnp.split(sums[1:], [width, 2 * width])
        if len(coupling):
            joint = decouple(grad, curvature + self.l2[:, None], coupling.reshape(width, width, -1))
            sums = jnp.concatenate([sums[:1], joint, curvature])
        return -jnp.asarray(self.by_margin(lambda rule, own: rule._step(own)[0], sums))

    def score(self, sums: Sums, whole: Sums) -> Array:
        """For one margin, twice the fall in loss that the value promises: G² / H without regularisation.

        `sums` are a part of `whole`, found by subtraction; the slack keeps its rounding from posing as gain.
        """
        step, damped = self._step(sums, 4 * jnp.finfo(sums[0].dtype).eps * whole[2])
        return step * (2 * sums[1] - damped * step)

    def rise(self, left: Sums, right: Sums) -> Array:
        """For one margin, how far the value on the right lies above that on the left."""
        return self._step(left)[0] - self._step(right)[0]


def fit_leaves(
    splits: Splits, leaf: Array, channels: list[Array], rule: Newton, depth: int, coupling: Array | None = None
) -> tuple[Array, Array]:
    """Values [width, n_leaves] and cover [n_leaves] from each row's leaf.

    `coupling` [width, width, n_rows] holds each row's curvature between margins, for a solve in each leaf.
    """

    def by_leaf(channel: Array) -> Array:
        return sum_by_slot(leaf, channel[:, None], 2**depth)[:, 0]

    sums = jnp.vstack([by_leaf(c) if c.ndim == 1 else kernels.call("map_trees", c, function=by_leaf) for c in channels])
    if coupling is not None:
        weight = channels[0][:, None]
        entries = jnp.where(weight > 0, weight * coupling.reshape(-1, len(leaf)).T, 0)
        sums = jnp.concatenate([sums, sum_by_slot(leaf, entries, 2**depth).T])
    if rule.constraints is None:
        return _settle(sums, rule, depth), sums[0]

    def constrained(k: Array, own: Constraints) -> Array:
        paths = own.on_paths(splits, depth, rule.depth[k])
        merged, place = merge(sums, paths.ignored)
        value, curvature = _settle(merged, rule, depth)[k, place], merged[1 + len(rule.l2) + k, place]
        return make_monotone(value, curvature, paths.direction, oblivious=len(splits.feature) == depth)

    return lax.map(lambda each: constrained(*each), (jnp.arange(len(rule.l2)), rule.constraints)), sums[0]


def _settle(sums: Array, rule: Newton, depth: int) -> Array:
    """A leaf that is empty, under the minimum weight or deeper than a margin allows takes the value of its nearest
    ancestor that is not. An oblivious tree cannot avoid such leaves when it splits.
    """
    leaves = jnp.arange(2**depth)

    def climb(carry: tuple[Array, Array, Array], level: Array) -> tuple[tuple[Array, Array, Array], None]:
        pooled, value, settled = carry
        weight = pooled[:1]
        usable = (weight > 0) & (weight >= rule.min_weight[:, None]) & (level <= rule.depth[:, None])
        value = jnp.where(settled, value, rule.values(pooled))
        sibling = leaves ^ (1 << level >> 1)
        return (pooled + pooled[:, sibling], value, settled | usable), None

    unset = jnp.zeros((len(rule.l2), 2**depth), sums.dtype)
    (_, value, _), _ = lax.scan(climb, (sums, unset, unset > 0), jnp.arange(depth, -1, -1))
    return value
