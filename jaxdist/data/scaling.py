"""Standardising labels, so that a fit does not depend on their units and float32 is enough."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxdist.arrays import Values, along_first, xp
from jaxdist.data import labels
from jaxdist.data.dataset import Dataset
from jaxdist.data.matrices import sample_rows
from jaxdist.families import Family
from jaxdist.host import Floats
from jaxdist.parallel.cluster import Cluster


def _location_offset(family: Family, offset: Floats) -> Floats:
    """The part of the offset that can be taken off the label instead, before it is narrowed to float32."""
    linear = family.units.linear
    return offset[:, linear.index(True)] if family.shifts and not family.n_targets else np.zeros(len(offset))


def _frozen(values: Any) -> Any:
    return tuple(np.asarray(values, float).tolist()) if np.ndim(values) else float(values)


@dataclass(frozen=True)
class Scaling:
    """y = centre + spread · standard y, as far as the family allows. Python floats keep float64 under `jit`."""

    family: Family
    centre: Any  # a float, or a tuple of one for each of several targets
    spread: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "centre", _frozen(self.centre))
        object.__setattr__(self, "spread", _frozen(self.spread))

    @classmethod
    def of(cls, data: Dataset, family: Family, cluster: Cluster) -> "Scaling":
        used = data.weight > 0
        if labels.is_censored(data.y, family) and not cluster.sum(np.isfinite(data.y[used]).sum(axis=0)).all():
            raise ValueError("Every label is censored on the same side, so nothing says where they lie.")
        y = (labels.points(data.y, family).T - _location_offset(family, data.offset)).T
        # Beside one huge label, the mean would leave float32 no digits for the others.
        median = np.median(cluster.concatenate(y[sample_rows(data.weight, cluster)]), axis=0)
        y, weight, centre = y[used], data.weight[used], median if family.shifts else 0.0
        ends = cluster.concatenate(np.array([y.min(axis=0), y.max(axis=0)]))
        if not family.support.discrete and family.n_boosted > 1 and not (varies := np.ptp(ends, axis=0) > 0).all():
            what = f"Column {varies.argmin()} of y" if y.ndim > 1 else "y less its offset" if data.offset.any() else "y"
            value, n_rows = np.ravel(y[0])[varies.argmin()], cluster.sum(len(y))
            raise ValueError(
                f"{what} is constant ({value:.10g} in {n_rows} row{'s' * (n_rows > 1)}), "
                f"so family {family.name!r} has no spread to fit."
            )
        if not family.rescales:
            return cls(family, centre, 1.0)

        def average(values: Floats) -> Floats:
            return cluster.sum((weight * values.T).sum(axis=-1)) / cluster.sum(weight.sum())

        size = np.maximum(np.abs(ends - centre).max(axis=0), np.finfo(float).tiny)
        unit = (y - centre) / size
        mean = average(unit)
        spread = size * (np.sqrt(average((unit - mean) ** 2)) if family.support.lower < 0 else mean)
        return cls(family, centre, np.where(spread > 0, spread, 1.0))

    @cached_property
    def _map(self) -> tuple[Floats, Floats]:
        return self.family.margin_map(self.centre, self.spread)

    @property
    def factor(self) -> Floats:
        """A standardised margin's unit in the units of y, [K]."""
        return self._map[1]

    @property
    def log_spread(self) -> float:
        return float(np.log(self.spread).sum())

    def standardise(self, data: Dataset) -> tuple[Floats, Floats]:
        """Standardised labels, and offsets [n_rows, K]."""
        if not data.offset.any():
            return (data.y - self.centre) / self.spread, data.offset
        moved = _location_offset(self.family, data.offset)
        offset = data.offset - np.outer(moved, self.family.units.linear)
        return ((data.y.T - moved).T - self.centre) / self.spread, offset / self.factor

    def standardise_margins(self, margins: Floats) -> Floats:
        shift, factor = self._map
        return (margins - shift) / factor

    def in_units_of_y(self, margins: Values) -> Values:
        """The inverse of `standardise_margins`, for margins [K, ...]."""
        shift, factor = (along_first(each, margins) for each in self._map)
        return shift + factor * margins

    def restore(self, margins: Values, offset: Values) -> Values:
        """Standardised margins [n_rows, K] in the units of y, with the offset added and the clamp applied."""
        # NumPy is several times as fast with the rows on the last axis.
        moved, (low, high) = margins.T + offset.T / self.factor[:, None], self.family.bounds[..., None]
        return self.in_units_of_y(xp(moved).clip(moved, low, high)).T
