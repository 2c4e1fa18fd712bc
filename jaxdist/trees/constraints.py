"""Which features may move a margin, which way, and in what company.

The search shuns splits that break a constraint, but cannot rule them out: an oblivious split suits only most nodes,
and a shared tree only most margins. So the leaves enforce them. A margin ignores each split that it may not use, by
merging the leaves on its two sides, and what order is then still wrong is put right.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxdist.trees.tree import Splits

_SWEEPS = 4  # over the levels, which brings leaves close to the nearest monotone ones


class Paths(NamedTuple):
    """What a margin makes of the split at each level of each leaf's path, [depth, n_leaves] each."""

    ignored: Array
    direction: Array  # in which its value must move from left to right; 0 for either


class Constraints(NamedTuple):
    """One margin's. Stacked, they gain a leading axis of margins."""

    direction: Array  # [n_features]; 1, −1 or 0
    usable: Array  # [n_features]
    groups: Array  # [n_groups, n_features]; a path may mix the features of one group
    effects: Array  # [n_categorical]; `usable`, for those features alone

    def of_columns(self, columns: Array) -> "Constraints":
        return Constraints(
            self.direction[..., columns], self.usable[..., columns], self.groups[..., columns], self.effects
        )

    def _allowed_after(self, used: Array) -> Array:
        holds_all = (self.groups[None] | ~used[:, None]).all(axis=2)
        in_company = (holds_all[..., None] & self.groups[None]).any(axis=1)
        return self.usable[None] & (in_company | (used.sum(axis=1, keepdims=True) == used))

    def _walk(self, paths: Splits) -> tuple[Array, Array]:
        """The splits that are ignored, [depth, n_paths], and the features that may follow, [n_paths, n_features]."""
        n_paths, features = paths.feature.shape[1], jnp.arange(len(self.usable))

        def one_level(carry: tuple[Array, Array], split: Splits) -> tuple[tuple[Array, Array], Array]:
            used, ended = carry
            chosen = (split.feature[:, None] == features[None]) & (split.gain[:, None] > 0)
            ignored = ended | (chosen & ~self._allowed_after(used)).any(axis=1)
            # Below an ignored split of a depthwise tree, the two sides have no splits in common.
            return (used | (chosen & ~ignored[:, None]), ignored & (n_paths > 1)), ignored

        start = jnp.zeros((n_paths, len(features)), bool), jnp.zeros(n_paths, bool)
        (used, ended), ignored = lax.scan(one_level, start, paths)
        return ignored, self._allowed_after(used) & ~ended[:, None]

    def allowed(self, splits: Splits, depth: int) -> Array:
        """The features on which each node of a growing tree may split, [n_nodes or 1, n_features]."""
        return self._walk(splits.by_path(depth))[1]

    def on_paths(self, splits: Splits, depth: int, own_depth: Array) -> Paths:
        paths = splits.by_path(depth)
        ignored = self._walk(paths)[0] | (jnp.arange(depth)[:, None] >= own_depth)
        direction = jnp.where(ignored | (paths.gain == 0), 0, self.direction[paths.feature])
        return Paths(*(jnp.broadcast_to(each, (depth, 2**depth)) for each in (ignored, direction)))


def merge(sums: Array, levels: Array) -> tuple[Array, Array]:
    """Move `sums` [C, n_leaves] left across the marked `levels` [depth, n_leaves]. Also each leaf's new place."""
    leaves = jnp.arange(sums.shape[1])
    bits = jnp.where(levels, 1 << jnp.arange(len(levels))[:, None], 0)

    def one_level(sums: Array, bit: Array) -> tuple[Array, None]:
        joined = jnp.where((leaves & bit)[None] > 0, 0, sums + sums[:, leaves ^ bit])
        return jnp.where(bit[None] > 0, joined, sums), None

    return lax.scan(one_level, sums, bits)[0], leaves & ~bits.sum(axis=0)


def slope_ties(paths: Paths, oblivious: bool) -> Array:
    """The levels that take no slope, and whose two sides share theirs: lines that differ would cross somewhere."""
    tied = paths.ignored | (paths.direction != 0)
    return tied if oblivious else jnp.cumsum(tied, axis=0) > 0


def make_monotone(value: Array, mass: Array, direction: Array, oblivious: bool) -> Array:
    """Leaves [n_leaves] that are in order, and close to `value` where they have much `mass`."""
    share = jnp.maximum(mass / jnp.maximum(mass.max(), 1e-30), 1e-9)
    return (_order_pairs if oblivious else _order_subtrees)(value, share, direction)


def _order_pairs(value: Array, mass: Array, direction: Array) -> Array:
    """A row that crosses one level of an oblivious tree lands in the leaf that differs by just that bit."""
    leaves, levels = jnp.arange(len(value)), jnp.arange(len(direction))
    rank = jnp.where(leaves[None] >> levels[:, None] & 1, direction, -direction)  # 1 for the higher of a pair

    def pool(value: Array, level: Array) -> tuple[Array, None]:
        other, pulled = leaves ^ (1 << level), value * mass
        mean = (pulled + pulled[other]) / (mass + mass[other])
        return jnp.where(rank[level] * (value - value[other]) < 0, mean, value), None

    def envelop(ends: tuple[Array, Array], level: Array) -> tuple[tuple[Array, Array], None]:
        (low, high), other = ends, leaves ^ (1 << level)
        low = jnp.where(rank[level] < 0, jnp.minimum(low, low[other]), low)
        return (low, jnp.where(rank[level] > 0, jnp.maximum(high, high[other]), high)), None

    # Pooling at one level can upset another. Both envelopes are in order exactly, and so is their mean.
    value = lax.scan(pool, value, jnp.tile(levels, _SWEEPS))[0]
    low, high = lax.scan(envelop, (value, value), levels)[0]
    return (low + high) / 2


def _order_subtrees(value: Array, mass: Array, direction: Array) -> Array:
    """In a depthwise tree it may land in any leaf of the other side, so one bound parts the two sides."""
    low, high = jnp.full(1, -jnp.inf, value.dtype), jnp.full(1, jnp.inf, value.dtype)
    for level in range(len(direction)):
        pulled, total = (each.reshape(-1, 2, 2**level).sum(axis=0) for each in (value * mass, mass))
        middle = jnp.clip(pulled / total, low[None], high[None]).mean(axis=0)
        rank = jnp.stack([-direction[level, : 2**level], direction[level, : 2**level]])
        low, high = (
            jnp.where(side, middle[None], end[None]).ravel() for side, end in ((rank > 0, low), (rank < 0, high))
        )
    return jnp.clip(value, low, high)
