"""Labels that are known only to lie in an interval."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxdist.data.tables import numbers
from jaxdist.families.support import Support
from jaxdist.host import Floats


@dataclass(frozen=True, eq=False)
class Censored:
    """Each label lies from `lower` to `upper`, ends included. Equal ends mark an exact label, and ±inf an open end.

    >>> Censored.right(time=[5, 8], event=[1, 0])
    Censored(2 rows: 1 exact, 0 left, 1 right, 0 interval)
    """

    lower: Floats
    upper: Floats

    def __post_init__(self) -> None:
        lower, upper = _columns(lower=self.lower, upper=self.upper)
        if not (valid := (lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
            row = int(np.argmin(valid))
            raise ValueError(
                f"Censored needs lower ≤ upper, but row {row} has {lower[row]:g} and {upper[row]:g}. "
                "Write an open end as -np.inf or np.inf."
            )
        object.__setattr__(self, "lower", lower)
        object.__setattr__(self, "upper", upper)

    @classmethod
    def right(cls, time: Any, event: Any) -> "Censored":
        """The label is `time` where `event` is true, and otherwise at least that."""
        time, seen = _with_flags(time, "event", event)
        return cls(time, np.where(seen, time, np.inf))

    @classmethod
    def left(cls, value: Any, detected: Any) -> "Censored":
        """The label is `value` where `detected` is true, and otherwise at most that."""
        value, seen = _with_flags(value, "detected", detected)
        return cls(np.where(seen, value, -np.inf), value)

    @property
    def exact(self) -> np.ndarray:
        return self.lower == self.upper

    def __len__(self) -> int:
        return len(self.lower)

    @property
    def shape(self) -> tuple[int]:
        """With this, scikit-learn indexes it as an array."""
        return (len(self),)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("censored labels are intervals, with a lower and an upper end")

    def __getitem__(self, rows: Any) -> "Censored":
        return Censored(self.lower[rows], self.upper[rows])

    def __repr__(self) -> str:
        right, left = self.upper == np.inf, (self.lower == -np.inf) & (self.upper < np.inf)
        counts = self.exact.sum(), left.sum(), right.sum(), (~(self.exact | left | right)).sum()
        return "Censored({} rows: {} exact, {} left, {} right, {} interval)".format(len(self), *counts)

    def within(self, support: Support) -> Floats:
        """The ends [n_rows, 2], with those that rule nothing out left open."""
        lower, upper, exact = self.lower, self.upper, self.exact
        if support.discrete:
            lower, upper = np.where(exact, lower, np.ceil(lower)), np.where(exact, upper, np.floor(upper))
        if support.discrete or support.atom:
            lower = np.where((upper == support.lower) & (lower < upper), upper, lower)
        lower = np.where((lower <= support.lower) & (lower < upper), -np.inf, lower)
        return np.column_stack([lower, np.where((upper >= support.upper) & (lower < upper), np.inf, upper)])


def _columns(**given: Any) -> list[Floats]:
    arrays = [numbers(values, name).astype(np.float64) for name, values in given.items()]
    shapes = {array.shape for array in arrays} - {()}
    if len(lengths := {shape[0] for shape in shapes}) > 1 or any(shape[1:] not in ((), (1,)) for shape in shapes):
        raise ValueError(f"{' and '.join(given)} must have one value per row, but have the shapes {sorted(shapes)}.")
    return [np.broadcast_to(array.ravel(), max(lengths, default=1)) for array in arrays]


def _with_flags(values: Any, name: str, flags: Any) -> tuple[Floats, np.ndarray]:
    values, flags = _columns(**{"the labels": values, name: flags})
    if not (valid := (flags == 0) | (flags == 1)).all():
        raise ValueError(f"{name} must be true or false, or 1 or 0, but row {valid.argmin()} is {flags[~valid][0]:g}.")
    return values, flags == 1
