"""A sweep of 3 modes, 3 rates and 5 seeds on concrete, beside as many ngboost fits of the same size."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ngboost import NGBRegressor

import jaxdist
from experiments.studies.common import real_task
from jaxdist import Data, Distribution

ROUNDS, TUNE = 500, {"learning_rate": [0.003, 0.01, 0.03]}


def ngboost(train: Data, valid: Data, seed: int, learning_rate: float) -> Callable[[Any], Distribution]:
    """Its defaults are trees of depth 3. It is spared the scoring of validation rows in every round."""
    model = NGBRegressor(n_estimators=ROUNDS, learning_rate=learning_rate, random_state=seed, verbose=False)
    model.fit(train.X.to_numpy(), train.y)

    def predict(X: Any) -> Distribution:
        params = model.pred_dist(X.to_numpy()).params
        return Distribution.of("normal", mu=params["loc"], sigma=params["scale"])

    return predict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("results/data"))
    task = real_task(parser.parse_args().folder, "concrete")
    size = {"n_estimators": ROUNDS, "max_depth": 3, "early_stopping_rounds": None}
    for label, n_jobs in (("cold", None), ("warm", None), ("warm, one fit at a time", 1)):
        started = time.perf_counter()
        runs = jaxdist.compare(task, tune=TUNE, n_jobs=n_jobs, verbose=False, **size).runs
        print(f"jaxdist, {label}: {time.perf_counter() - started:.1f} s for {runs['rounds'].sum()} rounds")
    fits = jaxdist.compare(task, dict.fromkeys("abc", ngboost), tune=TUNE, verbose=False).runs
    print(f"ngboost, its {fits.n_rows} fits alone: {fits['seconds'].sum():.1f} s")


if __name__ == "__main__":
    main()
