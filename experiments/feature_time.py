"""Every other feature through each interface, at a usual size and at ten times that, as Markdown."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import pandas as pd
import polars as pl

import jaxdist
from experiments.shapes import friedman
from experiments.timing import timed
from jaxdist import Config, gradients
from jaxdist.sklearn import DistributionalRegressor

CONFIG = Config.plain(max_depth=4, max_step=2)


def cases(n_rows: int, folder: Path) -> dict[str, Callable[[], Any]]:
    (X, y), valid = friedman(n_rows, 10, 0), friedman(n_rows // 4, 10, 1)
    frame = pd.DataFrame(X, dtype=float).add_prefix("x")
    frame["x9"] = (frame["x9"] * 200).astype(int).map("shop {}".format)
    fit, fit_frame = partial(jaxdist.fit, X, y, config=CONFIG), partial(jaxdist.fit, y=y, config=CONFIG)
    replay = gradients.Replay(X, y, eval_set=valid, config=CONFIG)
    model, of_frame, estimator = replay.model, fit_frame(frame), DistributionalRegressor(config=CONFIG)
    # Five members with linear leaves, as by default. Here it is the rounds that grow tenfold.
    rich = jaxdist.fit(
        *friedman(2000, 10, 0), n_estimators=n_rows // 250, max_depth={"mu": 6}, early_stopping_rounds=None
    )
    traced, rows, polar = jax.jit(model.predict), jax.numpy.asarray(X), pl.from_pandas(frame)
    return {
        "fit, array": fit,
        "fit, pandas with a text column": partial(fit_frame, frame),
        "fit, polars with a text column": partial(fit_frame, polar),
        "fit, scikit-learn": partial(estimator.fit, X, y),
        "fit, monotone": partial(fit, monotone={"x3": 1}),
        "fit, hessian mode, full curvature": partial(fit, mode="hessian", curvature="full"),
        "fit on the CRPS": partial(fit, scoring_rule="crps"),
        "fit with the linear learner": partial(fit, learner="linear"),
        "compare, 2 modes × 2 seeds": partial(
            jaxdist.compare, (X, y), ["fisher", "natural"], seeds=2, config=CONFIG, verbose=False
        ),
        "influence": partial(gradients.influence, replay),
        "tune, 5 steps": partial(gradients.tune, replay, steps=5),
        "refine, 20 steps": partial(gradients.refine, model, X, y, steps=20),
        "predict, array": partial(model.predict, X),
        "predict, pandas": partial(of_frame.predict, frame),
        "predict, polars": partial(of_frame.predict, polar),
        "predict, scikit-learn": partial(estimator.predict, X),
        "predict under jit": lambda: traced(rows).block_until_ready(),
        "conformalize, then intervals": lambda: model.conformalize(*valid).interval(X),
        "SHAP values": partial(model.shap_values, X),
        "permutation importance": partial(model.permutation_importance, *valid),
        "ensemble: predict one row": partial(rich.predict, X[:1]),
        "ensemble: SHAP values of 1,000 rows": partial(rich.shap_values, X[:1000]),
        "ensemble: save": partial(rich.save, folder / str(n_rows)),
        "ensemble: load": partial(jaxdist.load, folder / str(n_rows)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    sizes = parser.parse_args().rows
    print("| |", " | ".join(f"{n_rows:,} rows, cold | warm" for n_rows in sizes), "|\n|---|" + "--:|" * 2 * len(sizes))
    with tempfile.TemporaryDirectory() as folder:
        by_size = [cases(n_rows, Path(folder)) for n_rows in sizes]
        for name in by_size[0]:
            timings = [timed(calls[name], seconds=0.2)[0] for calls in by_size]
            print(f"| {name} |", " | ".join(f"{each.cold:.2g} | {each.warm:.2g}" for each in timings), "|", flush=True)


if __name__ == "__main__":
    main()
