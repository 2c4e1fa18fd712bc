"""The UCI regression suite of the NGBoost paper, Normal family: jaxdist's defaults beside the peers."""

import numpy as np
import pandas as pd

import jaxdist
from experiments import harness
from experiments.peers import PATIENCE, ngboost_schedule
from experiments.tasks import UCI, Task, uci_tasks


def ngboost_preset(task: Task) -> np.ndarray:
    """`Config.ngboost()` under the protocol that the ngboost package gets."""
    (rate, rounds), (train, valid) = ngboost_schedule(task), task.train.cut()
    config = jaxdist.Config.ngboost(learning_rate=rate, n_estimators=rounds)
    trial = jaxdist.fit(train.X, train.y, config=config, eval_set=(valid.X, valid.y), early_stopping_rounds=PATIENCE)
    return jaxdist.fit(task.train.X, task.train.y, config=config, n_estimators=trial.n_rounds).predict_margins(
        task.test.X
    )


def main() -> None:
    methods = {**harness.METHODS, "ngboost_preset": ngboost_preset}
    parser = harness.parser(__doc__, UCI, methods)
    parser.add_argument("--splits", type=int, help="in place of 20 for small sets, 2 for large ones and 1 for protein")
    parser.set_defaults(methods=list(harness.METHODS))
    args = parser.parse_args()

    tables = {}
    for name in args.sets:
        tasks = uci_tasks(args.folder, name, args.splits or UCI[name])
        tables[name] = harness.compare(tasks, {method: methods[method] for method in args.methods}, args.runs)
        harness.show(name, tables[name])
    for score in ("NLL", "in 90%"):
        summary = pd.DataFrame({name: table[score] for name, table in tables.items()})
        harness.show(score, summary.assign(mean=summary.mean(axis=1, skipna=False)).round(3 if score == "NLL" else 1))


if __name__ == "__main__":
    main()
