"""How a family's margins follow when its labels are shifted or rescaled."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdist.families.params import Param
from jaxdist.families.support import REAL, Support


class Units(NamedTuple):
    """Under y → centre + spread · y, `linear` margins take the same map and `logged` ones gain ln spread.

    A rate is logged with the power −1.

    No linear margin means that the family cannot be shifted; no logged one, that it cannot be rescaled.
    """

    linear: tuple[bool, ...]
    logged: tuple[int, ...]

    @classmethod
    def implied(cls, margins: tuple[Param, ...], support: Support) -> "Units":
        """What the kinds of the parameters promise."""
        kinds = [param.kind for param in margins]
        if support is REAL:
            linear, logged = ["location"], ["scale", "mean"]
        elif support.discrete or support.upper < np.inf:
            linear, logged = [], []
        else:
            # On positive labels, a location and its scale describe ln y.
            linear, logged = [], ["location"] if "location" in kinds else ["scale", "mean"]
        return cls(tuple(kind in linear for kind in kinds), tuple(kind in logged for kind in kinds))

    def extended(self, linear: bool = False) -> "Units":
        return Units((*self.linear, linear), (*self.logged, 0))

    def margin_map(self, centre: float, spread: float) -> tuple[np.ndarray, np.ndarray]:
        """(shift, factor) per margin: in the new units a margin is shift + factor · margin."""
        shift = np.where(self.linear, centre, np.multiply(self.logged, np.log(spread)))
        return shift, np.where(self.linear, spread, 1.0)

    @property
    def anchors(self) -> list[int]:
        """The margins that a change of units can bring to 0."""
        return [mask.index(True) for mask in (self.linear, self.logged) if any(mask)]

    def reduce(self, margins: Any) -> tuple[list[Array], Array, Array]:
        """One row's margins in the units where the anchors are 0, and those units' centre and ln spread."""
        zero = jnp.zeros_like(margins[0])
        centre, log_spread = (margins[mask.index(True)] if any(mask) else zero for mask in (self.linear, self.logged))
        return self.convert(margins, centre, log_spread), centre, log_spread

    def convert(self, margins: Any, centre: Array, log_spread: Array) -> list[Array]:
        """One row's margins for the label (y − centre) / spread."""
        return [
            (margin - centre) * jnp.exp(-log_spread) if linear else margin - log_spread if logged else margin
            for margin, linear, logged in zip(margins, self.linear, self.logged, strict=True)
        ]
