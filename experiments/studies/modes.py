"""The main study: modes by families by real data sets, as textbook boosting and under jaxdist's defaults."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxdist
from experiments.studies.common import MODES, arguments, real_task, write

FAMILIES = {
    "yacht": ("normal", "gamma", "student_t"),
    "energy": ("normal", "gamma", "student_t"),
    "concrete": ("normal", "gamma", "student_t"),
    "power": ("normal", "student_t"),
    "kin8nm": ("normal",),
    "bike_hourly": ("negbinomial",),
}
TEXTBOOK = {"max_depth": 4, "search_bins": 31, "tune": {"learning_rate": [0.03, 0.1, 0.3], "reg_lambda": [1, 10, 100]}}
# Student's t is the family whose Hessian is often negative, and whose information is not diagonal.
VARIANTS = {
    "fisher": {},
    "fisher, full": {"curvature": "full"},
    "natural, full": {"mode": "natural", "curvature": "full"},
    "hessian, absolute": {"mode": "hessian", "negative_hessian": "absolute"},
    "hessian, fisher": {"mode": "hessian", "negative_hessian": "fisher"},
}


def main() -> None:
    args = arguments(__doc__, seeds=5, sets=list(FAMILIES))
    tasks = {f"{name}, {each}": real_task(args.folder, name, each) for name in args.sets for each in FAMILIES[name]}
    shared = {"seeds": args.seeds, "folder": args.out / "runs"}
    results = {
        "textbook, tuned": jaxdist.compare(tasks, MODES, **shared, **TEXTBOOK),
        "defaults": jaxdist.compare(tasks, MODES, **shared, config=jaxdist.Config()),
    }
    if heavy := {name: task for name, task in tasks.items() if task.family == "student_t"}:
        results["variants, tuned"] = jaxdist.compare(heavy, VARIANTS, **shared, **TEXTBOOK)
    table = pd.concat(pd.DataFrame(result.summary()).assign(protocol=name) for name, result in results.items())
    write(args.out, "modes", table, draw(table))


def draw(table: pd.DataFrame) -> Figure:
    sets, protocols = list(table["dataset"].unique()), table.groupby("protocol", sort=False)
    figure = Figure(figsize=(13, 1.8 + 0.42 * len(sets)), layout="constrained")
    for ax, (protocol, own) in zip(figure.subplots(1, len(protocols), sharey=True), protocols, strict=True):
        arms = own[own["arm"] != "fisher"].groupby("arm", sort=False)
        for shift, (arm, rows) in zip(np.linspace(-0.27, 0.27, len(arms)), arms, strict=True):
            place = rows["dataset"].map(sets.index) + shift
            colour = f"C{[*MODES, *list(VARIANTS)[1:]].index(arm)}"
            ax.errorbar(rows["difference"], place, xerr=2 * rows["se"], fmt="o", markersize=4, color=colour, label=arm)
        ax.axvline(0, color="0.6", zorder=0)
        ax.set_xscale("symlog", linthresh=0.1, linscale=1.5)
        ax.set_xticks([-0.1, 0, 0.1, 1], ["−0.1", "0", "0.1", "1"])
        ax.set(title=protocol, xlabel="test NLL less fisher mode's, ±2 s.e.", xlim=(-0.5, 3))
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2, frameon=False)
    figure.axes[0].set(yticks=range(len(sets)), yticklabels=sets, ylim=(len(sets) - 0.5, -0.5))
    return figure


if __name__ == "__main__":
    main()
