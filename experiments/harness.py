"""Running methods on tasks, keeping their predictions on disk, and scoring them alike."""

import argparse
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxdist
from experiments.peers import PEERS, THREADS
from experiments.tasks import Sample, Task

Method = Callable[[Task], np.ndarray | None]


def ours(**settings: Any) -> Method:
    """jaxdist's defaults. Data in time order is stopped on its last fifth and refitted, as for the peers."""

    def method(task: Task) -> np.ndarray:
        train, extra = task.train, {}
        if task.in_time_order:
            train, valid = train.cut()
            extra = {"eval_set": _data(valid), "refit": True}
        model = jaxdist.fit(
            train.X,
            train.y,
            task.family,
            sample_weight=train.weight,
            offset=train.offset,
            **extra,
            **settings,
        )
        return model.predict_margins(task.test.X, offset=task.test.offset)

    return method


def _data(sample: Sample) -> jaxdist.Data:
    return jaxdist.Data(sample.X, sample.y, sample_weight=sample.weight, offset=sample.offset)


METHODS: dict[str, Method] = {"jaxdist": ours(), **PEERS}


def parser(description: str | None, sets: Iterable[str], methods: Iterable[str]) -> argparse.ArgumentParser:
    sets, methods = list(dict.fromkeys(sets)), list(methods)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path("results/data"), help="what it lacks is downloaded"
    )
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods, help="the first is the reference")
    parser.add_argument(
        "--runs", type=Path, default=Path("results/runs"), help="finished runs; delete one to repeat it"
    )
    return parser


def _predictions(task: Task, name: str, method: Method, runs: Path) -> Mapping[str, np.ndarray] | None:
    path = runs / f"{task.name}-{task.family}-{task.split}-{name}.npz"
    if not path.exists():
        started = time.perf_counter()
        if (margins := method(task)) is None:
            return None
        runs.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part.npz")
        np.savez(draft, margins=margins, seconds=time.perf_counter() - started, threads=THREADS)
        draft.replace(path)
    with np.load(path) as saved:
        return dict(saved)


def _standard_error(differences: np.ndarray, weight: np.ndarray | None = None) -> float:
    share = np.ones(len(differences)) if weight is None else weight
    share = share / share.sum()
    return np.sqrt(np.sum((share * (differences - share @ differences)) ** 2) * len(share) / (len(share) - 1))


def compare(tasks: Iterable[Task], methods: Mapping[str, Method], runs: Path) -> pd.DataFrame:
    """A row per method for the splits of one data set. `se` is that of `ΔNLL`, its excess over the first method.

    With five splits or more the error is taken over splits, and otherwise over test rows.
    """
    rows, losses, weights = [], {}, []
    for task in tasks:
        y, weight = task.test.y, task.test.weight
        weights.append(np.ones(len(y)) if weight is None else weight)
        for name, method in methods.items():
            if (run := _predictions(task, name, method, runs)) is None:
                continue
            dist = jaxdist.Distribution(jaxdist.families.get(task.family), run["margins"])
            losses.setdefault(name, []).append(-dist.log_prob(y))
            rows.append({
                "method": name,
                "NLL": jaxdist.metrics.nll(y, dist, weight),
                "CRPS": jaxdist.metrics.crps(y, dist, weight),
                "RMSE": np.sqrt(np.average((y - dist.mean()) ** 2, weights=weight)),
                "in 90%": 100 * jaxdist.metrics.coverage(y, dist, weight),
                "seconds": float(run["seconds"]),
                "threads": int(run["threads"]),
            })  # fmt: skip
    by_method = pd.DataFrame(rows).groupby("method", sort=False)
    table = by_method.mean().assign(seconds=by_method["seconds"].median(), splits=by_method.size())
    reference = np.array(next(iter(losses.values())))
    errors = [
        _standard_error((each - reference).mean(axis=1))
        if len(reference) >= 5
        else _standard_error((each - reference).ravel(), np.concatenate(weights))
        for each in losses.values()
    ]
    table.insert(1, "ΔNLL", table["NLL"] - table["NLL"].iloc[0])
    table.insert(2, "se", errors)
    return table


def show(title: str, table: pd.DataFrame) -> None:
    decimals = {"NLL": "{:.4f}", "ΔNLL": "{:+.4f}", "se": "{:.4f}", "in 90%": "{:.1f}", "seconds": "{:.1f}"}
    text = table.to_string(
        formatters={name: form.format for name, form in decimals.items()},
        float_format="{:.5g}".format,
        index_names=False,
    )
    print(f"\n{title}\n{text}", flush=True)
