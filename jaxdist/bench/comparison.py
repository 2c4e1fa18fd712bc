"""What a comparison found."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxdist.bench import figures
from jaxdist.bench.runs import SCORES, Run
from jaxdist.messages import unknown
from jaxdist.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _mean_and_error(values: np.ndarray) -> tuple[float, float]:
    with np.errstate(invalid="ignore"):
        return values.mean(), values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` returns. It prints as its summary.

    Attributes:
        runs: A row per data set, arm, seed and tuned candidate. `chosen` marks the best candidate on the
            validation rows, and `edge` says where that lies at an end of the grid. Other scores are on test rows.
        curves: Each run's validation NLL by round.
        metric: The score that chose.
        tuned: The names of the tuned settings.
    """

    runs: Table
    curves: list[list[float]]
    metric: str
    tuned: tuple[str, ...]

    @classmethod
    def of(cls, results: Mapping[Run, Mapping[str, Any]], metric: str) -> "Comparison":
        rows, tuned = [], tuple(dict.fromkeys(name for run in results for name in run.candidate))
        for _, group in itertools.groupby(results, lambda run: (run.dataset, run.arm, run.seed)):
            rivals = list(group)
            scores = np.array([results[run][f"valid_{metric}"] for run in rivals])
            best = rivals[np.argmin(np.where(np.isfinite(scores), scores, np.inf))]
            for run in rivals:
                result = {name: value for name, value in results[run].items() if name != "curve"}
                edges = run.arm.edges(run.candidate) + ["n_estimators high"] * result.pop("unfinished", False)
                rows.append(
                    {"dataset": run.dataset, "arm": run.arm.name, "seed": run.seed}
                    | {name: run.candidate.get(name, np.nan) for name in tuned}
                    | {"chosen": run is best, "edge": ", ".join(dict.fromkeys(edges)) * (run is best), **result}
                )
        return cls(Table.of_rows(rows), [result.get("curve", []) for result in results.values()], metric, tuned)

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(self.runs["dataset"]))

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(self.runs["arm"]))

    def _chosen(self) -> Iterator[tuple[str, str, Table]]:
        for dataset, arm in itertools.product(self.datasets, self.arms):
            yield dataset, arm, self.runs.where(dataset=dataset, arm=arm, chosen=True)

    def differences(self, reference: str | None = None, metric: str | None = None) -> Table:
        """Each arm's test score less that of the `reference` on the same split: the mean, and its standard error.

        `wins` counts the splits on which the arm's score is the lower.
        """
        reference, metric, rows = reference or self.arms[0], metric or self.metric, []
        if reference not in self.arms:
            raise ValueError(unknown("arm", reference, self.arms))
        if metric not in (known := [*SCORES, "rounds", "seconds"]):
            raise ValueError(unknown("metric", metric, known))
        for dataset, arm, chosen in self._chosen():
            with np.errstate(invalid="ignore"):
                paired = chosen[metric] - self.runs.where(dataset=dataset, arm=reference, chosen=True)[metric]
            difference, error = _mean_and_error(paired)
            counts = {"wins": int((paired < 0).sum()), "splits": len(paired)}
            rows.append({"dataset": dataset, "arm": arm, "difference": difference, "se": error, **counts})
        return Table.of_rows(rows)

    def summary(self, reference: str | None = None) -> Table:
        """A row per data set and arm: the chosen candidates' mean test scores, and what to beware of.

        `difference` and `se` are paired, against the `reference`. `diverged` counts among all the arm's runs.
        """
        rows, paired = [], self.differences(reference)
        for index, (dataset, arm, chosen) in enumerate(self._chosen()):
            every, edges = self.runs.where(dataset=dataset, arm=arm), Counter(", ".join(chosen["edge"]).split(", "))
            rows.append(
                {"dataset": dataset, "arm": arm, self.metric: chosen[self.metric].mean()}
                | {name: paired[name][index] for name in ("difference", "se")}
                | {name: chosen[name].mean() for name in ("nll", "crps", "coverage", "rounds", "seconds")}
                | {"compile_seconds": every["compile_seconds"].sum()}
                | {name: _commonest(chosen[name]) for name in self.tuned}
                | {"diverged": f"{every['diverged'].sum()}/{every.n_rows}"}
                | {"edge": ", ".join(f"{edge} {count}/{chosen.n_rows}" for edge, count in edges.most_common() if edge)}
            )
        return Table.of_rows(rows)

    def plot(self, reference: str | None = None, metric: str | None = None) -> "Figure":
        """The paired differences with ±2 standard errors, the tuning curves, and the learning curves."""
        return figures.overview(self, reference or self.arms[0], metric or self.metric)

    def plot_time(self, metric: str | None = None) -> "Figure":
        """Each arm's test score against the seconds that its chosen fit ran. A line joins its candidates."""
        return figures.against_time(self, metric or self.metric)

    def _heading(self) -> str:
        n_splits = len(set(self.runs["seed"]))
        return (
            f"Test scores over {n_splits} split{'s' * (n_splits > 1)}. The difference in {self.metric.upper()} is "
            f"paired against {self.arms[0]}; lower is better."
        )

    def _rounded(self) -> Table:
        table = self.summary()
        places = {"difference": 4, "se": 4, "nll": 4, "coverage": 3, "rounds": 0, "seconds": 2, "compile_seconds": 1}
        if self.metric == "crps":
            del places["difference"], places["se"]  # the CRPS has the unit of y
        return Table(table | {name: table[name].round(count) for name, count in places.items()})

    def __repr__(self) -> str:
        return f"{self._heading()}\n{self._rounded()}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._heading())}</p>{self._rounded()._repr_html_()}"


def _commonest(values: np.ndarray) -> Any:
    texts = [repr(value) for value in values]  # a setting may be a dict
    return values[texts.index(max(texts, key=texts.count))]
