"""Held-out scores on survival times, mixtures, classes, several targets and quantiles, beside a peer where one fits."""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxdist
from experiments.datasets import load
from experiments.tasks import Sample, real_task, uci_tasks
from jaxdist import Censored, families, metrics

Method = Callable[[Sample, Sample], float]
LEVELS = np.arange(1, 100) / 100


def split(folder: Path, name: str) -> tuple[Sample, Sample]:
    """The 80/20 split of `real_task`, for labels that are not one number."""
    table = load(folder, f"real/{name}")
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    targets = [column for column in table if column.rstrip("0123456789") == "y"]
    y = Censored.right(table["y"], table["event"]) if "event" in table else table[targets].to_numpy().squeeze()
    return Sample(table.drop(columns=[*targets, "event"], errors="ignore"), y).cut()


def ours(family: Any, score: Callable[..., float], train: Sample, test: Sample) -> float:
    model = jaxdist.fit(train.X, train.y, family, sample_weight=train.weight)
    return score(test.y, model.predict_distribution(test.X), test.weight)


def by_folds(train: Sample, predict: Callable[[Sample, Sample], Any]) -> list[Any]:
    """The predictions of five models, each stopped on the fold that it left out."""
    fold = np.arange(len(train)) % 5
    return [predict(train[fold != each], train[fold == each]) for each in range(5)]


def catboost_classes(train: Sample, test: Sample) -> float:
    from catboost import CatBoostClassifier

    def predict(depth: int, fit: Sample, stop: Sample) -> tuple[float, np.ndarray]:
        settings = {"verbose": 0, "early_stopping_rounds": 60, "allow_writing_files": False}
        model = CatBoostClassifier(3000, 0.1, depth, **settings).fit(fit.X, fit.y, eval_set=(stop.X, stop.y))
        return model.best_score_["validation"]["MultiClass"], model.predict_proba(test.X)

    by_depth = [by_folds(train, partial(predict, depth)) for depth in (5, 7)]
    proba = np.mean([each for _, each in min(by_depth, key=lambda folds: sum(loss for loss, _ in folds))], axis=0)
    return -np.log(proba[np.arange(len(test)), np.searchsorted(np.unique(train.y), test.y)]).mean()


def ngboost_joint(train: Sample, test: Sample) -> float:
    from ngboost import NGBRegressor
    from ngboost.distns import MultivariateNormal

    centre, spread, kind = train.y.mean(axis=0), train.y.std(axis=0), MultivariateNormal(train.y.shape[1])

    def predict(fit: Sample, stop: Sample) -> np.ndarray:
        model = NGBRegressor(kind, n_estimators=3000, verbose=False, random_state=0)
        stopping = {"X_val": stop.X.to_numpy(), "Y_val": (stop.y - centre) / spread, "early_stopping_rounds": 50}
        model.fit(fit.X.to_numpy(), (fit.y - centre) / spread, **stopping)
        return model.pred_param(test.X.to_numpy(), model.best_val_loss_itr + 1)

    predicted = kind(np.mean(by_folds(train, predict), axis=0).T)
    return np.log(spread).sum() - predicted.logpdf((test.y - centre) / spread).mean()


def lightgbm_quantiles(train: Sample, test: Sample) -> float:
    import lightgbm

    (fit, stop), centre, spread = train.cut(), train.y.mean(), train.y.std()
    data = [lightgbm.Dataset(part.X, (part.y - centre) / spread) for part in (fit, stop)]

    def predict(level: float) -> np.ndarray:
        params = {"objective": "quantile", "alpha": level, "learning_rate": 0.05, "verbose": -1}
        stopping = [lightgbm.early_stopping(50, verbose=False)]
        return lightgbm.train(params, data[0], 5000, data[1:], callbacks=stopping).predict(test.X)

    error = test.y[:, None] - centre - spread * np.sort(np.column_stack([predict(level) for level in LEVELS]))
    return np.maximum(LEVELS * error, (LEVELS - 1) * error).mean()


def cases(folder: Path) -> Iterator[tuple[str, tuple[Sample, Sample], dict[str, Method]]]:
    def fits(*listed: Any, score: Callable[..., float] = metrics.nll) -> dict[str, Method]:
        return {families.get(family).name: partial(ours, family, score) for family in listed}

    severity, houses = (real_task(folder, name, "normal") for name in ("mtpl_severity", "california"))
    protein, joint = next(uci_tasks(folder, "protein", 1)), fits("multivariate_normal", "multivariate_t")
    yield "support", split(folder, "support"), fits("lognormal", "weibull", "piecewise_exponential")
    yield "flchain", split(folder, "flchain"), fits("exponential", "piecewise_exponential")
    yield "mtpl_severity", (severity.train, severity.test), fits(families.mixture("lognormal", 3))
    yield (
        "protein",
        (protein.train, protein.test),
        fits(families.mixture("normal", 4)),
    )
    yield "satellite", split(folder, "satellite"), fits("categorical") | {"CatBoost": catboost_classes}
    for name in ("energy_two_targets", "jura"):
        yield name, split(folder, name), joint | {"ngboost": ngboost_joint}
    quantiles = fits(families.Quantiles(LEVELS), score=metrics.pinball)
    yield "california", (houses.train, houses.test), quantiles | {"LightGBM": lightgbm_quantiles}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", help="only these data sets")
    parser.add_argument("--methods", nargs="+", help="only these families or peers")
    args = parser.parse_args()
    for name, parts, methods in cases(args.folder):
        for label, method in methods.items():
            if name in (args.data or [name]) and label in (args.methods or [label]):
                started = time.perf_counter()
                print(
                    f"| {name} | {label} | {method(*parts):.4f} | {time.perf_counter() - started:.0f} s |", flush=True
                )


if __name__ == "__main__":
    main()
