"""One fit by each library, behind one signature. Each imports its library itself, so that a process holds only one."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from experiments.shapes import Rows


class Work(NamedTuple):
    family: str
    rounds: int
    depth: int
    rate: float


class Fitted(NamedTuple):
    model: Any
    margins: Callable[[Any, int], np.ndarray]  # of features after so many rounds; jaxdist's, without the offset


Booster = Callable[[Rows, Work], Fitted]


def tuned(booster: Callable[..., Fitted], **settings: Any) -> Booster:
    return functools.partial(booster, **settings)


def _log_rate(train: Rows) -> float:
    """A base margin replaces a peer's intercept, so with an offset it has to be added."""
    return 0.0 if train.offset is None else np.log(train.y.sum() / np.exp(train.offset).sum())


def _base_margin(train: Rows) -> np.ndarray | None:
    return None if train.offset is None else train.offset + _log_rate(train)


def jaxdist(train: Rows, work: Work, plain: bool = True, **settings: Any) -> Fitted:
    import jaxdist

    asked = {"n_estimators": work.rounds, "max_depth": work.depth, "learning_rate": work.rate}
    config = jaxdist.Config.plain(**asked, max_step=2) if plain else jaxdist.Config(**asked, folds=1)
    model = jaxdist.fit(train.X, train.y, work.family, config=config, offset=train.offset, **settings)
    return Fitted(model, lambda X, rounds: model.predict_margins(X, rounds=rounds, offset=0))


def hessboost(train: Rows, work: Work, **settings: Any) -> Fitted:
    import hessboost

    params = {"objective": f"dist:{work.family}", "max_depth": work.depth, "eta": work.rate} | settings
    model = hessboost.train(params, hessboost.DMatrix(train.X, train.y, base_margin=_base_margin(train)), work.rounds)

    def margins(X: Any, rounds: int) -> np.ndarray:
        base = None if train.offset is None else np.full(len(X), _log_rate(train))
        return model.predict(X, output_margin=True, iteration_range=(0, rounds), base_margin=base).reshape(len(X), -1)

    return Fitted(model, margins)


def catboost(train: Rows, work: Work, **settings: Any) -> Fitted:
    import catboost

    loss = {"normal": "RMSEWithUncertainty", "poisson": "Poisson"}[work.family]
    shared = {"iterations": work.rounds, "depth": work.depth, "learning_rate": work.rate, "loss_function": loss}
    model = catboost.CatBoostRegressor(**shared, allow_writing_files=False, verbose=0, **settings)
    categories = list(train.X.select_dtypes("category")) if hasattr(train.X, "columns") else None
    model.fit(catboost.Pool(train.X, train.y, cat_features=categories, baseline=_base_margin(train)))
    return Fitted(
        model, lambda X, rounds: model.predict(X, "RawFormulaVal", 0, rounds).reshape(len(X), -1) + _log_rate(train)
    )


def _lightgbm_params(work: Work) -> dict[str, Any]:
    return {"max_depth": work.depth, "num_leaves": 2**work.depth, "eta": work.rate, "verbose": -1}


def lightgbm(train: Rows, work: Work, **settings: Any) -> Fitted:
    import lightgbm

    rows = lightgbm.Dataset(train.X, train.y, init_score=_base_margin(train))
    model = lightgbm.train({"objective": work.family} | _lightgbm_params(work) | settings, rows, work.rounds)
    return Fitted(model, lambda X, rounds: model.predict(X, 0, rounds, raw_score=True)[:, None] + _log_rate(train))


def lightgbmlss(train: Rows, work: Work, **settings: Any) -> Fitted:
    warnings.filterwarnings("ignore", "Converting a tensor")
    import lightgbm
    from lightgbmlss.distributions.Gaussian import Gaussian
    from lightgbmlss.model import LightGBMLSS

    model = LightGBMLSS(Gaussian(response_fn="exp"))
    model.start_values = np.zeros(2)  # right for standardised labels, and its search for them is slow
    params = _lightgbm_params(work) | {"max_delta_step": 2} | settings
    model.train(params, lightgbm.Dataset(train.X, train.y), work.rounds)
    return Fitted(model, lambda X, rounds: model.booster.predict(X, 0, rounds, raw_score=True))


def ngboost(train: Rows, work: Work) -> Fitted:
    from ngboost import NGBRegressor
    from sklearn.tree import DecisionTreeRegressor

    base = DecisionTreeRegressor(max_depth=work.depth)
    model = NGBRegressor(Base=base, n_estimators=work.rounds, learning_rate=work.rate, verbose=False)
    return Fitted(model.fit(train.X, train.y), model.pred_param)
