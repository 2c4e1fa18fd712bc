"""The Gamma family."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import beta, gammainc, gammaincc, gammaincinv

from jaxdist.arrays import Values
from jaxdist.families.base import Family, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.params import Param
from jaxdist.families.special import HALF_LOG_2PI, exp_excess, stirling_error
from jaxdist.families.support import POSITIVE
from jaxdist.host import Floats


def gamma_nll(log_mean: Array, log_shape: Array, log_y: Array) -> Array:
    deviance = jnp.exp(log_shape) * exp_excess(log_y - log_mean)
    return deviance + log_y - log_shape / 2 + HALF_LOG_2PI + stirling_error(log_shape)


class Gamma(Family):
    """Mean `mean` and variance mean² / `shape`. Margins: ln m, ln a."""

    name = "gamma"
    params = (Param("mean", "mean"), Param("shape", "shape"))
    support = POSITIVE

    def nll(self, margins: Margins, y: Array) -> Array:
        log_mean, log_shape = margins
        return gamma_nll(log_mean, log_shape, jnp.log(y))

    def cdf(self, params: Floats, y: Floats) -> Floats:
        mean, shape = params
        return gammainc(shape, shape * np.maximum(y, 0) / mean)

    def sf(self, params: Floats, y: Floats) -> Floats:
        mean, shape = params
        return gammaincc(shape, shape * np.maximum(y, 0) / mean)

    def quantile(self, params: Floats, level: Floats) -> Floats:
        mean, shape = params
        return gammaincinv(shape, level) * mean / shape

    def crps(self, params: Floats, y: Floats) -> Floats:
        mean, shape = params
        share_of_mean_below = gammainc(shape + 1, shape * np.maximum(y, 0) / mean)
        error = y * (2 * self.cdf(params, y) - 1) - mean * (2 * share_of_mean_below - 1)
        return error - mean / (shape * beta(0.5, shape))

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        mean, shape = params
        return mean**2 / shape
