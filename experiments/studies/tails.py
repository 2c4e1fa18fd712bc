"""Normal against Laplace noise of equal variance: what a Normal head gets wrong, and whether other heads mend it."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxdist
from experiments.studies.common import arguments, over_seeds, write
from jaxdist import datasets, metrics

NOISES, HEADS = ("normal", "laplace"), ("normal", "student_t", "laplace")


def main() -> None:
    args, rows = arguments(__doc__, seeds=10), []
    for noise, head, seed in itertools.product(NOISES, HEADS, range(args.seeds)):
        (X, y, truth), test = datasets.sine(2000, seed, noise=noise), datasets.sine(20_000, 1000 + seed, noise=noise)
        dist = jaxdist.fit(X, y, head).predict_distribution(test.X)
        low, high = dist.median() - 2.5 * dist.std(), dist.median() + 2.5 * dist.std()
        rows.append({
            "noise": noise,
            "head": head,
            "excess_nll": metrics.nll(test.y, dist) - metrics.nll(test.y, truth(test.X)),
            "in_95": 100 * metrics.coverage(test.y, dist, level=0.95),
            "beyond_2.5_sd": 100 * np.mean((test.y < low) | (test.y > high)),
            "expected_beyond": 100 * np.mean(dist.cdf(low) + dist.sf(high)),
            "outside_98.76": 100 * metrics.exceedance(test.y, dist, level=0.9876, tail="both"),
        })  # fmt: skip
    table = over_seeds(rows, "noise", "head")
    write(args.out, "tails", table, draw(table))


def draw(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(13, 3.4), layout="constrained")
    panels = {
        "in_95": ("inside the 95% interval, %", 95),
        "beyond_2.5_sd": ("beyond ±2.5σ̂, % (bars: what the head expects)", 1.24),
        "outside_98.76": ("outside the head's own 98.76% interval, %", 1.24),
    }
    for ax, (name, (title, nominal)) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for index, noise in enumerate(NOISES):
            own, x = table[table["noise"] == noise], np.arange(len(HEADS)) + 0.2 * index - 0.1
            ax.errorbar(x, own[name], 2 * own[f"{name}_se"], fmt="o", capsize=3, label=f"{noise} noise")
            if name == "beyond_2.5_sd":
                ax.bar(x, own["expected_beyond"], 0.18, color=f"C{index}", alpha=0.25)
        ax.axhline(nominal, color="0.6", zorder=0)
        ax.set(title=title, xticks=range(len(HEADS)), xticklabels=HEADS, xlabel="head")
    figure.axes[0].legend(frameon=False)
    return figure


if __name__ == "__main__":
    main()
