"""The natural against the ordinary gradient, both with a line search, on a sine wave with rising noise."""

import numpy as np
from matplotlib.figure import Figure

import jaxdist
from experiments.studies.common import arguments, over_seeds, write
from jaxdist import Config, datasets, metrics, plots

N_ROWS, ROUNDS = 2000, (50, 200, 500)


def main() -> None:
    args, rows, first = arguments(__doc__, seeds=10), [], {}
    test = datasets.sine(20_000, seed=1000)
    true = test.truth(test.X)
    for seed in range(args.seeds):
        X, y, _ = datasets.sine(N_ROWS, seed)
        for mode in ("natural", "gradient"):
            model = jaxdist.fit(X, y, config=Config.ngboost(mode=mode, n_estimators=ROUNDS[-1]))
            first.setdefault(mode, model)
            for rounds in ROUNDS:
                dist = model.predict_distribution(test.X, rounds=rounds)
                rows.append({
                    "mode": mode,
                    "rounds": rounds,
                    "train_nll": model.history["train_nll"][rounds - 1],
                    "excess_test_nll": metrics.nll(test.y, dist) - metrics.nll(test.y, true),
                    "mean_rmse": np.sqrt(np.mean((dist.mean() - true.mean()) ** 2)),
                    "log_sigma_rmse": np.sqrt(np.mean(np.log(dist.std() / true.std()) ** 2)),
                })  # fmt: skip
    write(args.out, "natural_gradient", over_seeds(rows, "mode", "rounds"), draw(first))


def draw(models: dict[str, jaxdist.Model]) -> Figure:
    figure, (X, y, truth) = Figure(figsize=(13, 3.8), layout="constrained"), datasets.sine(N_ROWS, 0)
    band, sigma, curves = figure.subplots(1, 3)
    plots.band(models["natural"], X, y, truth=truth, ax=band)
    grid = np.linspace(0, 1, 400)
    for mode, model in models.items():
        sigma.plot(grid, model.predict_distribution(grid).std(), label=mode)
    sigma.plot(grid, truth(grid).std(), "k--", label="truth")
    sigma.set(xlabel="x0", ylabel="σ")
    sigma.legend(frameon=False)
    plots.learning_curves(models, "train_nll", ax=curves)
    band.set_title(f"natural gradient, {ROUNDS[-1]} rounds")
    return figure


if __name__ == "__main__":
    main()
