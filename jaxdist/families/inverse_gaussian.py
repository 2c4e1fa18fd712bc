"""The inverse Gaussian family."""

import jax.numpy as jnp
from jax import Array

from jaxdist.arrays import Values, special, xp
from jaxdist.families.base import ByCdf, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.params import Param
from jaxdist.families.special import HALF_LOG_2PI, exp_excess, log_ndtr
from jaxdist.families.support import POSITIVE


class InverseGaussian(ByCdf):
    """Mean `mean` and variance mean² / `shape`, so the usual λ is mean · shape. Margins: ln m, ln a."""

    name = "inverse_gaussian"
    params = (Param("mean", "mean"), Param("shape", "shape"))
    support = POSITIVE

    def nll(self, margins: Margins, y: Array) -> Array:
        log_mean, log_shape = margins
        residual = jnp.log(y) - log_mean
        deviance = jnp.exp(log_shape) * (exp_excess(residual) + exp_excess(-residual)) / 2
        return deviance + (residual - log_shape) / 2 + jnp.log(y) + HALF_LOG_2PI

    def _terms(self, params: Values, y: Values) -> tuple[Values, Values]:
        mean, shape = params
        root = (shape * mean / y) ** 0.5
        return root * (y / mean - 1), xp(params).exp(2 * shape + log_ndtr(-root * (y / mean + 1)))

    @traceable
    def cdf(self, params: Values, y: Values) -> Values:
        z, reflected = self._terms(params, y)
        return special(params).ndtr(z) + reflected

    @traceable
    def sf(self, params: Values, y: Values) -> Values:
        z, reflected = self._terms(params, y)
        return xp(params).maximum(special(params).ndtr(-z) - reflected, 0)

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        return params[0] ** 2 / params[1]
