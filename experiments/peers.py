"""Other libraries, run as a careful user would.

Labels are standardised. Five fold models with early stopping are averaged, and data in time order is
stopped on its last fifth and refitted. Depth is chosen on held-out training rows. Each function returns
the test rows' margins in jaxdist's parameterisation, or None where the library cannot do the task.
"""

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from experiments.tasks import Sample, Task

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
PATIENCE = 50
Peer = Callable[[Task], np.ndarray | None]


def folds(sample: Sample) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    fold = np.random.default_rng(0).permutation(len(sample)) % 5
    return ((np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5))


def as_standard_normal(peer: Peer) -> Peer:
    """Give a Normal-only peer standardised labels, or for the LogNormal their standardised logarithms."""

    @functools.wraps(peer)
    def wrapped(task: Task) -> np.ndarray | None:
        if task.family not in ("normal", "lognormal"):
            return None
        y = task.train.y if task.family == "normal" else np.log(task.train.y)
        margins = peer(replace(task, family="normal", train=replace(task.train, y=(y - y.mean()) / y.std())))
        return margins * [y.std(), 1] + [y.mean(), np.log(y.std())]

    return wrapped


def _narrow_categories(X: pd.DataFrame) -> pd.DataFrame:
    """Without categories of hundreds of levels, which cost the XGBoost-like peers more than they give."""
    return X.drop(columns=[name for name in X.select_dtypes("category") if len(X[name].cat.categories) > 100])


def _pool(sample: Sample):  # noqa: ANN202
    import catboost

    categories = list(sample.X.select_dtypes("category"))
    X = sample.X.assign(**{name: sample.X[name].cat.codes for name in categories})
    return catboost.Pool(X, sample.y, cat_features=categories, weight=sample.weight)


