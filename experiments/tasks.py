"""The benchmark's tasks: a data set, a family, and a split into training and test rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.datasets import load

# With the number of splits that is run by default. The protocol has 20, or 5 for protein.
UCI = {
    "yacht": 20,
    "boston": 20,
    "energy": 20,
    "concrete": 20,
    "wine": 20,
    "kin8nm": 2,
    "power": 2,
    "naval": 2,
    "protein": 1,
}
REAL = [
    ("mtpl_frequency", "poisson"),
    ("mtpl_frequency", "negbinomial"),
    ("mtpl_severity", "gamma"),
    ("mtpl_severity", "lognormal"),
    ("bike_hourly", "negbinomial"),
    ("sp500_returns", "student_t"),
    ("ames", "normal"),
    ("ames", "lognormal"),
    ("california", "normal"),
    ("california", "gamma"),
]
_CODED_CATEGORIES = {"mtpl_frequency": ["postcode"], "mtpl_severity": ["postcode"], "ames": ["MS.SubClass"]}
_IN_TIME_ORDER = ("bike_hourly", "sp500_returns")


@dataclass(frozen=True)
class Sample:
    X: pd.DataFrame
    y: np.ndarray
    weight: np.ndarray | None = None
    offset: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        extras = (None if each is None else each[rows] for each in (self.weight, self.offset))
        return Sample(self.X.iloc[rows], self.y[rows], *extras)

    def __len__(self) -> int:
        return len(self.y)

    def cut(self, share: float = 0.8) -> tuple["Sample", "Sample"]:
        first, last = np.split(np.arange(len(self)), [int(share * len(self))])
        return self[first], self[last]


@dataclass(frozen=True)
class Task:
    name: str
    family: str
    split: int
    train: Sample
    test: Sample
    in_time_order: bool = False


def uci_tasks(folder: Path, name: str, n_splits: int) -> Iterator[Task]:
    """The 90/10 splits of Gal and Ghahramani (2016), which the NGBoost paper uses."""
    table, generator = load(folder, f"uci/{name}"), np.random.RandomState(1)
    sample = Sample(table.drop(columns="y"), table["y"].to_numpy(float))
    for split in range(n_splits):
        train, test = np.split(generator.permutation(len(table)), [round(0.9 * len(table))])
        yield Task(name, "normal", split, sample[train], sample[test])


def real_task(folder: Path, name: str, family: str) -> Task:
    """One 80/20 split: at random, or by time."""
    table = load(folder, f"real/{name}")
    text = table.select_dtypes(exclude=["number", "bool"]).columns
    table = table.astype(dict.fromkeys([*text, *_CODED_CATEGORIES.get(name, [])], "category"))
    sample = Sample(
        table.drop(columns=["y", "date", "exposure", "nclaims"], errors="ignore"), table["y"].to_numpy(float)
    )
    if name == "mtpl_frequency":
        sample = replace(sample, offset=np.log(table["exposure"].to_numpy()))
    if name == "mtpl_severity":
        sample = replace(sample, weight=table["nclaims"].to_numpy(float))
    if name not in _IN_TIME_ORDER:
        sample = sample[np.random.default_rng(0).permutation(len(sample))]
    return Task(name, family, 0, *sample.cut(), name in _IN_TIME_ORDER)
