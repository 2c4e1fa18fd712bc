"""What the count families share."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from jaxdist.families.base import Family
from jaxdist.families.special import HALF_LOG_2PI, exp_excess, stirling_error
from jaxdist.host import Floats


def log_count(y: Array) -> Array:
    """ln y, with a harmless value at 0, where each family has a formula of its own."""
    return jnp.log(jnp.where(y > 0, y, 1))


def saturated_nll(log_y: Array) -> Array:
    """The Poisson NLL of a positive count at the rate that equals it."""
    return log_y / 2 + HALF_LOG_2PI + stirling_error(log_y)


def poisson_nll(log_rate: Array, y: Array) -> Array:
    log_y = log_count(y)
    return jnp.where(y > 0, y * exp_excess(log_rate - log_y) + saturated_nll(log_y), jnp.exp(log_rate))


def least_count(family: Family, params: Floats, level: Floats) -> Floats:
    """The least k with F(k) ≥ level: stride out from a guess that allows for skew, then bisect."""
    mean, variance, z = family.mean(params), family.variance(params), ndtri(level)
    # Cornish and Fisher's term, in the form that the Poisson, binomial and negative binomial share.
    guess = mean + np.sqrt(variance) * z + np.nan_to_num(2 * variance / mean - 1) * (z * z - 1) / 6
    probe = np.round(np.maximum(guess, 0)).ravel()
    low, high = np.full_like(probe, -1), np.full_like(probe, np.inf)  # F(low) < level ≤ F(high)
    active, stride = np.flatnonzero(np.isfinite(probe)), 1.0
    while active.size:
        reached = family.cdf(params[:, active % params.shape[1]], probe[active]) >= level.flat[active]
        high[active[reached]], low[active[~reached]] = probe[active[reached]], probe[active[~reached]]
        below, above = low[active], high[active]
        middle = np.floor((below + above) / 2)
        probe[active] = np.where(reached, np.maximum(above - stride, middle), np.minimum(below + stride, middle))
        active, stride = active[(below < middle) & ((middle < above) | np.isinf(above))], stride * 2
    return high.reshape(level.shape)
