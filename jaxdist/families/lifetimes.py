"""Families of positive labels whose hazard has a closed form."""

import math

import numpy as np

from jaxdist.arrays import Values, special, xp
from jaxdist.families.base import traceable
from jaxdist.families.params import Param
from jaxdist.families.special import exp_minus_one
from jaxdist.families.support import NONNEGATIVE, POSITIVE
from jaxdist.families.transformed import EXPONENTIAL, HALF_NORMAL, LOGISTIC, SMALLEST_VALUE, Transformed


class Scaled(Transformed):
    """y = s · z. Margin: ln s."""

    support = NONNEGATIVE

    def to_standard(self, margins: Values, y: Values) -> tuple[Values, Values]:
        return y * xp(margins[0]).exp(-margins[0]), -margins[0]

    def from_standard(self, margins: Values, z: Values) -> Values:
        return z * xp(margins[0]).exp(margins[0])


class Exponential(Scaled):
    """A constant hazard of 1 / `mean`."""

    name = "exponential"
    params = (Param("mean", "mean"),)
    standard = EXPONENTIAL

    @traceable
    def crps(self, params: Values, y: Values) -> Values:
        (mean,) = params
        return abs(y) + mean * (2 * xp(params).exp(-xp(params).maximum(y, 0) / mean) - 1.5)

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        return params[0] ** 2


class HalfNormal(Scaled):
    """The size of a Normal with mean 0 and standard deviation `sigma`."""

    name = "half_normal"
    params = (Param("sigma", "mean"),)
    standard = HALF_NORMAL

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0] * math.sqrt(2 / math.pi)

    @traceable
    def variance(self, params: Values) -> Values:
        return params[0] ** 2 * (1 - 2 / math.pi)


class Powered(Transformed):
    """z = `shape` · ln(y / `scale`). Margins: ln s, ln k."""

    params = (Param("scale", "mean"), Param("shape", "shape"))
    support = POSITIVE

    def to_standard(self, margins: Values, y: Values) -> tuple[Values, Values]:
        log_scale, log_shape = margins
        log_y = xp(log_scale).log(y)
        return xp(log_shape).exp(log_shape) * (log_y - log_scale), log_shape - log_y

    def from_standard(self, margins: Values, z: Values) -> Values:
        log_scale, log_shape = margins
        return xp(log_scale).exp(log_scale + z * xp(log_shape).exp(-log_shape))


class Weibull(Powered):
    """P(Y > y) = exp(−(y / `scale`)^`shape`). The hazard rises if the shape is above 1."""

    name = "weibull"
    standard = SMALLEST_VALUE

    @traceable
    def mean(self, params: Values) -> Values:
        scale, shape = params
        return scale * xp(params).exp(special(params).gammaln(1 + 1 / shape))

    @traceable
    def variance(self, params: Values) -> Values:
        first, second = (special(params).gammaln(1 + power / params[1]) for power in (1, 2))
        return self.mean(params) ** 2 * xp(params).expm1(second - 2 * first)


class LogLogistic(Powered):
    """P(Y > y) = 1 / (1 + (y / `scale`)^`shape`). Moments exist below the shape."""

    name = "log_logistic"
    standard = LOGISTIC

    def _moment(self, params: Values, power: int) -> Values:
        scale, shape = params
        return xp(params).where(shape > power, scale**power / xp(params).sinc(power / shape), np.inf)

    @traceable
    def mean(self, params: Values) -> Values:
        return self._moment(params, 1)

    @traceable
    def variance(self, params: Values) -> Values:
        return xp(params).where(params[1] > 2, self._moment(params, 2) - self.mean(params) ** 2, np.inf)


class GeneralizedPareto(Transformed):
    """P(Y > y) = (1 + ξy / `scale`)^(−1/ξ), for excesses over a threshold. Margins: ln s, ln ξ.

    ξ = `shape` is positive, since a negative one would move the end of the support.
    """

    name = "generalized_pareto"
    params = (Param("scale", "mean"), Param("shape", "shape", least=1e-3, most=10))
    support = NONNEGATIVE
    standard = EXPONENTIAL

    def to_standard(self, margins: Values, y: Values) -> tuple[Values, Values]:
        log_scale, log_shape = margins
        library = xp(log_scale)
        growth = library.log1p(y * library.exp(log_shape - log_scale))
        return growth * library.exp(-log_shape), -log_scale - growth

    def from_standard(self, margins: Values, z: Values) -> Values:
        log_scale, log_shape = margins
        exp = xp(log_scale).exp
        return exp(log_scale - log_shape) * exp_minus_one(z * exp(log_shape))

    @traceable
    def mean(self, params: Values) -> Values:
        scale, shape = params
        return xp(params).where(shape < 1, scale / (1 - shape), np.inf)

    @traceable
    def variance(self, params: Values) -> Values:
        return xp(params).where(params[1] < 0.5, self.mean(params) ** 2 / (1 - 2 * params[1]), np.inf)
