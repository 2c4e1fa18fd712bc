"""Tables to time on: generated ones of several shapes, and real ones as plain numbers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from experiments import tasks

_TEST_ROWS = 100_000


class Rows(NamedTuple):
    X: Any
    y: np.ndarray
    offset: np.ndarray | None = None

    def half(self, which: int) -> "Rows":
        """Of held-out rows, half 0 chooses settings and half 1 is reported."""
        return Rows._make(None if part is None else part[which::2] for part in self)


Loader = Callable[[Path], tuple[Rows, Rows]]  # from the data folder to training and held-out rows


def friedman(n_rows: int, n_features: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first function, with noise that depends on two features. A narrow table reuses its columns."""
    generator = np.random.default_rng(seed)
    X = generator.random((n_rows, n_features), dtype=np.float32)
    x = [X[:, j % n_features] for j in range(6)]
    mean = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    return X, generator.normal(mean, 0.5 + x[0] + 2 * x[5])


def mostly_binary(X: np.ndarray) -> np.ndarray:
    X[:, 3:] = X[:, 3:] < np.linspace(0.5, 0.02, X.shape[1] - 3)
    return X


def with_gaps(X: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(len(X)).random(X.shape) < 0.2, np.float32(np.nan), X)


def with_categories(X: np.ndarray) -> pd.DataFrame:
    """Every third column is cut into 30 levels, in no useful order."""
    levels, frame = np.random.default_rng(0).permutation(30), pd.DataFrame(X).add_prefix("x")
    return frame.assign(**{name: pd.Categorical(levels[(30 * frame[name]).astype(int)]) for name in frame.columns[::3]})


def _standardised(train: Rows, test: Rows) -> tuple[Rows, Rows]:
    """The peers' regularisers suit labels of this size."""
    centre, spread = train.y.mean(), train.y.std()
    return train._replace(y=(train.y - centre) / spread), test._replace(y=(test.y - centre) / spread)


def generated(
    n_rows: int, n_features: int, change: Callable[[np.ndarray], Any] = np.asarray, counts: bool = False
) -> Loader:
    def load(_: Path) -> tuple[Rows, Rows]:
        parts = (friedman(size, n_features, seed) for seed, size in enumerate((n_rows, min(_TEST_ROWS, 5 * n_rows))))
        train, test = (Rows(change(X), y) for X, y in parts)
        if not counts:
            return _standardised(train, test)
        draw = np.random.default_rng(2).negative_binomial
        train, test = (rows._replace(y=1.0 * draw(4, 4 / (4 + np.exp(rows.y / 7)))) for rows in (train, test))
        return train, test

    return load


def real(name: str) -> Loader:
    """Categories become their codes, which every library can take."""

    def load(folder: Path) -> tuple[Rows, Rows]:
        task = next(tasks.uci_tasks(folder, name, 1)) if name in tasks.UCI else tasks.real_task(folder, name, "")
        train, test = (
            Rows(
                part.X.apply(lambda c: c.cat.codes if c.dtype == "category" else c).to_numpy(np.float32),
                part.y,
                part.offset,
            )
            for part in (task.train, task.test)
        )
        return (train, test) if train.offset is not None else _standardised(train, test)

    return load
