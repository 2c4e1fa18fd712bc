"""The data sets of a comparison, and their splits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxdist.data import dataset, folds, labels
from jaxdist.data.dataset import Data, Dataset
from jaxdist.data.folds import Keys
from jaxdist.data.tables import Schema
from jaxdist.digest import digest
from jaxdist.families import Family
from jaxdist.host import Indices
from jaxdist.parallel.cluster import Cluster

Splitter = Callable[[int, int], tuple[Any, Any, Any]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(Data):
    """A data set for `compare` that needs more than `(X, y)`.

    Attributes:
        family: For arms that name none.
        groups: A label per row. Rows that share one stay on one side of every split.
        categorical: As in `fit`.
        split: `split(n_rows, seed)` gives the positions of the training, validation and test rows, in place
            of a random split. Data in time order needs it.
    """

    family: str | Family | None = None
    groups: Any = None
    categorical: Any = None
    split: Splitter | None = None


@dataclass(frozen=True, eq=False)
class Split:
    """A task's training, validation and test rows."""

    task: Task
    data: Dataset
    rows: tuple[Indices, ...]
    groups: Keys | None  # of the training rows

    def parts(self) -> tuple[Data, ...]:
        """A copy of each."""
        return tuple(self.task.take(rows) for rows in self.rows)

    @cached_property
    def digest(self) -> str:
        task = self.task
        schema = Schema.of(task.X, task.categorical)
        return digest(self.data, self.rows, self.groups, schema, isinstance(task.offset, Mapping) and [*task.offset])


def read_tasks(datasets: Any) -> dict[str, Task]:
    named = datasets if isinstance(datasets, Mapping) else {"data": datasets}
    if not named:
        raise ValueError("There are no data sets to compare on.")
    return {str(name): _as_task(name, each) for name, each in named.items()}


def _as_task(name: str, given: Any) -> Task:
    if isinstance(given, Task):
        return given
    if isinstance(given, Data):
        return Task(**vars(given))
    if isinstance(given, tuple) and (len(given) == 2 or hasattr(given, "truth")):
        return Task(*given[:2])
    raise TypeError(f"Data set {name!r} must be a pair (X, y) or a jaxdist.Task. Pass several in a dict by name.")


def check(task: Task, name: str, family: Family) -> Dataset:
    return dataset.read(task, Schema.of(task.X, task.categorical), labels.adapt(family, task.y), f"Data set {name!r}: ")


def split(task: Task, data: Dataset, family: Family, seed: int, shares: tuple[float, float]) -> Split:
    """`shares` are those of the validation and the test rows."""
    n_rows = len(data.y)
    groups = None if task.groups is None else dataset.group_keys(task.groups, n_rows)
    if task.split:
        rows = tuple(np.arange(n_rows)[part] for part in task.split(n_rows, seed))
        if len(rows) != 3 or np.bincount(np.concatenate([np.unique(part) for part in rows])).max() > 1:
            raise ValueError("split must return the training, validation and test rows, with no row in two of them.")
    else:
        # A test row whose twin was trained on would favour whichever arm memorises most.
        twins = folds.repeated_rows(folds.of_values(data.X), data.y, family.support.discrete, Cluster())
        rows = _at_random(twins if groups is None else groups, seed, shares)
    if not all(data.weight[part].any() for part in rows):
        raise ValueError(f"{n_rows} rows, or their groups, are too few to split into training, validation and test.")
    return Split(task, data, rows, None if groups is None else groups[rows[0]])


def _at_random(keys: Keys, seed: int, shares: tuple[float, float]) -> tuple[Indices, ...]:
    _, first_row, group, size = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    # Going by their first rows keeps the split the same when the labels are rescaled.
    order = np.random.default_rng(seed).permutation(np.argsort(first_row))
    middles = (np.cumsum(size[order]) - size[order] / 2) / len(group)
    part = np.empty(len(size), int)
    part[order] = np.searchsorted([1 - sum(shares), 1 - shares[1]], middles)
    return tuple(np.flatnonzero(part[group] == index) for index in range(3))
