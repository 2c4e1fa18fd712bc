"""Parameters: named blocks of margins, each with a link and a role."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from jaxdist.arrays import Values, special, xp
from jaxdist.messages import unknown

LOG_LINK_BOUND = 30.0

# Trees move the first three. A constant has only an intercept, and a fixed parameter not even that.
Role = Literal["location", "scale", "shape", "constant", "fixed"]


class Link(NamedTuple):
    """The map between a block of parameters [size, ...] and its margins, which are clamped to ±`bound`."""

    to_margin: Callable[[Values], Values]
    to_param: Callable[[Values], Values]
    bound: float


IDENTITY = Link(lambda x: x, lambda x: x, np.inf)
LOG = Link(lambda x: xp(x).log(x), lambda x: xp(x).exp(x), LOG_LINK_BOUND)
LOGIT = Link(lambda x: special(x).logit(x), lambda x: special(x).expit(x), LOG_LINK_BOUND)
SOFTMAX = LOG._replace(to_param=lambda x: special(x).softmax(x, axis=0))
SORTED = IDENTITY._replace(to_param=lambda x: xp(x).sort(x, axis=0))
ONE_TO_TWO = Link(lambda x: special(x).logit(x - 1), lambda x: 1 + special(x).expit(x), LOG_LINK_BOUND)

KINDS: dict[str, tuple[Link, Role]] = {
    "location": (IDENTITY, "location"),
    "mean": (LOG, "location"),
    "proportion": (LOGIT, "location"),
    "shares": (SOFTMAX, "location"),
    "scale": (LOG, "scale"),
    "shape": (LOG, "shape"),
    "real": (IDENTITY, "shape"),
    "probability": (LOGIT, "shape"),
    "masses": (SOFTMAX, "shape"),
    "power": (ONE_TO_TWO, "shape"),
    "distances": (SORTED, "scale"),
    "baseline": (LOG, "constant"),
    "knots": (LOG, "fixed"),
    "trials": (IDENTITY, "fixed"),
}


@dataclass(frozen=True)
class Param:
    """A parameter of `size` margins. A fit keeps it between `least` and `most`, for standardised y, or at `value`."""

    name: str
    kind: str
    size: int = 1
    most: float | None = None
    least: float | None = None
    value: tuple[float, ...] | None = None  # in the units of y

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(unknown("kind of parameter", self.kind, KINDS))

    @property
    def link(self) -> Link:
        return KINDS[self.kind][0]

    @property
    def role(self) -> Role:
        return KINDS[self.kind][1] if self.value is None else "fixed"

    @property
    def is_boosted(self) -> bool:
        return self.role not in ("constant", "fixed")

    @property
    def span(self) -> tuple[float, float]:
        """The margins of `least` and `most`, or else the link's bounds."""
        ends = ((self.least, -self.link.bound), (self.most, self.link.bound))
        low, high = (bound if end is None else float(self.link.to_margin(np.array(end))) for end, bound in ends)
        return low, high

    @property
    def bounds(self) -> tuple[float, float]:
        """The range to which the standardised margin is clamped."""
        return self.span if self.value is None else (-np.inf, np.inf)

    def to_margins(self, value: Values, what: str) -> np.ndarray:
        """A user's value for it as margins [size]."""
        try:
            with np.errstate(all="ignore"):
                margins = self.link.to_margin(np.broadcast_to(np.asarray(value, np.float64), self.size))
        except (TypeError, ValueError):
            margins = np.array(np.nan)
        if not np.isfinite(margins).all():
            count = f" or {self.size} of them" * (self.size > 1)
            raise ValueError(f"{what} gives {self.name} = {value!r}, which is not a valid {self.kind}{count}.")
        return margins
