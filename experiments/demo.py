"""Fit scikit-learn's diabetes data in each mode, print a table and save a plot."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import jaxdist
from jaxdist import metrics

MODES = ("fisher", "natural", "hessian", "gradient")


def plot(models: dict[str, jaxdist.Model], X: pd.DataFrame, y: pd.Series) -> Figure:
    figure = Figure(figsize=(11, 4), layout="constrained")
    curves, band = figure.subplots(1, 2)
    for mode, model in models.items():
        curves.plot(model.history["round"], model.history["oof_nll"], label=mode)
    curves.set(title="Out-of-fold NLL while training", xlabel="round", ylabel="NLL")
    curves.legend()

    dist = models["fisher"].predict_distribution(X)
    order, rank = np.argsort(dist.mean()), np.arange(len(dist))
    band.fill_between(rank, *dist[order].interval(0.9), alpha=0.25, label="90% interval")
    band.plot(rank, dist[order].mean(), label="mean")
    band.scatter(rank, y.iloc[order], s=9, color="black", label="observed")
    band.set(title="Held-out patients, fisher mode", xlabel="patients by predicted mean", ylabel="progression")
    band.legend(loc="upper left")
    return figure


def main(output: Path = Path("results/demo.png")) -> None:
    X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True, as_frame=True), random_state=0)
    print(f"Diabetes progression after a year, Gamma family: {len(y)} rows to fit, {len(y_test)} to test.")
    print(f"{'mode':10}{'NLL':>8}{'CRPS':>8}{'in 90%':>8}{'rounds':>8}{'seconds, with compilation':>28}")
    models = {}
    for mode in MODES:
        started = time.perf_counter()
        models[mode] = model = jaxdist.fit(X, y, "gamma", mode=mode)
        seconds, dist = time.perf_counter() - started, model.predict_distribution(X_test)
        scores = f"{metrics.nll(y_test, dist):8.3f}{metrics.crps(y_test, dist):8.2f}"
        print(f"{mode:10}{scores}{metrics.coverage(y_test, dist):8.0%}{model.n_rounds:8}{seconds:28.1f}")

    output.parent.mkdir(exist_ok=True)
    plot(models, X_test, y_test).savefig(output, dpi=110)
    print(f"Saved {output}")


if __name__ == "__main__":
    main()
