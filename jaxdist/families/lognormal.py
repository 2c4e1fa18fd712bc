"""The LogNormal family."""

import math

import jax.numpy as jnp
from jax import Array

from jaxdist.arrays import Values, special, xp
from jaxdist.families.base import Family, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information
from jaxdist.families.normal import Normal
from jaxdist.families.support import POSITIVE

_OF_LOG = Normal()


def _log(y: Values) -> Values:
    """ln y, and a finite value far below any other where y ≤ 0."""
    return xp(y).log(xp(y).maximum(y, xp(y).finfo(y.dtype).tiny))


class LogNormal(Family):
    """ln y is Normal with mean `mu` and standard deviation `sigma`. Margins: μ, ln σ."""

    name = "lognormal"
    params = Normal.params
    support = POSITIVE

    def nll(self, margins: Margins, y: Array) -> Array:
        return _OF_LOG.nll(margins, jnp.log(y)) + jnp.log(y)

    def log_tails(self, margins: Margins, y: Array) -> tuple[Array, Array]:
        return _OF_LOG.log_tails(margins, jnp.log(y))

    def information(self, margins: Margins) -> Information:
        # Transforming the label leaves the information as it is.
        return _OF_LOG.information(margins)

    def crps_information(self, margins: Margins) -> Information:
        # It grows as exp(σ² / 4), faster than a table can follow.
        mu, log_sigma = margins
        sigma = jnp.exp(log_sigma)
        size, second_moment = mu + sigma**2 / 4 - math.log(math.pi) / 2, (2 + sigma**2) / 4
        cross = sigma / 2 / jnp.sqrt(second_moment)
        log_diagonal = [size - log_sigma, size + log_sigma + jnp.log(second_moment)]
        return Information(log_diagonal, jnp.array([[1, cross], [cross, 1]]))

    @traceable
    def cdf(self, params: Values, y: Values) -> Values:
        return _OF_LOG.cdf(params, _log(y))

    @traceable
    def sf(self, params: Values, y: Values) -> Values:
        return _OF_LOG.sf(params, _log(y))

    @traceable
    def quantile(self, params: Values, level: Values) -> Values:
        return xp(params).exp(_OF_LOG.quantile(params, level))

    @traceable
    def crps(self, params: Values, y: Values) -> Values:
        mu, sigma = params
        z, log_mean = (_log(y) - mu) / sigma, mu + sigma**2 / 2
        below, spread = (xp(params).exp(log_mean + special(params).log_ndtr(x)) for x in (z - sigma, -sigma / 2**0.5))
        return y * (2 * special(params).ndtr(z) - 1) - 2 * below + 2 * spread

    @traceable
    def mean(self, params: Values) -> Values:
        mu, sigma = params
        return xp(params).exp(mu + sigma**2 / 2)

    @traceable
    def variance(self, params: Values) -> Values:
        return self.mean(params) ** 2 * xp(params).expm1(params[1] ** 2)
