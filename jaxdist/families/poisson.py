"""The Poisson family."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammainc, gammaincc, i0e, i1e

from jaxdist.arrays import Values
from jaxdist.families.base import Family, traceable
from jaxdist.families.counts import least_count, poisson_nll
from jaxdist.families.derivatives import Margins
from jaxdist.families.params import Param
from jaxdist.families.quadrature import Rule
from jaxdist.families.support import COUNT
from jaxdist.host import Floats


class Poisson(Family):
    """Mean and variance `rate`. Margin: ln λ."""

    name = "poisson"
    params = (Param("rate", "mean"),)
    support = COUNT

    def nll(self, margins: Margins, y: Array) -> Array:
        return poisson_nll(margins[0], y)

    def rule(self, margins: Array) -> Rule:
        # Two Gauss-Charlier nodes are exact here, and compile faster than the general rule.
        rate = jnp.exp(margins[0])
        upper = rate + 0.5 + jnp.sqrt(rate + 0.25)
        lower = rate**2 / upper
        return Rule(jnp.stack([lower, upper]), jnp.stack([upper - rate, rate - lower]) / (upper - lower))

    def cdf(self, params: Floats, y: Floats) -> Floats:
        return np.where(y < 0, 0, gammaincc(np.floor(y) + 1, params[0]))

    def sf(self, params: Floats, y: Floats) -> Floats:
        return np.where(y < 0, 1, gammainc(np.floor(y) + 1, params[0]))

    def quantile(self, params: Floats, level: Floats) -> Floats:
        return least_count(self, params, level)

    def crps(self, params: Floats, y: Floats) -> Floats:
        (rate,) = params
        error = y * (2 * self.cdf(params, y) - 1) - rate * (2 * self.cdf(params, y - 1) - 1)
        return error - rate * (i0e(2 * rate) + i1e(2 * rate))

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        return params[0]
