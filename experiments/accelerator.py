"""Everything to run where there is a GPU or TPU: the tests, every kernel variant, and whole fits beside the peers.

It prints Markdown as it goes. Each step and each fit has a process of its own, so that none holds the device's memory
against the next. It downloads nothing, and names the peers that it could not run. On a CPU, try `--rows 100000`.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxdist
from experiments.shapes import friedman
from jaxdist import kernels, trees

N_FEATURES, N_BINS, N_TREES = 50, 256, 10
SHARED = {"rounds": 100, "depth": 6, "rate": 0.1}
DEVICE_TESTS = ["kernels", "trees", "shards", "checkpoints", "training", "parity"]


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """The median of five warm calls, or one if it takes a second or more."""
    compiled, times = jax.jit(function).lower(*arguments).compile(), []
    while len(times) < 6 and sum(times[1:]) < 1:
        started = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))


def kernel_cases(n_rows: int) -> dict[str, tuple[Callable[..., Any], tuple[Any, ...]]]:
    generator, depth = np.random.default_rng(0), SHARED["depth"]

    def whole(limit: int, *shape: int) -> jax.Array:
        return jnp.asarray(generator.integers(0, limit, shape, np.uint8))

    def forest(n_splits: int) -> trees.Tree:
        shape = (1, N_TREES, n_splits)
        splits = trees.Splits(whole(N_FEATURES, *shape).astype(int), whole(N_BINS, *shape), whole(2, *shape) > 0, None)
        return trees.Tree(splits, jnp.ones((1, N_TREES, 2**depth)), jnp.ones((1, N_TREES, 1, 2**depth)))

    def histogram(n_nodes: int, bins: jax.Array, node: jax.Array, channels: jax.Array) -> jax.Array:
        return trees.sums.histogram(bins, node, trees.sums.interleave(list(channels)), n_nodes, N_BINS)

    def predict(forest: trees.Tree, bins: jax.Array) -> jax.Array:
        return forest.added(trees.Features(bins, None, None)).sum(axis=1)

    bins, channels = whole(N_BINS, N_FEATURES, n_rows), jnp.asarray(generator.random((3, n_rows), np.float32))
    edges = jnp.tile(jnp.linspace(0, 1, N_BINS - 1), (N_FEATURES, 1))
    return {
        "histogram, 1 node": (partial(histogram, 1), (bins, whole(1, n_rows), channels)),
        "histogram, 32 nodes": (partial(histogram, 32), (bins, whole(32, n_rows), channels)),
        "histogram, binary features": (partial(histogram, 1), (bins % 2, whole(1, n_rows), channels)),
        "leaf sums": (partial(trees.sums.sum_by_slot, n_slots=2**depth), (whole(2**depth, n_rows), channels.T)),
        f"{N_TREES} oblivious trees": (predict, (forest(depth), bins)),
        f"{N_TREES} depthwise trees": (predict, (forest(2**depth - 1), bins)),
        "binning": (partial(kernels.call, "count_below"), (bins / np.float32(N_BINS), edges)),
    }


def time_kernels(n_rows: int) -> None:
    block = jnp.ones(min(n_rows * N_FEATURES, 2**28))
    bandwidth = block.nbytes / seconds(jnp.sum, block)
    print(f"\n{jax.devices()[0].device_kind}, JAX {jax.__version__}; a sum reads {bandwidth / 1e9:.0f} GB/s.")
    print(f"Milliseconds on {n_rows:,} × {N_FEATURES}. The floor is one read of the inputs at that rate.\n")
    print("| kernel | floor |", " | ".join(kernels.ALL), "|\n|---|" + "--:|" * (1 + len(kernels.ALL)))
    for name, (function, arguments) in kernel_cases(n_rows).items():
        floor, cells = sum(leaf.nbytes for leaf in jax.tree.leaves(arguments)) / bandwidth, []
        for platform in kernels.ALL:
            with kernels.using(platform):
                taken = seconds(function, *arguments)
            cells.append(f"{1e3 * taken:.2f} ({taken / floor:.0f}×)")
        print(f"| {name} | {1e3 * floor:.3f} |", " | ".join(cells), "|", flush=True)


def with_jaxdist(X: Any, y: np.ndarray, **settings: Any) -> Callable[[np.ndarray], Any]:
    shared = {"n_estimators": SHARED["rounds"], "max_depth": SHARED["depth"], "learning_rate": SHARED["rate"]}
    return jaxdist.fit(X, y, config=jaxdist.Config.plain(**shared, **settings)).predict_distribution


def with_hessboost(X: np.ndarray, y: np.ndarray, **settings: Any) -> Callable[[np.ndarray], Any]:
    import hessboost

    params = {"objective": "dist:normal", "device": "cuda", "max_depth": SHARED["depth"], "eta": SHARED["rate"]}
    return hessboost.train(params | settings, hessboost.DMatrix(X, y), SHARED["rounds"]).predict_distribution


def with_py_boost(X: np.ndarray, y: np.ndarray, **settings: Any) -> Callable[[np.ndarray], Any]:
    import cupy
    from py_boost import GradientBoosting
    from py_boost.gpu.losses import MSELoss

    class Normal(MSELoss):
        def base_score(self, y: Any) -> Any:
            return cupy.stack([y.mean(), cupy.log(y.std())])

        def get_grad_hess(self, y: Any, margins: Any) -> tuple[Any, Any]:
            precision, residual = cupy.exp(-2 * margins[:, 1:]), margins[:, :1] - y
            grad = cupy.hstack([residual * precision, 1 - residual**2 * precision])
            return grad, cupy.hstack([precision, cupy.full_like(precision, 2)])

    shared = {"ntrees": SHARED["rounds"], "lr": SHARED["rate"], "max_depth": SHARED["depth"], "verbose": 10**6}
    model = GradientBoosting(Normal(), **shared, **settings)
    model.fit(X, y.astype(np.float32))
    return lambda X: jaxdist.Distribution(jaxdist.families.get("normal"), model.predict(X).astype(float))


FITS = {
    "jaxdist": with_jaxdist,
    "jaxdist, X on the device": with_jaxdist,
    "jaxdist, split_rows=262144": partial(with_jaxdist, split_rows=262_144),
    "hessboost, symmetric": partial(with_hessboost, grow_policy="symmetric"),
    "hessboost, depthwise": with_hessboost,
    "hessboost, subsample=0.1": partial(with_hessboost, subsample=0.1),
    "Py-Boost, a tree each": partial(with_py_boost, target_splitter="OneVsAll"),
    "Py-Boost, one tree, subsample=0.1": partial(with_py_boost, subsample=0.1),
}


def time_fit(name: str, n_rows: int) -> None:
    (X, y), (X_test, y_test) = friedman(n_rows, N_FEATURES, 0), friedman(100_000, N_FEATURES, 1)
    given, times, digests = jax.block_until_ready(jnp.asarray(X)) if "on the device" in name else X, [], set()
    try:
        for _ in range(2):
            started = time.perf_counter()
            predict = FITS[name](given, y)
            times.append(time.perf_counter() - started)
            log_prob = predict(X_test).log_prob(y_test)
            digests.add(f"{zlib.crc32(np.ascontiguousarray(log_prob)):08x}")
    except Exception as error:
        if name.startswith("jaxdist"):
            raise
        print(f"| {name} | not run: {str(error).splitlines()[0][:80]} | | | |", flush=True)
    else:
        print(
            f"| {name} | {times[0]:.1f} | {times[1]:.1f} | {-log_prob.mean():.4f} | {' '.join(digests)} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument(
        "--steps", nargs="+", choices=["tests", "kernels", "fits"], default=["kernels", "fits", "tests"]
    )
    parser.add_argument("--all-tests", action="store_true", help="and not only those of what runs on the device")
    args = parser.parse_args()

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        if "kernels" in args.steps:
            pool.apply(time_kernels, (min(args.rows, 2_000_000),))
        if "fits" in args.steps:
            print(f"\n{args.rows:,} × {N_FEATURES}, Normal, {SHARED}. Fits that repeat exactly have one digest.\n")
            print("| fit | cold s | warm s | NLL | digests |\n|---|--:|--:|--:|---|", flush=True)
            for name in FITS:
                pool.apply(time_fit, (name, args.rows))
    if "tests" in args.steps:
        files = [] if args.all_tests else [f"tests/test_{name}.py" for name in DEVICE_TESTS]
        sys.exit(subprocess.call([sys.executable, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "8", *files]))


if __name__ == "__main__":
    main()
