"""Families of labels between 0 and 1."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betainc, betaincinv

from jaxdist.arrays import Values, special, xp
from jaxdist.families.base import ByCdf, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information
from jaxdist.families.gamma import gamma_nll
from jaxdist.families.normal import Normal
from jaxdist.families.params import Param
from jaxdist.families.special import information_of_shape, softplus
from jaxdist.families.support import UNIT
from jaxdist.families.transformed import NORMAL, Transformed
from jaxdist.host import Floats


class Beta(ByCdf):
    """Mean `mean` and variance m (1 − m) / (1 + `precision`). Margins: logit m, ln s."""

    name = "beta"
    params = (Param("mean", "proportion"), Param("precision", "shape"))
    support = UNIT

    def nll(self, margins: Margins, y: Array) -> Array:
        """y and 1 − y are two Gamma amounts of one scale, given that they add up to 1."""
        logit, log_precision = margins
        log_mean, log_rest, zero = -softplus(-logit), -softplus(logit), jnp.zeros_like(logit)
        parts = gamma_nll(log_mean, log_precision + log_mean, jnp.log(y))
        parts += gamma_nll(log_rest, log_precision + log_rest, jnp.log1p(-y))
        return parts - gamma_nll(zero, log_precision, zero)

    def information(self, margins: Margins) -> Information:
        # Labels too near 1 for float64 can hold much of the mass, so a quadrature would miss it.
        logit, log_precision = margins
        log_mean, log_rest = -softplus(-logit), -softplus(logit)
        first, second, whole = (information_of_shape(log_precision + share) for share in (log_mean, log_rest, 0))
        mean, rest = jnp.exp(log_mean), jnp.exp(log_rest)
        of_mean = jnp.exp(log_precision) * mean * rest + rest**2 * first + mean**2 * second
        of_precision = first + second - whole
        cross = (rest * first - mean * second) / jnp.sqrt(of_mean * of_precision)
        return Information([jnp.log(of_mean), jnp.log(of_precision)], jnp.array([[1, cross], [cross, 1]]))

    def cdf(self, params: Floats, y: Floats) -> Floats:
        mean, precision = params
        return betainc(mean * precision, (1 - mean) * precision, np.clip(y, 0, 1))

    def sf(self, params: Floats, y: Floats) -> Floats:
        return self.cdf(np.stack([1 - params[0], params[1]]), 1 - y)

    def quantile(self, params: Floats, level: Floats) -> Floats:
        mean, precision = params
        return betaincinv(mean * precision, (1 - mean) * precision, level)

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        mean, precision = params
        return mean * (1 - mean) / (1 + precision)


class LogitNormal(Transformed):
    """logit y is Normal with mean `mu` and standard deviation `sigma`. Margins: μ, ln σ."""

    name = "logit_normal"
    params = Normal.params
    support = UNIT
    standard = NORMAL

    def to_standard(self, margins: Values, y: Values) -> tuple[Values, Values]:
        mu, log_sigma = margins
        log_y, log_rest = xp(mu).log(y), xp(mu).log1p(-y)
        return (log_y - log_rest - mu) * xp(mu).exp(-log_sigma), -log_sigma - log_y - log_rest

    def from_standard(self, margins: Values, z: Values) -> Values:
        mu, log_sigma = margins
        return special(mu).expit(mu + xp(mu).exp(log_sigma) * z)

    def information(self, margins: Margins) -> Information:
        return Normal().information(margins)
