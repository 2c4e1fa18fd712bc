"""Draw the manual's pictures of a fit and of the families."""

from pathlib import Path

import numpy as np
from matplotlib import pyplot

import jaxdist
from jaxdist import Distribution, families

of, UNIT = Distribution.of, {"mu": 0, "scale": 1}
PANELS = {
    "Symmetric": ((-5, 5), [
        of("normal", mu=0, sigma=1), of("student_t", mu=0, sigma=1, df=3), of("laplace", **UNIT),
        of("logistic", **UNIT), of("cauchy", **UNIT),
    ]),
    "Skewed": ((-3, 6), [
        of("gumbel", **UNIT), of("skew_normal", mu=0, sigma=1, skew=5), of("skew_t", mu=0, sigma=1, skew=0.6, df=3),
        of("sinh_arcsinh", mu=0, sigma=1, skew=-0.3, tail=1.4),
    ]),
    "Positive": ((0.001, 4), [
        of("lognormal", mu=0, sigma=0.6), of("gamma", mean=1, shape=2), of("weibull", scale=1.5, shape=3),
        of("log_logistic", scale=1, shape=4), of("inverse_gaussian", mean=1, shape=1),
    ]),
    "From zero": ((0.001, 4), [
        of("exponential", mean=1), of("half_normal", sigma=1), of("generalized_pareto", scale=0.8, shape=0.6),
        of(families.PiecewiseExponential(3, 1), hazard=1, trend=0, baseline=[0.3, 1.2, 0.5], knots=[0.7, 1.8]),
    ]),
    "With a probability at 0 (dots)": ((0.001, 4), [
        of("tweedie", mean=1, dispersion=1.2, power=1.3),
        of(families.zero_inflated("gamma"), mean=2, shape=8, zero=0.45),
    ]),
    "Between 0 and 1": ((0.001, 0.999), [of("beta", mean=0.3, precision=7), of("logit_normal", mu=0.3, sigma=1.7)]),
    "Counts": ((0, 12), [
        of("poisson", rate=4), of("negbinomial", mean=4, size=1.5), of("binomial", p=0.6, trials=12),
        of("beta_binomial", p=0.6, precision=2, trials=12), of(families.hurdle("poisson"), rate=6, zero=0.3),
    ]),
    "Composed or free": ((-4, 4), [
        of(families.mixture("normal"), mu=[-2, 1], sigma=[0.4, 0.8], weight=[0.3, 0.7]),
        of(families.truncated("normal", -0.5, 3), mu=0, sigma=1.5),
        of(families.SplineFlow(6), **UNIT, mass=[0.02, 0.45, 0.1, 0.03, 0.35, 0.05]),
    ]),
}  # fmt: skip


def families_figure() -> pyplot.Figure:
    figure, axes = pyplot.subplots(2, 4, figsize=(14, 6), layout="constrained")
    for ax, (title, ((low, high), distributions)) in zip(axes.flat, PANELS.items(), strict=True):
        for dist in distributions:
            support = dist.family.support
            y = np.arange(low, high + 1) if support.discrete else np.linspace(low, high, 500)
            (line,) = ax.plot(y, np.exp(dist.log_prob(y)), ".-" if support.discrete else "-", label=dist.family.name)
            if support.atom:
                ax.plot(0, dist.cdf(0), "o", color=line.get_color())
        ax.set(title=title, yticks=[], ylim=(0, 1.25 * ax.get_ylim()[1]))
        ax.legend(frameon=False, fontsize=9)
    return figure


def band_figure() -> pyplot.Figure:
    X, y, _ = jaxdist.datasets.sine(1500)
    figure, ax = pyplot.subplots(figsize=(8, 2.8), layout="constrained")
    jaxdist.plots.band(jaxdist.fit(X, y), X, y, ax=ax).set(xlabel="x")
    return figure


def main() -> None:
    for name, draw in {"families": families_figure, "band": band_figure}.items():
        draw().savefig(Path(__file__).parents[1] / "docs" / "figures" / f"{name}.png", dpi=80)


if __name__ == "__main__":
    main()
