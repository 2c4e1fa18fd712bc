"""Fitting one constant to each margin."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist.boost.objective import Labels, Objective, mean_derivatives
from jaxdist.boost.problem import ROWS_SPECS, Rows
from jaxdist.cache import bounded_jit
from jaxdist.parallel.layout import SHARED, Layout
from jaxdist.trees.sums import weighted_mean

_MOST_STEPS = 200


class _Scoring(NamedTuple):
    intercept: Array
    direction: Array
    pace: Array
    step: Array
    unsettled: Array
    n_steps: Array
    loss: Array  # before the last step


@bounded_jit(static_argnums=(0, 1))
def fit_intercept(objective: Objective, layout: Layout, rows: Rows, given: Array) -> Array:
    """The weighted maximum-likelihood margins [K] beside the offsets. Those in `given` that are not NaN stay."""

    def fit(rows: Rows, given: Array) -> Array:
        fixed = np.array([param.role == "fixed" for param in objective.family.margin_params])
        held = lax.stop_gradient((jnp.where(fixed & jnp.isnan(given), rows.starts[0], given), rows.starts))
        return _optimum(objective, rows.y, rows.weight, rows.offset, *held)

    return layout.map(fit, (ROWS_SPECS, SHARED), SHARED)(rows, given)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(objective: Objective, y: Labels, weight: Array, offset: Array, given: Array, starts: Array) -> Array:
    descend = partial(_descend, objective, y, weight, offset, given)
    if len(starts) == 1:
        return descend(starts[0])
    found = lax.map(descend, starts)
    losses = lax.map(lambda each: weighted_mean(objective.loss(offset + each[:, None], y), weight), found)
    return found[jnp.argmin(jnp.nan_to_num(losses, nan=jnp.inf))]


@_optimum.defjvp
def _optimum_jvp(objective: Objective, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The optimum moves so that the mean gradient stays 0."""
    (y, weight, offset, given, _), best = primals, _optimum(objective, *primals)

    def mean_gradient(intercept: Array, y: Labels, weight: Array, offset: Array) -> Array:
        return mean_derivatives(objective, offset + intercept[:, None], y, weight)[0]

    grad, change = jax.jvp(partial(mean_gradient, best), primals[:3], tangents[:3])
    hessian = jax.jacfwd(mean_gradient)(best, y, weight, offset)
    information = mean_derivatives(objective, offset + best[:, None], y, weight)[1]
    # At a kink, such as the Laplace median, the Hessian misses the curvature that the information knows of.
    hessian += jnp.diag(jnp.where(jnp.diag(hessian) > 0, 0, information))
    free = jnp.isnan(given) & (jnp.abs(grad) < 0.1 * information)  # otherwise it rests on a bound
    hessian = jnp.where(free[:, None] & free[None], hessian, jnp.eye(len(best), dtype=best.dtype))
    inverse = jnp.linalg.pinv(hessian, rtol=1e-5) if objective.family.wide else jnp.linalg.inv(hessian)
    return best, -jnp.dot(inverse, jnp.where(free, change, 0), precision="highest")


def _descend(objective: Objective, y: Labels, weight: Array, offset: Array, given: Array, first: Array) -> Array:
    """Fisher scoring from the margins `first`, with a pace per margin that follows the secant rule.

    It goes by gradients, so it reaches the precision of float32, and it closes in on a kink.
    """
    free, typical_offset = jnp.isnan(given), weighted_mean(offset, weight)
    low, high = (bound.astype(given.dtype) - typical_offset for bound in objective.family.bounds)
    precision = 4 * jnp.finfo(given.dtype).eps

    def guard(intercept: Array) -> Array:
        """The loss, for margins so many that their paces could run away together."""
        if not objective.family.wide:
            return jnp.zeros_like(intercept[0])
        return weighted_mean(objective.loss(offset + intercept[:, None], y), weight)

    def improve(last: _Scoring) -> _Scoring:
        grad, information = mean_derivatives(objective, offset + last.intercept[:, None], y, weight)
        direction = jnp.where(free, -grad / information, 0)
        left = jnp.where(last.direction != 0, direction / last.direction, 0)
        pace = last.pace * jnp.clip(1 / jnp.maximum(1 - left, 0), 0.3, 1.5)
        target = jnp.clip(last.intercept + pace * jnp.clip(direction, -1, 1), low, high)
        step = jnp.where(free, target - last.intercept, 0)
        unsettled = jnp.abs(step) > precision * (jnp.abs(last.intercept) + lax.rsqrt(jnp.maximum(information, 1)))
        loss = guard(last.intercept)
        onward = _Scoring(last.intercept + step, direction, pace, step, unsettled.any(), last.n_steps + 1, loss)
        # A step that overflowed the likelihood, or raised the guard, is halved.
        half, sound = last.step / 2, jnp.isfinite(direction).all() & (loss <= last.loss + precision * jnp.abs(loss))
        back = last._replace(intercept=last.intercept - half, pace=last.pace / 2, step=half, n_steps=onward.n_steps)
        return jax.tree.map(partial(jnp.where, sound), onward, back)

    zeros, point = jnp.zeros_like(given), jnp.where(free, first - typical_offset, given)
    start = _Scoring(point, zeros, zeros + 1, zeros, jnp.array(True), jnp.array(0), zeros[0] + jnp.inf)
    end = lax.while_loop(lambda s: s.unsettled & (s.n_steps < _MOST_STEPS), improve, start)
    return end.intercept - end.step * objective.family.wide  # no guard has seen the last step
