"""Each family's milliseconds per round, against Normal's and against the fastest peer that has the family."""

import argparse
import importlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import jaxdist
from jaxdist import Distribution, families
from jaxdist.families import Family, mixture, zero_inflated
from jaxdist.families.checks import moderate_margins

N_ROWS, N_FEATURES, DEPTH = 50_000, 20, 4
COMPOSED = [
    *map(zero_inflated, ["poisson", "negbinomial", "gamma"]),
    families.truncated("normal", 0),
    mixture("normal"),
]
HESSBOOST = ("normal", "lognormal", "gamma", "poisson", "negbinomial")
LIGHTGBMLSS = {
    "normal": "Gaussian", "student_t": "StudentT", "laplace": "Laplace", "logistic": "Logistic", "cauchy": "Cauchy",
    "gumbel": "Gumbel", "lognormal": "LogNormal", "gamma": "Gamma", "weibull": "Weibull", "beta": "Beta",
    "poisson": "Poisson", "negbinomial": "NegativeBinomial", "zero_inflated_poisson": "ZIPoisson",
    "zero_inflated_negbinomial": "ZINB", "zero_inflated_gamma": "ZAGamma",
}  # fmt: skip
NGBOOST = {"exponential": "Exponential", "half_normal": "HalfNormal", "logit_normal": "LogitNormal"}
LIGHTGBM = {"bernoulli": {"objective": "binary"}, "categorical": {"objective": "multiclass", "num_class": 3}}


def simulate(family: Family) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).random((N_ROWS, N_FEATURES), np.float32)
    margins = np.tile(moderate_margins(family, 1), (N_ROWS, 1))
    margins[:, : min(family.n_boosted, 2)] += X[:, : min(family.n_boosted, 2)]
    return X, Distribution(family, margins).sample(0)


def with_jaxdist(family: Family, X: np.ndarray, y: np.ndarray, rounds: int) -> None:
    config = jaxdist.Config.plain(max_depth=DEPTH, n_estimators=rounds, max_step=2, structure="auto")
    assert jaxdist.fit(X, y, family, config=config).n_rounds == rounds


def with_hessboost(name: str, X: np.ndarray, y: np.ndarray, rounds: int) -> None:
    import hessboost

    params = {"objective": f"dist:{name}", "grow_policy": "symmetric", "max_depth": DEPTH, "eta": 0.1}
    hessboost.train(params, hessboost.DMatrix(X, y), rounds)


def with_lightgbm(params: dict[str, Any], X: np.ndarray, y: np.ndarray, rounds: int) -> None:
    import lightgbm

    lightgbm.train({"max_depth": DEPTH, "verbose": -1, **params}, lightgbm.Dataset(X, y), rounds)


def with_lightgbmlss(name: str, X: np.ndarray, y: np.ndarray, rounds: int) -> None:
    import lightgbm
    from lightgbmlss.model import LightGBMLSS

    model = LightGBMLSS(getattr(importlib.import_module(f"lightgbmlss.distributions.{name}"), name)())
    model.start_values = np.full(model.dist.n_dist_param, 0.5)  # its search for them is slow, and no part of a round
    model.train({"max_depth": DEPTH, "eta": 0.02, "verbose": -1}, lightgbm.Dataset(X, y), rounds)


def with_ngboost(name: str, X: np.ndarray, y: np.ndarray, rounds: int) -> None:
    import ngboost
    from sklearn.tree import DecisionTreeRegressor

    base = DecisionTreeRegressor(max_depth=DEPTH)
    ngboost.NGBRegressor(getattr(ngboost.distns, name), Base=base, n_estimators=rounds, verbose=False).fit(X, y)


def peers(name: str) -> dict[str, Callable[..., None]]:
    """ngboost is by far the slowest, so it runs only where it alone has the family."""
    known = [
        ("hessboost", with_hessboost, name if name in HESSBOOST else None),
        ("LightGBMLSS", with_lightgbmlss, LIGHTGBMLSS.get(name)),
        ("LightGBM", with_lightgbm, LIGHTGBM.get(name)),
        ("ngboost", with_ngboost, NGBOOST.get(name)),
    ]
    return {peer: partial(fit, option) for peer, fit, option in known if option}


def per_round(fit: Callable[[int], None], rounds: int) -> float:
    """Milliseconds, from warm fits of one round and of so many more."""
    times = []
    for count in (1, 1, 1 + rounds, 1 + rounds):
        started = time.perf_counter()
        fit(count)
        times.append(time.perf_counter() - started)
    return 1e3 * (min(times[2:]) - times[1]) / rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", help="only these, beside normal")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    args = parser.parse_args()

    print("| family | margins | ms | × normal | fastest peer | its ms | × ours |\n|---|--:|--:|--:|---|--:|--:|")
    costs = []
    for family in [*families.ALL.values(), *COMPOSED]:
        if family.name not in ["normal", *(args.families or [family.name])]:
            continue
        family = families.fixed(family, trials=20) if "trials" in family.param_names else family
        family = family.adapted(3 if family.n_targets else (0, 1, 2)) if family.structure == "all" else family
        X, y = simulate(family)
        costs.append(cost := per_round(partial(with_jaxdist, family, X, y), 50))
        others = {} if args.alone else peers(family.name)
        timed = sorted(
            (per_round(partial(fit, X, y), 1 if peer == "ngboost" else 30), peer) for peer, fit in others.items()
        )
        peer = f"{timed[0][1]} | {timed[0][0]:.0f} | {timed[0][0] / cost:.1f}" if timed else "| |"
        print(f"| {family.name} | {family.n_boosted} | {cost:.1f} | {cost / costs[0]:.1f} | {peer} |", flush=True)


if __name__ == "__main__":
    main()
