"""The negative binomial family."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betainc, betaincc

from jaxdist.arrays import Values
from jaxdist.families.base import Family, traceable
from jaxdist.families.counts import least_count, log_count, saturated_nll
from jaxdist.families.derivatives import Margins
from jaxdist.families.params import Param
from jaxdist.families.special import exp_excess, softplus, softplus_gap, stirling_error, times_log1p
from jaxdist.families.support import COUNT
from jaxdist.host import Floats


def _incomplete_beta(a: Floats, b: Floats, odds: Floats) -> Floats:
    """Iₓ(a, b) at x = odds / (1 + odds), also where x is too near 1 to be written down."""
    a, b, odds = np.broadcast_arrays(a, b, odds)
    result, near_one = betainc(a, b, odds / (1 + odds)), odds > 1e4
    result[near_one] = betaincc(b[near_one], a[near_one], 1 / (1 + odds[near_one]))
    return result


class NegBinomial(Family):
    """Mean `mean` and variance mean + mean² / `size`. Margins: ln m, ln r."""

    name = "negbinomial"
    params = (Param("mean", "mean"), Param("size", "shape"))
    support = COUNT

    def nll(self, margins: Margins, y: Array) -> Array:
        log_mean, log_size = margins
        log_y = log_count(y)
        log_odds, residual = log_mean - log_size, log_y - log_mean
        deviance = jnp.exp(log_size) * exp_excess(softplus_gap(log_odds, residual))
        deviance += y * exp_excess(softplus_gap(-log_odds, -residual))
        widening = softplus(log_y - log_size)  # ln((r + y) / r)
        saturated = saturated_nll(log_y) + widening / 2
        saturated += stirling_error(log_size) - stirling_error(log_size + widening)
        return jnp.where(y > 0, deviance + saturated, times_log1p(log_size, log_mean))

    def cdf(self, params: Floats, y: Floats) -> Floats:
        mean, size = params
        return np.where(y < 0, 0, _incomplete_beta(size, np.floor(y) + 1, size / mean))

    def sf(self, params: Floats, y: Floats) -> Floats:
        mean, size = params
        return np.where(y < 0, 1, _incomplete_beta(np.floor(y) + 1, size, mean / size))

    def quantile(self, params: Floats, level: Floats) -> Floats:
        return least_count(self, params, level)

    def crps(self, params: Floats, y: Floats) -> Floats:
        mean, size = params
        share_of_mean_below = self.cdf(np.stack([mean + mean / size, size + 1]), y - 1)
        error = y * (2 * self.cdf(params, y) - 1) - mean * (2 * share_of_mean_below - 1)
        return error - self._half_mean_difference(params)

    def _half_mean_difference(self, params: Floats) -> Floats:
        """½ E|Y − Y′| = ∫ (1 − |φ(t)|²) / s² ds / 2π over s = tan(t / 2), with φ the characteristic function.

        The closed form needs a hypergeometric function that SciPy loses at large sizes.
        """
        mean, size = params
        dispersion = 4 * self.variance(params) / size
        low, high = -np.log1p(dispersion * (1 + size)) / 2 - 18, 18.0
        n_nodes, total = 96, np.zeros_like(mean)
        for fraction in (np.arange(n_nodes) + 0.5) / n_nodes:
            s = np.exp(low + fraction * (high - low))
            total -= np.expm1(-size * np.log1p(dispersion * s * s / (1 + s * s))) / s
        return total * (high - low) / n_nodes / (2 * np.pi)

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        mean, size = params
        return mean + mean**2 / size
