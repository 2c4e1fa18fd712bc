"""Where each mode oscillates or diverges on the sine wave, with no line search, as the rate rises."""

import itertools
import warnings

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxdist
from experiments.studies.common import MODES, arguments, over_seeds, write
from jaxdist import Config, datasets, metrics

ROUNDS = 200
RATES, CAPS = (0.01, 0.03, 0.1, 0.3, 1.0, 1.5, 2.5), {"none": None, "2": 2.0}


def main() -> None:
    args, rows, curves = arguments(__doc__, seeds=10), [], {}
    warnings.simplefilter("ignore", jaxdist.DivergenceWarning)
    valid = datasets.sine(4000, seed=1000)
    best = metrics.nll(valid.y, valid.truth(valid.X))
    for cap, mode, rate, seed in itertools.product(CAPS, MODES, RATES, range(args.seeds)):
        config = Config.plain(mode=mode, learning_rate=rate, max_step=CAPS[cap], n_estimators=ROUNDS)
        model = jaxdist.fit(*datasets.sine(2000, seed)[:2], config=config, eval_set=valid[:2])
        curves.setdefault((cap, mode, rate), loss := model.history["train_nll"])
        rows.append({
            "cap": cap,
            "mode": mode,
            "rate": rate,
            "diverged": float(model.diverged),
            "rising_rounds": np.mean(~(np.diff(loss) < 1e-4)) if len(loss) > 1 else 1.0,
            "best_excess_nll": np.nanmin(model.history["eval_nll"]) - best if model.n_rounds else np.nan,
        })  # fmt: skip
    table = over_seeds(rows, "cap", "mode", "rate")
    write(args.out, "stability", table, draw(table, curves))


def draw(table: pd.DataFrame, curves: dict[tuple, np.ndarray]) -> Figure:
    figure = Figure(figsize=(13, 6.4), layout="constrained")
    titles = {"diverged": "share of fits that diverge", "rising_rounds": "share of rounds that raise the training NLL"}
    for cap, (*shares, course) in zip(CAPS, figure.subplots(2, 3), strict=True):
        for index, mode in enumerate(MODES):
            own = table[(table["cap"] == cap) & (table["mode"] == mode)]
            for ax, name in zip(shares, titles, strict=True):
                ax.errorbar(own["rate"] * 1.04**index, own[name], 2 * own[f"{name}_se"], marker="o", label=mode)
                ax.set(xscale="log", xlabel="rate", title=titles[name], ylim=(-0.05, 1.05))
            loss = curves[cap, mode, 0.1].clip(max=1.45)
            course.plot(np.arange(1, len(loss) + 1), loss, "-x", markevery=[-1] * (len(loss) < ROUNDS), linewidth=1)
        shares[0].set_ylabel(f"step cap: {cap}")
        course.set(title="training NLL at rate 0.1 (× diverged)", xlabel="round", ylim=(-0.2, 1.5))
    figure.axes[0].legend(frameon=False)
    return figure


if __name__ == "__main__":
    main()
