"""jaxdist's speed beside its peers', as Markdown. Every measurement has a fresh process, and fits include binning."""

import argparse
import importlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments import boosters, shapes
from experiments.boosters import Booster, Fitted, Work, catboost, hessboost, lightgbm, lightgbmlss, ngboost, tuned
from experiments.shapes import Loader, Rows, generated, real
from experiments.timing import Timing, apart, timed

NEAR = 0.001, 0.005  # nats, or the share of its gain, within which the best peer's NLL counts as reached
FAMILIES = {"normal": [1, 0], "lognormal": [1, -1], "gamma": [1, 1], "poisson": [2], "negbinomial": [2, 1]}


class Case(NamedTuple):
    """Each contender fits, and if there is a `use` of the fit, that is timed instead."""

    load: Loader
    work: Work
    contenders: dict[str, Booster]
    race: Sequence[tuple[int, float]] = ()  # depths and rates to choose from, to reach the best peer's NLL soonest
    cold: bool = False  # whether the first call counts, and not the later ones
    use: Callable[[str, Fitted, Rows, Work], Callable[[], Any]] | None = None


def predict(n_rows: int, name: str, fitted: Fitted, train: Rows, work: Work) -> Callable[[], Any]:
    X = shapes.friedman(n_rows, train.X.shape[1], 2)[0]
    if name == "jaxdist":
        return partial(fitted.model.predict_params, X)
    return (
        partial(fitted.model.predict_row, X[0])
        if (name, n_rows) == ("hessboost", 1)
        else partial(fitted.margins, X, work.rounds)
    )


def explain(n_rows: int, name: str, fitted: Fitted, train: Rows, _: Work) -> Callable[[], Any]:
    X = train.X[:n_rows]
    return (
        partial(fitted.model.shap_values, X)
        if name == "jaxdist"
        else partial(fitted.model.predict, X, pred_contribs=True)
    )


def query(method: str, _: str, fitted: Fitted, train: Rows, __: Work) -> Callable[[], Any]:
    distribution = fitted.model.predict_distribution(train.X)
    return partial(getattr(distribution, method), 0.9 if method == "quantile" else train.y)


def labels_of(family: str) -> Loader:
    def load(_: Path) -> tuple[Rows, Rows]:
        import jaxdist

        X = np.random.default_rng(0).random((1_000_000, 2), np.float32)
        margins = FAMILIES[family] + X[:, : len(FAMILIES[family])]
        rows = Rows(X, jaxdist.Distribution(jaxdist.families.get(family), margins).sample(0))
        return rows, Rows(X[:10_000], rows.y[:10_000])

    return load


OURS = {"jaxdist": boosters.jaxdist}
SYMMETRIC = {"hessboost": tuned(hessboost, grow_policy="symmetric")}
DEPTHWISE = {"jaxdist": tuned(boosters.jaxdist, tree="depthwise"), "hessboost": hessboost}
SHARED_TREE = tuned(hessboost, multi_strategy="multi_output_tree", dist_split_direction="random")
EVERY_PEER = SYMMETRIC | {"hessboost, depthwise": hessboost, "LightGBMLSS": lightgbmlss}
BAGGED = {"bagging_fraction": 0.5, "bagging_freq": 1, "min_data_in_leaf": 100}
ONE_MODEL = tuned(boosters.jaxdist, plain=False, leaves="linear", reg_lambda=20, slope_lambda=100)
RACERS = {
    "jaxdist": ONE_MODEL,
    **SYMMETRIC,
    "hessboost, depthwise": tuned(hessboost, subsample=0.5, min_child_weight=20),
    "CatBoost": catboost,
}
SAMPLED = {
    "hessboost, sampled": tuned(hessboost, grow_policy="symmetric", subsample=0.3),
    "CatBoost, sampled": tuned(catboost, bootstrap_type="Bernoulli", subsample=0.3),
}
NORMAL_RACERS = RACERS | {"LightGBMLSS": tuned(lightgbmlss, **BAGGED)}
REAL_RACERS = {
    "jaxdist, depthwise": tuned(ONE_MODEL, tree="depthwise", min_samples_leaf=20, split_rows=None)
} | NORMAL_RACERS
EQUAL, GRID = Work("normal", 100, 6, 0.1), [(6, 0.1), (6, 0.25), (8, 0.1), (8, 0.25)]

