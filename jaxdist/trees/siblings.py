"""A level's histogram from its parents': only the lighter child of each node is summed, and the other is the rest."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxdist.trees.bundles import Bundles
from jaxdist.trees.sums import choose, histogram_of_some
from jaxdist.trees.tree import Splits, goes_right


class Parents(NamedTuple):
    """The level above. Nodes past its own are empty."""

    sums: Array  # [n_features, n_nodes, n_bins, C]
    right_is_lighter: Array  # [n_nodes]

    @classmethod
    def of_root(cls, n_features: int, n_bins: int, channels: Array) -> "Parents":
        """The root counts as the lighter, right child of nothing."""
        return cls(jnp.zeros((n_features, 1, n_bins, channels.shape[1]), channels.dtype), jnp.ones(1, bool))

    @classmethod
    def split_by(cls, sums: Array, splits: Splits, bundles: Bundles | None) -> "Parents":
        """`splits` are the level's own: one, or one for each node."""
        _, n_nodes, n_bins, _ = sums.shape
        column = splits.feature if bundles is None else bundles.column[splits.feature]
        bins = jnp.arange(n_bins)[None] if bundles is None else bundles.bins(splits.feature, n_bins)
        weight = sums[column, jnp.arange(n_nodes), :, 0]
        right = goes_right(bins, splits.threshold[:, None], splits.missing_left[:, None])
        return cls(sums, jnp.where(right, weight, -weight).sum(axis=1) < 0)

    def widened(self, n_nodes: int) -> "Parents":
        more = (0, n_nodes - len(self.right_is_lighter))
        return Parents(jnp.pad(self.sums, ((0, 0), more, (0, 0), (0, 0))), jnp.pad(self.right_is_lighter, more))

    def children(self, bins: Array, node: Array, channels: Array, level: Array) -> Array:
        """The histogram of the nodes at `level`, in the shape of `sums`."""
        _, n_nodes, n_bins, _ = self.sums.shape
        half, bit, nodes = n_nodes // 2, 1 << level >> 1, jnp.arange(n_nodes)
        is_lighter = (level == 0) | (self.right_is_lighter[nodes & ~bit] == (nodes & bit > 0))
        wanted = choose(is_lighter, node) & (channels[:, 0] > 0)
        lighter = histogram_of_some(bins, node & ~bit.astype(node.dtype), channels, wanted, half, n_bins)
        heavier, swap = self.sums[:, :half] - lighter, self.right_is_lighter[None, :half, None, None]
        left = jnp.pad(jnp.where(swap, heavier, lighter), ((0, 0), (0, half), (0, 0), (0, 0)))
        return lax.dynamic_update_slice_in_dim(left, jnp.where(swap, lighter, heavier), bit, axis=1)
