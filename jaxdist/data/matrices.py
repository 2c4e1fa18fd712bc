"""A matrix of features, in host memory, in a mapped file or on devices. It is only ever read in pieces."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxdist.host import Indices
from jaxdist.parallel.cluster import Cluster

SAMPLE_ROWS = 200_000  # enough for quantiles


@dataclass(frozen=True, eq=False)
class OnDevices:
    """A JAX array, as the block of rows that each of its devices holds."""

    blocks: list[jax.Array]

    @classmethod
    def of(cls, X: jax.Array) -> "OnDevices | NDArray[Any]":
        """One that is split by columns, or that JAX's floats cannot hold exactly, comes to the host."""
        blocks = {shard.index[0].start or 0: shard.data for shard in X.addressable_shards}
        whole_rows = all(block.shape[1:] == X.shape[1:] for block in blocks.values())
        if not (whole_rows and np.can_cast(X.dtype, jax.dtypes.canonicalize_dtype(float))):
            return np.asarray(X)
        in_order = (jax.device_put(blocks[start], blocks[start].device) for start in sorted(blocks))
        return cls([block[:, None] if X.ndim == 1 else block for block in in_order])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.blocks[0].shape[1]

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def __getitem__(self, index: tuple[Indices | slice, slice | int]) -> NDArray[Any]:
        """Some columns of rising rows, or of all, on the host."""
        rows, columns = index
        return np.concatenate(
            [
                block[
                    rows if isinstance(rows, slice) else rows[(rows >= at.start) & (rows < at.stop)] - at.start, columns
                ]
                for at, block in pieces(self, len(self))
            ]
        )

    def __array__(self, *_: Any, **__: Any) -> NDArray[Any]:
        return self[:, :]


Matrix = NDArray[Any] | OnDevices  # [n_rows, n_features], of any type of real number


def pieces(table: Any, most: int) -> Iterator[tuple[slice, Any]]:
    """Runs of at `most` so many rows of a Matrix or a frame, with their places. Each lies on the host or one device."""
    first, most = 0, max(most, 1)
    for block in table.blocks if isinstance(table, OnDevices) else [table]:
        for start in range(0, max(len(block), 1), most):
            piece = block if len(block) <= most else block[start : start + most]
            yield slice(first, first := first + len(piece)), piece


def sample_rows(weight: NDArray[Any], cluster: Cluster) -> Indices:
    """This process's part of a sample of the rows with weight. The sample does not depend on who holds them."""
    rows = np.flatnonzero(weight)
    own, n_rows = cluster.span(len(rows))
    if n_rows <= SAMPLE_ROWS:
        return rows
    drawn = np.sort(np.random.default_rng(0).choice(n_rows, SAMPLE_ROWS, replace=False))
    return rows[drawn[(drawn >= own.start) & (drawn < own.stop)] - own.start]
