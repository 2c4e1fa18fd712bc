"""Families in which a rising function of y has a standard distribution. Two such functions define one."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdist.arrays import Values, special, xp
from jaxdist.families.base import ByCdf, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.quadrature import Rule
from jaxdist.families.special import HALF_LOG_2PI, log1mexp, log1pexp, log_ndtr, tame_exp


class Standard(NamedTuple):
    """A distribution without parameters. Its functions take NumPy's arrays and JAX's."""

    nll: Callable[[Values], Values]
    log_cdf: Callable[[Values], Values]
    log_sf: Callable[[Values], Values]
    quantile: Callable[[Values], Values]


def _log_cloglog(z: Values) -> Values:
    """ln(1 − exp(−eᶻ))"""
    where, small = xp(z).where, z < -20
    return where(small, z - tame_exp(z) / 2, log1mexp(-tame_exp(where(small, 0, z))))


def _log_cauchy_cdf(z: Values) -> Values:
    return xp(z).log(xp(z).arctan2(1, -z) / math.pi)


def _positive(z: Values) -> Values:
    return xp(z).maximum(z, np.finfo(z.dtype).tiny ** 0.4)


NORMAL = Standard(lambda z: HALF_LOG_2PI + z * z / 2, log_ndtr, lambda z: log_ndtr(-z), lambda p: special(p).ndtri(p))
LOGISTIC = Standard(
    lambda z: 2 * log1pexp(z) - z, lambda z: -log1pexp(-z), lambda z: -log1pexp(z), lambda p: special(p).logit(p)
)
CAUCHY = Standard(
    lambda z: math.log(math.pi) + xp(z).log1p(z * z),
    _log_cauchy_cdf,
    lambda z: _log_cauchy_cdf(-z),
    lambda p: -1 / xp(p).tan(math.pi * p),
)
LARGEST_VALUE = Standard(
    lambda z: z + tame_exp(-z), lambda z: -tame_exp(-z), lambda z: _log_cloglog(-z), lambda p: -xp(p).log(-xp(p).log(p))
)
SMALLEST_VALUE = Standard(
    lambda z: tame_exp(z) - z, _log_cloglog, lambda z: -tame_exp(z), lambda p: xp(p).log(-xp(p).log1p(-p))
)
EXPONENTIAL = Standard(lambda z: z, lambda z: log1mexp(-_positive(z)), lambda z: -z, lambda p: -xp(p).log1p(-p))
HALF_NORMAL = Standard(
    lambda z: NORMAL.nll(z) - math.log(2),
    lambda z: xp(z).log(special(z).erf(_positive(z) / 2**0.5)),
    lambda z: math.log(2) + log_ndtr(-z),
    lambda p: -special(p).ndtri((1 - p) / 2),
)

# The tanh-sinh rule for an integral over levels.
_STEPS = np.linspace(-3, 3, 121)
_LEVELS = 1 / (1 + np.exp(-math.pi * np.sinh(_STEPS)))
_MASSES = _LEVELS * _LEVELS[::-1] * math.pi * np.cosh(_STEPS) * (_STEPS[1] - _STEPS[0])


class Transformed(ByCdf):
    """Both functions take one row's margins, or margins [K, 1, n] with values [m, n], of NumPy or of JAX."""

    standard: Standard

    @abstractmethod
    def to_standard(self, margins: Values, y: Values) -> tuple[Values, Values]:
        """z, and ln dz/dy."""

    @abstractmethod
    def from_standard(self, margins: Values, z: Values) -> Values: ...

    def nll(self, margins: Margins, y: Array) -> Array:
        z, log_slope = self.to_standard(margins, y)
        return self.standard.nll(z) - log_slope

    def log_tails(self, margins: Margins, y: Array) -> tuple[Array, Array]:
        z = self.to_standard(margins, y)[0]
        return self.standard.log_cdf(z), self.standard.log_sf(z)

    def rule(self, margins: Array) -> Rule:
        if not self.regular:
            return super().rule(margins)
        z, mass = (jnp.asarray(each, margins.dtype) for each in (self.standard.quantile(_LEVELS), _MASSES))
        return Rule(self.from_standard(margins, z), mass)

    def _margins(self, params: Values) -> Values:
        return self.to_margins(params.reshape(len(params), -1)).T[:, None]

    @traceable
    def cdf(self, params: Values, y: Values) -> Values:
        return xp(params).exp(self.standard.log_cdf(self.to_standard(self._margins(params), y)[0]))

    @traceable
    def sf(self, params: Values, y: Values) -> Values:
        return xp(params).exp(self.standard.log_sf(self.to_standard(self._margins(params), y)[0]))

    @traceable
    def quantile(self, params: Values, level: Values) -> Values:
        return self.from_standard(self._margins(params), self.standard.quantile(level))
