"""Student's t family."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betaln, stdtr, stdtrit

from jaxdist.arrays import Values, xp
from jaxdist.families.base import Family, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.params import Param
from jaxdist.families.special import HALF_LOG_2PI, log1p_ratio, softplus, stirling_error, times_log1p
from jaxdist.families.support import REAL
from jaxdist.host import Floats


class StudentT(Family):
    """Location `mu`, scale `sigma` and `df` degrees of freedom. Margins: μ, ln σ, ln ν.

    A fit keeps `df` at or below 200: beyond that the distribution is as good as Normal, and the data no
    longer pull `df` back.
    """

    name = "student_t"
    params = (Param("mu", "location"), Param("sigma", "scale"), Param("df", "shape", most=200))
    support = REAL

    def nll(self, margins: Margins, y: Array) -> Array:
        mu, log_sigma, log_df = margins
        log_half_df = log_df - math.log(2)
        normaliser = HALF_LOG_2PI + (1 - times_log1p(log_df, jnp.zeros_like(log_df))) / 2
        normaliser += stirling_error(log_half_df) - stirling_error(softplus(log_df) - math.log(2))
        return log_sigma + normaliser + _log_kernel(y - mu, log_sigma, log_df)

    def cdf(self, params: Floats, y: Floats) -> Floats:
        mu, sigma, df = params
        return stdtr(df, (y - mu) / sigma)

    def sf(self, params: Floats, y: Floats) -> Floats:
        mu, sigma, df = params
        return stdtr(df, (mu - y) / sigma)

    def quantile(self, params: Floats, level: Floats) -> Floats:
        mu, sigma, df = params
        return mu + sigma * stdtrit(df, level)

    def crps(self, params: Floats, y: Floats) -> Floats:
        mu, sigma, df = params
        df = np.where(np.abs(df - 1) < 1e-7, 1 + 1e-7, df)  # the formula has a removable pole at 1
        z, log_beta = (y - mu) / sigma, betaln(0.5, df / 2)
        kernel = np.exp((1 - df) / 2 * np.log1p(z * z / df)) - np.exp(betaln(0.5, df - 0.5) - log_beta)
        score = z * (2 * stdtr(df, z) - 1) + 2 * np.sqrt(df) * np.exp(-log_beta) * kernel / (df - 1)
        return np.where(df > 0.5, sigma * score, np.inf)

    @traceable
    def mean(self, params: Values) -> Values:
        mu, _, df = params
        return xp(params).where(df > 1, mu, np.nan)

    @traceable
    def variance(self, params: Values) -> Values:
        _, sigma, df = params
        where = xp(params).where
        return where(df > 2, sigma**2 * df / (df - 2), where(df > 1, np.inf, np.nan))


def _log_kernel(residual: Array, log_sigma: Array, log_df: Array) -> Array:
    """½ (ν + 1) ln(1 + w) with w = z² / ν: a series where w is small, logarithms where it may overflow."""
    inverse_width = jnp.exp(-log_sigma - log_df / 2)
    central = jnp.abs(residual) * inverse_width < 1
    z = jnp.where(central, residual, 0) * jnp.exp(-log_sigma)
    w = z * z * jnp.exp(-log_df)
    log_w = 2 * (jnp.log(jnp.abs(jnp.where(central, 1, residual))) - log_sigma) - log_df
    return jnp.where(central, z * z * log1p_ratio(w) + jnp.log1p(w), (jnp.exp(log_df) + 1) * softplus(log_w)) / 2
