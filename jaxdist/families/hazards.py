"""The piecewise-exponential family."""

from numbers import Integral

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from jaxdist.arrays import Values, along_first, xp
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information
from jaxdist.families.params import Param
from jaxdist.families.support import NONNEGATIVE
from jaxdist.families.transformed import EXPONENTIAL, Transformed
from jaxdist.families.units import Units
from jaxdist.host import Floats

MAX_PIECES = 200
_CLEAR_START = 10  # events at the earliest time, which show that none can come before it


def _product(matrix: Floats, values: Values) -> Values:
    if isinstance(values, Array):
        return jnp.tensordot(matrix.astype(values.dtype), values, 1, precision="highest")
    return np.tensordot(matrix, values, 1)


class PiecewiseExponential(Transformed):
    """A hazard that is constant between `knots`, which part the observed events into `n_pieces` equal groups.

    In piece j it is `hazard` · `baseline`[j] · exp(Σ `trend`[d] · P_d(j)). The baseline is the same for all rows, and
    the P_d are Legendre's polynomials of the piece's rank, from degree 1 to `degree`. Without a trend, hazards are
    proportional. A few smooth terms share what few events say, as a tree for each piece could not.
    """

    name = "piecewise_exponential"
    support = NONNEGATIVE
    standard = EXPONENTIAL
    regular = False
    columnar = True

    def __init__(self, n_pieces: int = 20, degree: int = 2) -> None:
        if (
            not all(isinstance(each, Integral) for each in (n_pieces, degree))
            or not 1 <= degree < n_pieces <= MAX_PIECES
        ):
            raise ValueError(
                f"It needs whole numbers 1 ≤ degree < n_pieces ≤ {MAX_PIECES}, not {degree} and {n_pieces}."
            )
        self.options = {"n_pieces": int(n_pieces), "degree": int(degree)}
        self.params = (
            Param("hazard", "mean"),
            Param("trend", "real", degree),
            Param("baseline", "baseline", n_pieces, least=1e-4),
            Param("knots", "knots", n_pieces - 1),
        )
        basis = legendre.legvander(np.linspace(-1, 1, n_pieces), degree)
        self._design = np.hstack([basis, np.eye(n_pieces), np.zeros((n_pieces, n_pieces - 1))])
        powers = tuple({"hazard": -1, "knots": 1}.get(param.name, 0) for param in self.margin_params)
        self.units = Units((False,) * len(powers), powers)

    def _pieces(self, margins: Values) -> tuple[Values, Values, Values]:
        """Each piece's log hazard, start and end. Products pick them out, since XLA cannot vectorise over joins."""
        margins, n_pieces = xp(margins[0]).asarray(margins), len(self._design)
        knots = xp(margins).exp(margins[1 - n_pieces :])
        start, end = (_product(np.eye(n_pieces, n_pieces - 1, shift), knots) for shift in (-1, 0))
        return _product(self._design, margins), start, end + along_first(1e30 * np.eye(n_pieces)[-1], end)

    def to_standard(self, margins: Values, y: Values) -> tuple[Values, Values]:
        (log_hazard, start, end), library = self._pieces(margins), xp(margins[0])
        y = library.asarray(y)[None]
        cumulative = (library.exp(log_hazard) * (library.clip(y, start, end) - start)).sum(axis=0)
        return cumulative, library.where((y >= start) & (y < end), log_hazard, 0).sum(axis=0)

    def _reached(self, margins: Values) -> tuple[Values, Values]:
        """The cumulative hazard at the start of each piece, and what the piece adds to it."""
        log_hazard, start, end = self._pieces(margins)
        added = xp(end).minimum(xp(end).exp(log_hazard) * (end - start), 1e30)
        return _product(np.tri(len(added), k=-1), added), added

    def from_standard(self, margins: Values, z: Values) -> Values:
        (log_hazard, start, end), library = self._pieces(margins), xp(margins[0])
        return library.clip((z[None] - self._reached(margins)[0]) * library.exp(-log_hazard), 0, end - start).sum(
            axis=0
        )

    def _masses(self, margins: Margins) -> Array:
        before, added = self._reached(margins)
        return jnp.exp(-before) * -jnp.expm1(-added)

    def metric_diagonal(self, margins: Margins) -> Array:
        """A piece's log hazard has as much information as the piece has probability."""
        return _product(self._design.T**2, self._masses(margins))

    def information(self, margins: Margins) -> Information:
        mass = self._masses(self.point(margins))
        return Information.of(_product(self._design.T, mass[:, None] * self._design.astype(mass.dtype)))

    def starts(self, y: Floats, weight: Floats) -> Floats:
        times, which = np.unique(y, return_inverse=True)
        share, n_pieces = np.cumsum(np.bincount(which, weight)) / weight.sum(), self.options["n_pieces"]
        # A knot lies midway between two times, so that no piece can close in on a tied one.
        after = np.searchsorted(share, np.arange(1, n_pieces) / n_pieces).clip(0, max(len(times) - 2, 0))
        knots = np.maximum((times[after] + times[np.minimum(after + 1, len(times) - 1)]) / 2, 1e-12)
        if len(times) > 1 and np.sum(which == 0) >= _CLEAR_START and 3 * times[0] > times[1]:
            knots = np.sort(np.append(knots[1:], 1.5 * times[0] - times[1] / 2))
        return np.concatenate([np.zeros(self.n_margins - len(knots)), np.log(knots)])[None]

    def landmarks(self, params: Values) -> Values:
        return xp(params).concatenate([super().landmarks(params), self.blocks(params)[-1]])
