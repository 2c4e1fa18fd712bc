"""An objective joins a family to a scoring rule.

Margins here are standardised. A few come as a list, of a column of rows each: XLA vectorises a formula over one
column, but not one that fills a stacked array. A wide family's come stacked, since unrolling them would take too long
to compile. `arrays.each` maps over either.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist.arrays import along_first, each, map_in_chunks
from jaxdist.families import Family, derivatives
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information
from jaxdist.trees.sums import weighted_mean

T = TypeVar("T")
Columns = Any  # [n_margins, n_rows], as a list or an array
Labels = Array  # [n_rows, ...]
Views = list[tuple[np.ndarray, Array]]  # which margins [n_margins, 1] are fitted at which point

CURVATURE_FLOOR = 1e-16
# A shape's information can fade faster than its gradient. This floor lets the step fade too.
SHAPE_INFORMATION_FLOOR = 1e-8
_INTEGRATED_ROWS = 256  # at a time, so that their nodes stay in cache


@dataclass(frozen=True)
class Objective:
    """The loss of each row, and its derivatives, at clamped margins. Fixed margins have none."""

    family: Family
    scoring_rule: str = "nll"

    @property
    def likelihood(self) -> "Objective":
        """What fits the intercept: the NLL, unless the family has a loss of its own."""
        return Objective(self.family, self.family.scoring_rule)

    @property
    def integrates(self) -> bool:
        """Whether each row's loss takes a quadrature, which is too dear to repeat for each margin."""
        return self.scoring_rule == "crps" and not self.family.has_closed_form("crps")

    @property
    def wide(self) -> bool:
        return self.family.wide or self.integrates

    def _row_loss(self, margins: Margins, y: Array) -> Array:
        fixed = np.array([param.role == "fixed" for param in self.family.margin_params])
        if isinstance(margins, list):
            margins = [lax.stop_gradient(m) if held else m for m, held in zip(margins, fixed, strict=True)]
        elif fixed.any():
            margins = jnp.asarray(margins)
            margins = jnp.where(along_first(fixed, margins) > 0, lax.stop_gradient(margins), margins)
        return self.family.loss(self.scoring_rule)(margins, y)

    def _metric(self, margins: Margins) -> Information:
        return (self.family.crps_information if self.scoring_rule == "crps" else self.family.metric)(margins)

    def _clamped(self, margins: Columns) -> Columns:
        """Differentiating at the clamped point, not through the clamp, lets a margin come back from it."""
        if self.wide:
            bounds = self.family.bounds
            return jnp.clip(margins, *bounds.astype(margins.dtype)[..., None]) if np.isfinite(bounds).any() else margins
        return [jnp.clip(column, *ends) for column, ends in zip(margins, self.family.bounds.T.tolist(), strict=True)]

    def _by_row(self, function: Callable[..., T], margins: Columns, *labels: Labels) -> T:
        rows = self._clamped(margins).T if self.wide else self._clamped(margins), *labels
        if labels and self.integrates:
            return map_in_chunks(lambda row: function(*row), rows, _INTEGRATED_ROWS)
        return jax.vmap(function)(*rows)

    def _columns(self, function: Callable[..., Any], margins: Columns, *labels: Labels) -> Any:
        """`function` gives one row's vectors [K], and this their Columns."""
        if self.wide:
            return jax.tree.map(jnp.transpose, self._by_row(function, margins, *labels))
        return self._by_row(lambda *row: jax.tree.map(list, function(*row)), margins, *labels)

    def loss(self, margins: Columns, y: Labels) -> Array:
        if self.family.columnar:
            return self._row_loss(self._clamped(margins), y)
        return self._by_row(self._row_loss, margins, y)

    def grad(self, margins: Columns, y: Labels) -> Columns:
        if self.family.columnar:
            return jax.grad(lambda point: self._row_loss(point, y).sum())(self._clamped(margins))
        return self._columns(partial(derivatives.gradient, self._row_loss), margins, y)

    def hessian_diag(self, margins: Columns, y: Labels) -> Columns:
        return self._columns(partial(derivatives.hessian_diagonal, self._row_loss), margins, y)

    def hessian(self, margins: Columns, y: Labels) -> Array:
        """[n_margins, n_margins, n_rows]"""
        return self._by_row(partial(derivatives.hessian, self._row_loss), margins, y).transpose(1, 2, 0)

    def metric_diag(self, margins: Columns) -> Columns:
        """The diagonal of the expected Hessian, which makes a gradient natural: for the NLL, Fisher's information."""
        return each(jnp.maximum, self._columns(lambda row: self._metric(row).diagonal(), margins), self.metric_floors)

    def metric(self, margins: Columns) -> Array:
        """[n_margins, n_margins, n_rows], with no floor."""
        return self._by_row(lambda row: self._metric(row).matrix(), margins).transpose(1, 2, 0)

    def scoring(self, margins: Columns, y: Labels) -> tuple[Columns, Columns]:
        """The gradient and curvature of Fisher scoring with a diagonal."""
        if self.scoring_rule == "crps":
            return self.grad(margins, y), self.metric_diag(margins)

        def pair(row: Margins, y: Array) -> tuple[Array, Array]:
            return self.family.scoring(row, y, derivatives.gradient(self._row_loss, row, y))

        if self.family.columnar:
            grad, diagonal = self.family.scoring(self._clamped(margins), y, self.grad(margins, y))
        else:
            grad, diagonal = self._columns(pair, margins, y)
        return grad, each(jnp.maximum, diagonal, self.metric_floors)

    @property
    def metric_floors(self) -> np.ndarray:
        floors = [SHAPE_INFORMATION_FLOOR if p.role == "shape" else CURVATURE_FLOOR for p in self.family.margin_params]
        return np.array(floors, np.float32)

    def in_units_of_y(self, loss: Array, log_spread: Array, log_jacobian: Array) -> Array:
        return loss + log_jacobian if self.scoring_rule == "nll" else loss * jnp.exp(log_spread)

    def in_nats(self, loss: float) -> float:
        """A mean loss on the scale of the NLL, where a distribution e times as wide scores 1 more."""
        with np.errstate(all="ignore"):
            return loss if self.scoring_rule == "nll" else float(np.log(loss))


def map_margins(objective: Objective, function: Callable[[Array], Any], views: Views, count: int) -> Any:
    """For the first `count` margins, stack each one's part of `function` at the point of its view."""
    if objective.wide:
        (_, first), *others = ((mask, function(point)) for mask, point in views if mask[:count].any())
        for mask, other in others:
            first = jax.tree.map(partial(jax.vmap(jnp.where), mask[:, 0]), other, first)
        return jax.tree.map(lambda array: array[:count], first)
    # A branch each keeps XLA from merging them into one loop that it cannot vectorise.
    traced_once, points = jax.jit(function, inline=True), [next(at for m, at in views if m[k]) for k in range(count)]
    branches = [lambda k=k: traced_once(points[k])[k] for k in range(count)]
    return lax.map(lambda k: lax.switch(k, branches), jnp.arange(count))


def mean_derivatives(objective: Objective, margins: Array, y: Labels, weight: Array) -> tuple[Array, Array]:
    """The mean gradient and metric, [n_margins] each: what Fisher scoring needs to move the intercepts."""

    def means(margins: Array) -> Any:
        return each(lambda *pair: tuple(weighted_mean(part, weight) for part in pair), *objective.scoring(margins, y))

    return map_margins(objective, means, [(np.ones((len(margins), 1), bool), margins)], len(margins))
