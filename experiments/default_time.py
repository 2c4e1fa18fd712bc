"""Time a default fit and prediction beside the two-stage baseline's, warm and in one run."""

import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from experiments import harness
from experiments.shapes import friedman
from experiments.tasks import UCI, Sample, Task, uci_tasks

SYNTHETIC = {"friedman_1000": 1000, "friedman_50000": 50_000}


def tasks(folder: Path, names: list[str]) -> Iterator[Task]:
    for name in names:
        if name in UCI:
            yield from uci_tasks(folder, name, 1)
        else:
            train, test = (friedman(n_rows, 10, seed) for seed, n_rows in enumerate((SYNTHETIC[name], 1000)))
            yield Task(name, "normal", 0, *(Sample(pd.DataFrame(X), y) for X, y in (train, test)))


def main() -> None:
    args = harness.parser(__doc__, [*SYNTHETIC, *UCI], ["jaxdist", "two_stage"]).parse_args()
    print(f"{'seconds':16}{'jaxdist, first':>16}{'jaxdist, warm':>16}{'two-stage':>16}")
    for task in tasks(args.folder, args.sets):
        times = []
        for method in ("jaxdist", "jaxdist", "two_stage"):
            started = time.perf_counter()
            harness.METHODS[method](task)
            times.append(time.perf_counter() - started)
        print(f"{task.name:16}" + "".join(f"{seconds:16.1f}" for seconds in times), flush=True)


if __name__ == "__main__":
    main()
