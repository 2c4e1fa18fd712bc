"""The Tweedie family."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist import host
from jaxdist.arrays import Values
from jaxdist.families import splines
from jaxdist.families.base import Family, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.params import Param
from jaxdist.families.special import HALF_LOG_2PI, exp_excess, sigmoid, softplus, stirling_error
from jaxdist.families.support import WITH_ATOM
from jaxdist.host import Floats

_TERMS = 40
_SPANS, _POINTS = [(-12.0, 12.0), (-2.7, 2.7)], (801, 73)


class Tweedie(Family):
    """A Poisson number of Gamma amounts, so 0 has a probability of its own. Margins: ln m, ln d, logit(p − 1).

    The variance is `dispersion` · `mean`². The usual φ, of φ · mean^`power`, has the units of y and is d · m^(2 − p).
    """

    name = "tweedie"
    params = (
        Param("mean", "mean"),
        Param("dispersion", "shape", least=1e-4, most=1e4),
        Param("power", "power", least=1.1, most=1.9),
    )
    support = WITH_ATOM["positive"]

    def nll(self, margins: Margins, y: Array) -> Array:
        log_mean, log_dispersion, logit = margins
        log_y, of_count, of_size = jnp.log(jnp.where(y > 0, y, 1)), sigmoid(-logit), sigmoid(logit)  # 2 − p, p − 1
        log_rate, residual = softplus(logit) - log_dispersion, log_y - log_mean
        log_count = log_rate + of_count * residual  # the rate at which y would be the mean
        deviance = exp_excess(-of_count * residual) + jnp.exp(-logit) * exp_excess(of_size * residual)
        return jnp.where(
            y > 0, jnp.exp(log_count) * deviance + _saturated(log_count, -logit) + log_y, jnp.exp(log_rate)
        )

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        return params[1] * params[0] ** 2


def _series(log_rate: Array, log_shape: Array) -> Array:
    """The NLL of ln y where y is the mean, summed over the number of amounts. A wide sum skips terms evenly."""
    rate, inverse_variance = lax.stop_gradient(jnp.exp(log_rate)), 1 + jnp.exp(log_shape)
    stride = jnp.ceil(jnp.sqrt(rate / lax.stop_gradient(inverse_variance)) / 2.8)
    first = jnp.maximum(jnp.round(rate) - (_TERMS // 2 - 1) * stride, 1)
    counts = first + stride * jnp.arange(_TERMS, dtype=rate.dtype)
    log_counts = jnp.log(counts)
    terms = counts * inverse_variance * exp_excess(log_rate - log_counts)
    terms += stirling_error(log_counts) + stirling_error(log_counts + log_shape)
    return 2 * HALF_LOG_2PI - log_shape / 2 - jnp.log(stride) - jax.nn.logsumexp(-terms)


@cache
def _table() -> Floats:
    grids = np.meshgrid(*(np.linspace(*span, size) for span, size in zip(_SPANS, _POINTS, strict=True)), indexing="ij")
    with host.float64():
        return splines.fit(np.asarray(jax.jit(jax.vmap(jax.vmap(_series)))(*grids)), 2)


def _saturated(log_rate: Array, log_shape: Array) -> Array:
    """`_series`. In float32 a table is as exact and ten times as fast; beyond it the function is straight."""
    if log_rate.dtype == jnp.float64:
        return _series(log_rate, log_shape)
    beyond = log_rate - jnp.clip(log_rate, *_SPANS[0])
    straight = -beyond * jnp.where(beyond < 0, 1 + jnp.exp(log_shape), 0.5)
    return splines.read(_table(), [log_rate, log_shape], _SPANS, log_rate.dtype) + straight