CASES = {
    "race, 1,000,000 × 50": Case(
        generated(1_000_000, 50), EQUAL._replace(rounds=130), NORMAL_RACERS | SAMPLED, [(4, 0.25), (6, 0.2)], cold=True
    ),
    "race, protein": Case(real("protein"), EQUAL._replace(rounds=200), REAL_RACERS, GRID),
    "race, california": Case(real("california"), EQUAL._replace(rounds=200), REAL_RACERS, GRID),
    "race, mtpl_frequency": Case(
        real("mtpl_frequency"),
        EQUAL._replace(family="poisson", rounds=200),
        RACERS | SAMPLED | {"LightGBM": tuned(lightgbm, **BAGGED)},
        [(2, 0.3), (3, 0.1), (3, 0.3)],
    ),
    "equal, 500,000 × 32, oblivious": Case(generated(500_000, 32), EQUAL, OURS | SYMMETRIC),
    "equal, 500,000 × 32, depthwise": Case(generated(500_000, 32), EQUAL, DEPTHWISE | {"LightGBMLSS": lightgbmlss}),
    "equal, 500,000 × 32, shared tree": Case(
        generated(500_000, 32),
        EQUAL,
        {"jaxdist": tuned(boosters.jaxdist, structure="random"), "hessboost": SHARED_TREE, "CatBoost": catboost},
    ),
    "equal, negbinomial, 20,000 × 16": Case(
        generated(20_000, 16, counts=True), EQUAL._replace(family="negbinomial"), OURS | SYMMETRIC
    ),
    "equal, 1,000 × 8": Case(generated(1000, 8), EQUAL, OURS | EVERY_PEER | {"ngboost": ngboost}),
    "equal, 10,000 × 16": Case(generated(10_000, 16), EQUAL, OURS | EVERY_PEER | {"ngboost": ngboost}),
    "shape, wide, 20,000 × 1,000": Case(generated(20_000, 1000), EQUAL._replace(rounds=20), OURS | EVERY_PEER),
    "shape, narrow, 300,000 × 3": Case(generated(300_000, 3), EQUAL, OURS | EVERY_PEER),
    "shape, mostly binary, 100,000 × 50": Case(generated(100_000, 50, shapes.mostly_binary), EQUAL, OURS | EVERY_PEER),
    "shape, gaps, 100,000 × 20": Case(generated(100_000, 20, shapes.with_gaps), EQUAL, OURS | EVERY_PEER),
    "shape, categories, 100,000 × 20": Case(
        generated(100_000, 20, shapes.with_categories), EQUAL, DEPTHWISE | OURS | {"LightGBMLSS": lightgbmlss}
    ),
    **{
        f"predict, {n_rows:,} × 32": Case(
            generated(20_000, 32), EQUAL, OURS | EVERY_PEER | {"CatBoost": catboost}, use=partial(predict, n_rows)
        )
        for n_rows in (1_000_000, 1)
    },
    **{
        f"SHAP, {n_rows:,} rows, {kind}": Case(generated(20_000, 16), EQUAL, contenders, use=partial(explain, n_rows))
        for n_rows in (1000, 10_000)
        for kind, contenders in {"oblivious": OURS | SYMMETRIC, "depthwise": DEPTHWISE}.items()
    },
    **{
        f"query, {family}, {method}": Case(
            labels_of(family), Work(family, 3, 2, 0.5), OURS | SYMMETRIC, use=partial(query, method)
        )
        for family in FAMILIES
        for method in ("quantile", "cdf", "crps")
    },
}


def is_ours(name: str) -> bool:
    return name.startswith("jaxdist")


def held_out_nll(fitted: Fitted, test: Rows, family: str, rounds: int) -> float:
    import jaxdist

    margins = np.array(fitted.margins(test.X, rounds), float)
    margins[:, 0] += 0 if test.offset is None else test.offset
    return float(-jaxdist.Distribution(jaxdist.families.get(family), margins).log_prob(test.y).mean())


def learning_curves(title: str, name: str, folder: Path) -> dict[Work, float]:
    """The NLL of the validation rows, for each depth and rate and many numbers of rounds."""
    case, curves = CASES[title], {}
    train, held_out = case.load(folder)
    for depth, rate in case.race:
        fitted = case.contenders[name](train, work := case.work._replace(depth=depth, rate=rate))
        for rounds in np.unique(np.geomspace(1, work.rounds, 50).round().astype(int)).tolist():
            curves[work._replace(rounds=rounds)] = held_out_nll(fitted, held_out.half(0), work.family, rounds)
    return curves


