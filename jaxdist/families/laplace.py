"""The Laplace family."""

import math

import jax.numpy as jnp
from jax import Array

from jaxdist.arrays import Values, xp
from jaxdist.families.base import Family, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.params import Param
from jaxdist.families.special import log1mexp
from jaxdist.families.support import REAL


def _standard_cdf(z: Values) -> Values:
    tail = xp(z).exp(-abs(z)) / 2
    return xp(z).where(z < 0, tail, 1 - tail)


class Laplace(Family):
    """Median `mu` and mean absolute deviation `scale`. Margins: μ, ln b."""

    name = "laplace"
    params = (Param("mu", "location"), Param("scale", "scale"))
    support = REAL

    def nll(self, margins: Margins, y: Array) -> Array:
        mu, log_scale = margins
        z = (y - mu) * jnp.exp(-log_scale)
        return log_scale + math.log(2) + z * jnp.sign(z)  # unlike abs, this has slope 0 at 0

    def log_tails(self, margins: Margins, y: Array) -> tuple[Array, Array]:
        z = (y - margins[0]) * jnp.exp(-margins[1])
        near = -jnp.where(z < 0, -z, z) - math.log(2)
        return jnp.where(z < 0, near, log1mexp(near)), jnp.where(z < 0, log1mexp(near), near)

    @traceable
    def cdf(self, params: Values, y: Values) -> Values:
        mu, scale = params
        return _standard_cdf((y - mu) / scale)

    @traceable
    def sf(self, params: Values, y: Values) -> Values:
        mu, scale = params
        return _standard_cdf((mu - y) / scale)

    @traceable
    def quantile(self, params: Values, level: Values) -> Values:
        mu, scale = params
        log = xp(params).log
        return mu + scale * xp(params).where(level < 0.5, log(2 * level), -log(2 * (1 - level)))

    @traceable
    def crps(self, params: Values, y: Values) -> Values:
        mu, scale = params
        distance = abs(y - mu)
        return distance + scale * (xp(params).exp(-distance / scale) - 0.75)

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        return 2 * params[1] ** 2
