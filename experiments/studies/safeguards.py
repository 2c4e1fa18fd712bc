"""What cross-fitting, calibration and the rule for λ each add, by taking them out of the defaults."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxdist
from experiments.studies.common import arguments, real_task, write
from jaxdist import Config, Data, Distribution
from jaxdist.bench.figures import differences


def averaged(train: Data, valid: Data, seed: int) -> Callable[[pd.DataFrame], Distribution]:
    """Five models on the same shares of the rows as cross-fitted members, but each on its own residuals."""
    fold = np.random.default_rng(seed).permutation(len(train.y)) % 5
    models = [
        jaxdist.fit(train.X, train.y, sample_weight=fold != each, eval_set=valid, folds=1, random_state=seed)
        for each in range(5)
    ]
    return lambda X: Distribution(models[0].family, np.mean([model.predict_margins(X) for model in models], axis=0))


ARMS = {
    "defaults": {},
    "no calibration": {"calibrate": False},
    "five models averaged": averaged,
    "one model": {"folds": 1},
    "one model, no calibration": {"folds": 1, "calibrate": False},
    "absolute λ": {"regularization": "absolute"},
}


def main() -> None:
    args = arguments(__doc__, seeds=10, sets=["yacht", "energy", "concrete"])
    tasks = {name: real_task(args.folder, name) for name in args.sets}
    last = args.sets[-1]
    tasks[f"{last}, y × 100"] = replace(tasks[last], y=100 * tasks[last].y)
    result = jaxdist.compare(tasks, ARMS, args.seeds, config=Config(), folder=args.out / "runs")

    figure = Figure(figsize=(13, 3.2), layout="constrained")
    for name, ax in zip(tasks, figure.subplots(1, len(tasks), sharey=True), strict=True):
        differences(result, name, ax, "defaults", "nll")
    write(args.out, "safeguards", pd.DataFrame(result.summary()), figure)


if __name__ == "__main__":
    main()