def ways_to_reach(title: str, folder: Path) -> dict[str, list[Work]]:
    """For each depth and rate, the fewest rounds that reach the best peer's NLL. If jaxdist has none, its own best."""
    curves = {name: apart(learning_curves, title, name, folder) for name in CASES[title].contenders}
    best = min((curves[name] for name in curves if not is_ours(name)), key=lambda c: np.nanmin(list(c.values())))
    first, least = next(iter(best.values())), np.nanmin(list(best.values()))
    target = least + max(NEAR[0], NEAR[1] * (first - least))
    ways = {
        name: list({work[2:]: work for work, nll in reversed(curve.items()) if nll <= target}.values())
        for name, curve in curves.items()
    }
    if not any(ways[name] for name in ways if is_ours(name)):
        print(f"| {title} | jaxdist does not reach {target:.4f} |" + " |" * 7)
        _, name, work = min((nll, name, work) for name in filter(is_ours, curves) for work, nll in curves[name].items())
        ways[name] = [work]
    return {name: works for name, works in ways.items() if works}


def measure(title: str, name: str, work: Work, folder: Path, seconds: float) -> tuple[Timing, Work, float]:
    case, library = CASES[title], name.split(",")[0].lower()
    importlib.import_module(library + ".model" * (library == "lightgbmlss"))
    train, held_out = case.load(folder)
    fit = partial(case.contenders[name], train, work)
    if case.use is None:
        timing, fitted = timed(fit, seconds, compiles=is_ours(name))
    else:
        timing, _ = timed(case.use(name, fitted := fit(), train, work), seconds / 4, compiles=is_ours(name))
    return timing, work, held_out_nll(fitted, held_out.half(1), work.family, work.rounds)


def report(title: str, folder: Path, seconds: float, alone: bool) -> Iterator[str]:
    case = CASES[title]
    counted = attrgetter("cold" if case.cold else "warm")
    entrants = ways_to_reach(title, folder) if case.race else {name: [case.work] for name in case.contenders}
    quickest = {
        name: min(
            (apart(measure, title, name, work, folder, seconds) for work in works), key=lambda run: counted(run[0])
        )
        for name, works in entrants.items()
        if is_ours(name) or not alone
    }
    ours = min(counted(quickest[name][0]) for name in filter(is_ours, quickest))
    for name, (timing, work, nll) in quickest.items():
        times = f"{timing.cold:.3g} | {timing.warm:.3g} | {counted(timing) / ours:.2f}"
        usage = f"{timing.cores:.1f} | {timing.peak:.0f}"
        yield f"| {title} | {name} | {work.rounds}, {work.depth}, {work.rate} | {times} | {usage} | {nll:.4f} |"


def first_fits() -> Iterator[str]:
    """A default fit on 1,000 rows in a new process, with the import."""
    script = "import jaxdist; from numpy import load; {}jaxdist.fit(**load('rows.npz'))"
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "rows", **dict(zip("Xy", shapes.friedman(1000, 10, 0), strict=True)))
        for label, setup in {"without a cache": "", "after enable_cache()": "jaxdist.enable_cache('cache'); "}.items():
            times = []
            for _ in range(3 + bool(setup)):
                started = time.perf_counter()
                subprocess.run([sys.executable, "-c", script.format(setup)], cwd=folder, check=True)
                times.append(time.perf_counter() - started)
            yield f"| first default fit, {label} | jaxdist | | {np.median(times[-3:]):.3g} | | | | | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path("results/data"), help="what it lacks is downloaded"
    )
    parser.add_argument("--cases", nargs="+", default=[""], help="only those whose title holds one of these")
    parser.add_argument("--seconds", type=float, default=4, help="for which a call is repeated")
    parser.add_argument("--alone", action="store_true", help="time only jaxdist")
    args = parser.parse_args()

    print(
        "| case | library | rounds, depth, rate | cold, s | warm, s | × ours | cores | peak, MB | NLL |\n|---|---|"
        + "--:|" * 7
    )
    reports = {title: report(title, args.folder, args.seconds, args.alone) for title in CASES} | {"first": first_fits()}
    for title, lines in reports.items():
        for line in lines if any(part in title for part in args.cases) else ():
            print(line, flush=True)


if __name__ == "__main__":
    main()
