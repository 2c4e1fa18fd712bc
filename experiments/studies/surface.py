"""Noise and model uncertainty apart, on a surface whose noise rises along x1 and whose rows thin out along x0."""

import itertools

import numpy as np

import jaxdist
from experiments.studies.common import arguments, over_seeds, write
from jaxdist import datasets, plots


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def main() -> None:
    args, rows, test = arguments(__doc__, seeds=10), [], np.random.default_rng(1000).uniform(size=(10_000, 2))
    for seed in reversed(range(args.seeds)):
        X, y, truth = datasets.surface(4000, seed)
        model = jaxdist.fit(X, y)
        (noise, doubt), error = model.predict_uncertainty(test), model.predict(test) - truth(test).mean()
        for sparse, noisy in itertools.product((False, True), repeat=2):
            here = ((test[:, 0] > 0.5) == sparse) & ((test[:, 1] > 0.5) == noisy)
            rows.append({
                "rows": "sparse" if sparse else "dense",
                "x1": "high" if noisy else "low",
                "true_noise": root_mean_square(truth(test).std()[here]),
                "noise": root_mean_square(noise[here]),
                "model_uncertainty": root_mean_square(doubt[here]),
                "error_of_mean": root_mean_square(error[here]),
            })  # fmt: skip
    write(args.out, "surface", over_seeds(rows, "rows", "x1"), plots.uncertainty_map(model, X)[0].figure)


if __name__ == "__main__":
    main()
