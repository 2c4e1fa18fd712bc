"""Modes turn an objective into what base learners are fitted to."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxdist.arrays import each
from jaxdist.boost.objective import CURVATURE_FLOOR, Columns, Labels, Objective
from jaxdist.boost.problem import Mode, Problem
from jaxdist.trees.solve import decouple
from jaxdist.trees.sums import weighted_mean


class Statistics(NamedTuple):
    """One margin's. Stacked, they gain a leading axis of margins."""

    grad: Array  # [n_rows]
    curvature: Array  # [n_rows]
    coupling: Array | None  # [n_boosted, n_rows]; its row of the whole curvature, if leaves solve with that
    diagnostics: dict[str, Array]


def diagnostic_mean(problem: Problem, values: Array, weight: Array) -> Array:
    """A mean for the history. Where splits make do with a sample of the shuffled rows, so does this."""
    return weighted_mean(values[..., : problem.plan.split_rows], weight[: problem.plan.split_rows])


def statistics(problem: Problem, weight: Array, margins: Columns) -> Any:
    """The Statistics of `each` margin. A learner measures a margin as `unit` · margin, and the loss likewise."""
    objective, mode, settings, y = problem.plan.objective, problem.plan.mode, problem.settings, problem.train.y
    (grads, curvatures, floored), matrix = _diagonal(objective, mode, margins, y), None
    joint, ones = grads, jnp.ones_like(weight)
    if mode.full:
        # A parameter that is constant over x cannot take its part of a joint step.
        moves = settings.rule.depth > 0
        matrix = objective.hessian(margins, y) if mode.name == "hessian" else objective.metric(margins)
        matrix = jnp.where((moves[:, None] & moves[None])[..., None], matrix, 0)
        if mode.name == "natural":
            joint = decouple(jnp.asarray(grads), jnp.asarray(curvatures), matrix)

    def of_margin(grad: Array, joint: Array, curvature: Array, floored: Array, unit: Array, row: Any) -> Statistics:
        diagnostics = {
            "grad_norm": jnp.sqrt(diagnostic_mean(problem, grad**2, weight)),
            "floored": diagnostic_mean(problem, floored.astype(weight.dtype), weight),
        }
        if mode.name == "natural":
            return Statistics(joint / curvature * unit, ones, None, diagnostics)
        scale = settings.loss_unit / unit
        coupling = None if row is None else (row * (scale / settings.unit[:, None]))[: objective.family.n_boosted]
        curvature = ones if mode.name == "gradient" else curvature * (scale / unit)
        return Statistics(grad * scale, curvature, coupling, diagnostics)

    return each(of_margin, grads, joint, curvatures, floored, settings.unit, matrix)


def _diagonal(objective: Objective, mode: Mode, margins: Columns, y: Labels) -> tuple[Columns, Columns, Columns]:
    """Gradients, positive curvatures, and the rows in which a floor or the rule for negative entries made them so."""
    if mode.name == "fisher" and not mode.full:
        grads, metric = objective.scoring(margins, y)
        return grads, metric, each(jnp.less_equal, metric, objective.metric_floors)
    grads = objective.grad(margins, y)
    if mode.name == "gradient":
        return grads, each(jnp.ones_like, grads), each(jnp.zeros_like, grads)
    if mode.name != "hessian":
        metric = objective.metric_diag(margins)
        return grads, metric, each(jnp.less_equal, metric, objective.metric_floors)
    exact = objective.hessian_diag(margins, y)
    unusable = each(lambda column: column < CURVATURE_FLOOR, exact)
    if mode.negative_hessian == "fisher":
        return grads, each(jnp.where, unusable, objective.metric_diag(margins), exact), unusable
    mended = each(lambda h: jnp.maximum(abs(h) if mode.negative_hessian == "absolute" else h, CURVATURE_FLOOR), exact)
    return grads, mended, unusable
