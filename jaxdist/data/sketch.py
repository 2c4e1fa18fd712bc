"""Recognising rows that an earlier model was trained on, without keeping them."""

import numpy as np
from numpy.typing import NDArray

from jaxdist.data.dataset import Dataset
from jaxdist.data.folds import digest
from jaxdist.data.matrices import pieces
from jaxdist.parallel.cluster import Cluster

Sketch = NDArray[np.uint64]

_SIZE = 2048
_COLUMNS = 8  # with the label, enough to tell rows apart


def _hashes(data: Dataset, rows: NDArray[np.intp]) -> Sketch:
    hashes = np.empty(len(data.y), np.uint64)
    for part, piece in pieces(data.X, 2**16):
        # As float32, a row is the same whichever precision it came in.
        with np.errstate(over="ignore"):
            columns = [
                *np.atleast_2d(data.y[part].T).astype(np.float32, "C"),
                *np.asarray(piece[:, :_COLUMNS]).T.astype(np.float32, "C"),
            ]
        hashes[part] = digest(column.view(np.uint32) for column in columns)
    return hashes[rows]


def _smallest(hashes: Sketch) -> Sketch:
    return np.partition(hashes, _SIZE)[:_SIZE] if len(hashes) > _SIZE else hashes


def sketch(data: Dataset, rows: NDArray[np.intp], cluster: Cluster) -> Sketch:
    """The smallest hashes of the rows: a sample that any other table would draw alike.

    It is empty where rows repeat so often that meeting one again means nothing.
    """
    smallest = _smallest(cluster.concatenate(_smallest(_hashes(data, rows))))
    distinct = np.unique(smallest)
    return distinct if len(distinct) > 0.45 * len(smallest) else distinct[:0]


def share_seen(data: Dataset, rows: NDArray[np.intp], earlier: Sketch, cluster: Cluster) -> float:
    """About what share of the rows the table behind the `earlier` sketch held too."""
    hashes = _hashes(data, rows)
    comparable = hashes[hashes <= earlier.max(initial=0)]
    n_seen, n_comparable = cluster.sum(np.array([np.isin(comparable, earlier).sum(), len(comparable)]))
    return float(n_seen / (n_comparable + 1))  # so that one chance repeat is not all


def merge(first: Sketch, second: Sketch) -> Sketch:
    """The sketch of both tables' rows."""
    return np.union1d(first, second)[:_SIZE]
