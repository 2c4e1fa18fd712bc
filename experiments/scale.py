"""Time and peak memory from 1,000,000 to 10,000,000 rows of 50 float32 features, in fresh processes. Linux only."""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxdist
from experiments.shapes import friedman
from experiments.timing import peak_from_now
from jaxdist import Config

CASES = {
    "plain, 5 rounds": Config.plain(max_depth=6, n_estimators=5),
    "split_rows=32768, 50 rounds": Config.plain(max_depth=6, n_estimators=50, split_rows=32768),
    "Config(), 5 rounds a trial": Config(n_estimators=5),
}


def measured(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """Its result, its seconds, and how many bytes above the start its memory peaked."""
    peak, started = peak_from_now(), time.perf_counter()
    return work(), time.perf_counter() - started, 1e6 * peak()


def leaf_error(model: jaxdist.Model, X: np.ndarray, y: np.ndarray) -> float:
    """The first tree's worst leaf against the same Newton step in float64, as a share of the largest leaf."""
    step = model.predict(X, rounds=1) - (start := model.predict(X[:1], rounds=0))
    values, leaf = np.unique(step, return_inverse=True)
    exact = 0.1 * np.bincount(leaf, y - start) / (np.bincount(leaf) + 1)
    return float(np.abs(values - exact).max() / np.abs(exact).max())


def run(case: str, folder: Path, mapped: bool) -> str:
    X, y = np.load(folder / "X.npy", mmap_mode="r" if mapped else None), np.load(folder / "y.npy")
    X.sum()  # so that the file's pages count as input
    model, cold, peak = measured(lambda: jaxdist.fit(X, y, config=CASES[case]))
    warm = measured(lambda: jaxdist.fit(X, y, config=CASES[case]))[1]
    _, predicting, predict_peak = measured(lambda: model.predict(X))
    error = f"{leaf_error(model, X, y):.0e}" if case.startswith("plain") else ""
    figures = f"{cold:.1f} | {warm:.1f} | {peak / X.nbytes:.2f} | {predicting:.1f} | {predict_peak / 1e6:.0f} | {error}"
    return f"| {case}{', mapped' * mapped} | {len(X):,} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)), help="by their place in CASES")
    args = parser.parse_args()

    print("| case | rows | cold s | warm s | extra peak / input | predict s | its peak, MB | leaf error |")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for n_rows in args.rows:
            with tempfile.TemporaryDirectory() as folder:
                for name, array in zip("Xy", friedman(n_rows, 50, 0), strict=True):
                    np.save(Path(folder, name), array)
                for index in args.cases:
                    print(pool.apply(run, (list(CASES)[index], Path(folder), index == 1)), flush=True)


if __name__ == "__main__":
    main()