def _catboost_folds(task: Task, loss: str, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """Out-of-fold and mean test predictions."""
    import catboost

    held_out, test = {}, []
    for train, valid in folds(task.train):
        model = catboost.CatBoostRegressor(
            iterations=3000,
            learning_rate=rate,
            loss_function=loss,
            thread_count=THREADS,
            allow_writing_files=False,
        )
        model.fit(
            _pool(task.train[train]),
            eval_set=_pool(task.train[valid]),
            early_stopping_rounds=PATIENCE,
            verbose=0,
        )
        held_out |= zip(valid, model.predict(_pool(task.train[valid]), "RawFormulaVal"), strict=True)
        test.append(model.predict(_pool(task.test), "RawFormulaVal"))
    return np.array([held_out[row] for row in range(len(task.train))]), np.mean(test, axis=0)


@as_standard_normal
def catboost(task: Task) -> np.ndarray:
    return _catboost_folds(task, "RMSEWithUncertainty", 0.05)[1]


def _lightgbm_folds(train: Sample, X_test: pd.DataFrame, params: dict) -> np.ndarray:
    """The mean test margin, without any offset."""
    import lightgbm

    def dataset(sample: Sample) -> lightgbm.Dataset:
        return lightgbm.Dataset(_narrow_categories(sample.X), sample.y, weight=sample.weight, init_score=sample.offset)

    params = {"learning_rate": 0.05, "num_leaves": 8, "verbose": -1, "num_threads": THREADS} | params
    stop = lightgbm.early_stopping
    models = (
        lightgbm.train(
            params,
            dataset(train[fit]),
            3000,
            [dataset(train[valid])],
            callbacks=[stop(PATIENCE, verbose=False)],
        )
        for fit, valid in folds(train)
    )
    return np.mean([model.predict(_narrow_categories(X_test), raw_score=True) for model in models], axis=0)


@as_standard_normal
def two_stage(task: Task) -> np.ndarray:
    """CatBoost for the mean, then LightGBM's Gamma loss on its out-of-fold squared residuals."""
    held_out, mean = _catboost_folds(task, "RMSE", 0.08)
    squares = replace(task.train, y=(task.train.y - held_out) ** 2 + 1e-12)
    # Without a cap on its steps, the Gamma loss diverges where residuals are tiny.
    params = {"objective": "gamma", "max_delta_step": 1.0, "num_leaves": 4 if len(squares) < 5000 else 16}
    return np.column_stack([mean, _lightgbm_folds(squares, task.test.X, params) / 2])


def lightgbm(task: Task) -> np.ndarray | None:
    """A Poisson mean; for the negative binomial, with one size fitted to the training rows."""
    from scipy import optimize, stats

    if task.train.offset is None:
        return None
    base, both = (
        np.log(task.train.y.sum() / np.exp(task.train.offset).sum()),
        pd.concat([task.train.X, task.test.X]),
    )
    params = {"objective": "poisson", "min_data_in_leaf": 200, "feature_fraction": 0.7}
    margin = _lightgbm_folds(replace(task.train, offset=task.train.offset + base), both, params) + base
    fitted, test = (
        np.exp(margin[: len(task.train)] + task.train.offset),
        margin[len(task.train) :] + task.test.offset,
    )
    if task.family == "poisson":
        return test[:, None]

    def loss(log_size: float) -> float:
        return -stats.nbinom.logpmf(task.train.y, np.exp(log_size), 1 / (1 + fitted / np.exp(log_size))).sum()

    return np.column_stack([test, np.full(len(test), optimize.minimize_scalar(loss, bounds=(-5, 10)).x)])


def _hessboost(task: Task) -> np.ndarray | None:
    import hessboost

    if task.train.offset is not None and task.family != "poisson":
        return None  # a base margin would replace the fitted intercept of the size too
    base = 0 if task.train.offset is None else np.log(task.train.y.sum() / np.exp(task.train.offset).sum())

    def matrix(sample: Sample) -> hessboost.DMatrix:
        X = pd.get_dummies(_narrow_categories(sample.X)).to_numpy(np.float32)
        margin = None if sample.offset is None else sample.offset + base
        return hessboost.DMatrix(X, sample.y, weight=sample.weight, base_margin=margin)

    def train(depth: int, rows: Sample, valid: Sample | None = None, rounds: int = 3000) -> hessboost.Booster:
        params = {
            "objective": f"dist:{task.family}",
            "grow_policy": "symmetric",
            "eta": 0.05,
            "max_depth": depth,
        }
        watch = {"evals": [(matrix(valid), "valid")], "early_stopping_rounds": PATIENCE} if valid else {}
        return hessboost.train(params | {"nthread": THREADS}, matrix(rows), rounds, verbose_eval=False, **watch)

    pairs = [task.train.cut()] if task.in_time_order else [(task.train[a], task.train[b]) for a, b in folds(task.train)]
    depths = (6,) if task.family == "negbinomial" else (1, 3, 6)  # that family takes it minutes a fit
    try:
        trials = {depth: train(depth, *pairs[0]) for depth in depths}
    except hessboost.HessboostError:
        return None  # this version lacks the family
    depth = min(trials, key=lambda depth: trials[depth].best_score)
    if task.in_time_order:
        models = [train(depth, task.train, rounds=trials[depth].best_iteration + 1)]
    else:
        models = [trials[depth], *(train(depth, *pair) for pair in pairs[1:])]
    margins = [model.predict(matrix(task.test), output_margin=True) for model in models]
    return np.mean(margins, axis=0, dtype=np.float64).reshape(len(task.test), -1)


def hessboost(task: Task) -> np.ndarray | None:
    return (as_standard_normal(_hessboost) if task.family in ("normal", "lognormal") else _hessboost)(task)


def ngboost_schedule(task: Task) -> tuple[float, int]:
    """The rate and the most rounds. Its exact trees are slow, so from 2,000 rows it takes longer steps."""
    return (0.01, 2000) if len(task.train) < 2000 else (0.08, 400)


@as_standard_normal
def ngboost(task: Task) -> np.ndarray:
    """The protocol of the NGBoost paper: choose the rounds on the last fifth, then refit on all rows."""
    from ngboost import NGBRegressor

    def dense(sample: Sample) -> np.ndarray:
        return pd.get_dummies(_narrow_categories(sample.X)).to_numpy(float)

    rate, rounds = ngboost_schedule(task)
    (train, valid), settings = task.train.cut(), {"learning_rate": rate, "verbose": False, "random_state": 0}
    trial = NGBRegressor(n_estimators=rounds, **settings)
    trial.fit(
        dense(train),
        train.y,
        dense(valid),
        valid.y,
        val_sample_weight=valid.weight,
        sample_weight=train.weight,
        early_stopping_rounds=PATIENCE,
    )
    model = NGBRegressor(n_estimators=trial.best_val_loss_itr + 1, **settings)
    params = (
        model.fit(dense(task.train), task.train.y, sample_weight=task.train.weight).pred_dist(dense(task.test)).params
    )
    return np.column_stack([params["loc"], np.log(params["scale"])])


PEERS: dict[str, Peer] = {peer.__name__: peer for peer in (two_stage, catboost, hessboost, lightgbm, ngboost)}
