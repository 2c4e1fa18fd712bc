"""Features with few values share a column of bins, as the digits of a number, so one pass over rows sums them all."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxdist.arrays import lookup

_NARROW = 16  # the most bins of a feature that shares its column


class Bundles(NamedTuple):
    """[n_features] each. A feature's bin is `value // unit % base`, of the value in its `column`."""

    column: Any
    unit: Any
    base: Any

    @classmethod
    def of(cls, n_bins: NDArray[np.int32], room: int) -> "Bundles":
        """For features with so many bins, that of missing values included, and columns with `room` for so many."""
        base = np.where(n_bins <= _NARROW, n_bins, room).astype(np.int32)
        column, unit, n_columns, filled = np.empty_like(base), np.empty_like(base), 0, room
        for j in np.argsort(base, kind="stable"):
            if filled * base[j] > room:
                n_columns, filled = n_columns + 1, 1
            column[j], unit[j], filled = n_columns - 1, filled, filled * base[j]
        return cls(column, unit, base)

    def pack(self, bins: Array, n_columns: int) -> Array:
        """From [n_features, n_rows] to [n_columns, n_rows]."""
        digits = bins * self.unit[:, None].astype(bins.dtype)
        return jnp.zeros((n_columns, bins.shape[1]), bins.dtype).at[self.column].add(digits, mode="promise_in_bounds")

    def bins(self, features: Array, room: int) -> Array:
        """The bin of each of the `features` at each value of its column, [len(features), room]."""
        return jnp.arange(room)[None] // self.unit[features, None] % self.base[features, None]

    def unpack(self, sums: Array, features: Array) -> Array:
        """The histogram of some `features`, from that of the columns, [n_columns, n_nodes, room, C]."""
        joint, room = lookup(sums, self.column[features]), sums.shape[2]
        in_bin = self.bins(features, room)[:, None] == jnp.arange(_NARROW)[None, :, None]
        own = jnp.einsum("fbv,fnvc->fnbc", in_bin.astype(sums.dtype), joint, precision="highest")
        padded = lax.dynamic_update_slice_in_dim(jnp.zeros_like(joint), own, 0, axis=2)
        return jnp.where(self.base[features, None, None, None] <= _NARROW, padded, joint)
