"""The Normal family."""

import math

import jax.numpy as jnp
from jax import Array

from jaxdist.arrays import Values, special, xp
from jaxdist.families.base import Family, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.params import Param
from jaxdist.families.quadrature import Rule
from jaxdist.families.special import HALF_LOG_2PI, log_ndtr
from jaxdist.families.support import REAL


class Normal(Family):
    """Mean `mu` and standard deviation `sigma`. Margins: μ, ln σ."""

    name = "normal"
    params = (Param("mu", "location"), Param("sigma", "scale"))
    support = REAL

    def nll(self, margins: Margins, y: Array) -> Array:
        mu, log_sigma = margins
        z = (y - mu) * jnp.exp(-log_sigma)  # the derivatives of a division would overflow float32
        return log_sigma + HALF_LOG_2PI + z * z / 2

    def log_tails(self, margins: Margins, y: Array) -> tuple[Array, Array]:
        z = (y - margins[0]) * jnp.exp(-margins[1])
        return log_ndtr(z), log_ndtr(-z)

    def rule(self, margins: Array) -> Rule:
        # Three Gauss-Hermite nodes are exact here, and compile faster than the general rule.
        return Rule(jnp.array([-(3**0.5), 0, 3**0.5]), jnp.array([1 / 6, 2 / 3, 1 / 6]))

    @traceable
    def cdf(self, params: Values, y: Values) -> Values:
        mu, sigma = params
        return special(params).ndtr((y - mu) / sigma)

    @traceable
    def sf(self, params: Values, y: Values) -> Values:
        mu, sigma = params
        return special(params).ndtr((mu - y) / sigma)

    @traceable
    def quantile(self, params: Values, level: Values) -> Values:
        mu, sigma = params
        return mu + sigma * special(params).ndtri(level)

    @traceable
    def crps(self, params: Values, y: Values) -> Values:
        mu, sigma = params
        z = (y - mu) / sigma
        density = xp(params).exp(-z * z / 2 - HALF_LOG_2PI)
        return sigma * (z * (2 * special(params).ndtr(z) - 1) + 2 * density - math.pi**-0.5)

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        return params[1] ** 2
