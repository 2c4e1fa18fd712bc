"""Skewed families on the real line. Each is written so that its skew moves the centre and spread little."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln, ndtr, owens_t, stdtr, stdtrit

from jaxdist.arrays import Values, xp
from jaxdist.families.base import ByCdf, Family, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information
from jaxdist.families.params import Param
from jaxdist.families.special import HALF_LOG_2PI, log_ndtr, softplus, tame_exp
from jaxdist.families.student_t import StudentT
from jaxdist.families.support import REAL
from jaxdist.families.transformed import NORMAL, Transformed
from jaxdist.host import Floats

_MU, _SIGMA, _T = Param("mu", "location"), Param("sigma", "scale"), StudentT()
_LEAST_SLANT, _MOST_SLANT = 0.02, 30


def _centred(slant: Values) -> tuple[Values, Values]:
    """The mean and standard deviation of the density 2 φ(z) Φ(slant · z)."""
    mean = math.sqrt(2 / math.pi) * slant / (1 + slant**2) ** 0.5
    return mean, (1 - mean**2) ** 0.5


def _skew_normal_nll(mu: Array, log_sigma: Array, slant: Array, y: Array) -> Array:
    mean, std = _centred(slant)
    z = mean + std * (y - mu) * jnp.exp(-log_sigma)
    return log_sigma - jnp.log(2 * std) + HALF_LOG_2PI + z * z / 2 - log_ndtr(slant * z)


class _RightSkewNormal(Family):
    """The information about a slant vanishes as its fourth power, which a table can follow only in its logarithm."""

    name = "right_skew_normal"
    params = (_MU, _SIGMA, Param("slant", "shape", least=_LEAST_SLANT, most=_MOST_SLANT))
    support = REAL

    def nll(self, margins: Margins, y: Array) -> Array:
        return _skew_normal_nll(margins[0], margins[1], jnp.exp(margins[2]), y)


class SkewNormal(ByCdf):
    """Azzalini's skew-normal with shape α = `skew`, given by its mean `mu` and standard deviation `sigma`."""

    name = "skew_normal"
    params = (_MU, _SIGMA, Param("skew", "real", least=-_MOST_SLANT, most=_MOST_SLANT))
    support = REAL

    def nll(self, margins: Margins, y: Array) -> Array:
        mu, log_sigma, slant = margins
        return _skew_normal_nll(mu, log_sigma, slant, y)

    def information(self, margins: Margins) -> Information:
        mu, log_sigma, slant = margins
        log_size = jnp.log(jnp.maximum(jnp.abs(slant), _LEAST_SLANT))
        (*others, of_log), correlation = _RightSkewNormal().information([mu, log_sigma, log_size])
        signs = jnp.where(slant < 0, jnp.array([-1.0, 1, -1]), 1)
        return Information([*others, of_log - 2 * log_size], correlation * signs[:, None] * signs[None])

    def cdf(self, params: Floats, y: Floats) -> Floats:
        mu, sigma, slant = params
        mean, std = _centred(slant)
        z = mean + std * (y - mu) / sigma
        return np.clip(ndtr(z) - 2 * owens_t(z, slant), 0, 1)

    def sf(self, params: Floats, y: Floats) -> Floats:
        return self.cdf(np.stack([-params[0], params[1], -params[2]]), -y)

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        return params[1] ** 2


class SkewT(ByCdf):
    """Two halves of Student's t that meet at the mode `mu`, with scales `sigma` · (1 ∓ tanh `skew`).

    It is Fernández and Steel's (1998), with γ = exp(`skew`).
    """

    name = "skew_t"
    params = (_MU, _SIGMA, Param("skew", "real", least=-2, most=2), Param("df", "shape", least=0.5, most=200))
    support = REAL

    def nll(self, margins: Margins, y: Array) -> Array:
        mu, log_sigma, skew, log_df = margins
        log_stretch = math.log(2) - softplus(jnp.where(y < mu, 2 * skew, -2 * skew))
        return _T.nll([mu, log_sigma + log_stretch, log_df], y) - log_stretch

    def cdf(self, params: Floats, y: Floats) -> Floats:
        mu, sigma, skew, df = params
        stretch = 1 + np.where(y < mu, -1, 1) * np.tanh(skew)
        beyond = stretch * stdtr(df, -abs(y - mu) / (sigma * stretch))
        return np.where(y < mu, beyond, 1 - beyond)

    def sf(self, params: Floats, y: Floats) -> Floats:
        return self.cdf(np.stack([-params[0], params[1], -params[2], params[3]]), -y)

    def quantile(self, params: Floats, level: Floats) -> Floats:
        mu, sigma, skew, df = params
        side = np.where(2 * level < 1 - np.tanh(skew), -1, 1)
        stretch = 1 + side * np.tanh(skew)
        return mu - side * sigma * stretch * stdtrit(df, np.where(side < 0, level, 1 - level) / stretch)

    def mean(self, params: Floats) -> Floats:
        mu, sigma, skew, df = params
        size = np.sqrt(df / math.pi) * np.exp(gammaln((df - 1) / 2) - gammaln(df / 2))  # E|t|
        return np.where(df > 1, mu + 2 * sigma * np.tanh(skew) * size, np.nan)

    def variance(self, params: Floats) -> Floats:
        square = _T.variance(params[[0, 1, 3]]) * (1 + 3 * np.tanh(params[2]) ** 2)
        return square - (self.mean(params) - params[0]) ** 2


class SinhArcsinh(Transformed):
    """Jones and Pewsey's (2009): y follows sinh((sinh⁻¹ z + `skew`) / `tail`) for a standard Normal z.

    `mu` is the median and `sigma` is dy/dz there. A `tail` under 1 is heavier than the Normal's.
    """

    name = "sinh_arcsinh"
    params = (_MU, _SIGMA, Param("skew", "real", least=-2, most=2), Param("tail", "shape", least=0.2, most=3))
    support = REAL
    standard = NORMAL

    def to_standard(self, margins: Values, y: Values) -> tuple[Values, Values]:
        mu, log_sigma, skew, log_tail = margins
        library = xp(mu)
        lean = skew * library.exp(-log_tail)
        x = (y - mu) * library.exp(-log_sigma - log_tail) * library.cosh(lean) + library.sinh(lean)
        angle = library.exp(log_tail) * library.arcsinh(x) - skew
        up, down = tame_exp(angle, 15) / 2, tame_exp(-angle, 15) / 2
        return up - down, library.log(library.cosh(lean) * (up + down)) - log_sigma - library.log1p(x * x) / 2

    def from_standard(self, margins: Values, z: Values) -> Values:
        mu, log_sigma, skew, log_tail = margins
        library = xp(mu)
        lean = skew * library.exp(-log_tail)
        x = library.sinh(library.arcsinh(z) * library.exp(-log_tail) + lean)
        return mu + library.exp(log_sigma + log_tail) * (x - library.sinh(lean)) / library.cosh(lean)
