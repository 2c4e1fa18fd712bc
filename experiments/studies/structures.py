"""A tree per parameter against one shared tree, oblivious against depthwise: held-out NLL against time."""

import pandas as pd

import jaxdist
from experiments.studies.common import arguments, real_task, write

ARMS = {
    f"{tree}, {structure}": {"tree": tree, "structure": structure}
    for tree in ("oblivious", "depthwise")
    for structure in ("separate", "random", "cyclic", "all")
}
SETTINGS = {"max_depth": 5, "search_bins": 31, "reg_lambda": {"mu": 1, "sigma": 100}}


def main() -> None:
    args = arguments(__doc__, seeds=5, sets=["concrete", "kin8nm", "california"])
    tasks = {name: real_task(args.folder, name) for name in args.sets}
    tune = {"learning_rate": [0.03, 0.1, 0.3]}
    result = jaxdist.compare(tasks, ARMS, args.seeds, tune=tune, folder=args.out / "runs", **SETTINGS)
    runs = pd.DataFrame(result.runs).groupby(["dataset", "arm"], sort=False)
    # Arms may choose different rates, so the cost of a round is given too.
    rounds = pd.Series(map(len, result.curves)).groupby(runs.ngroup()).sum()
    table = pd.DataFrame(result.summary()).assign(ms_per_round=1000 * runs["seconds"].sum().to_numpy() / rounds)
    write(args.out, "structures", table, result.plot_time())


if __name__ == "__main__":
    main()
