"""The logistic, Cauchy and Gumbel families."""

import math

import numpy as np

from jaxdist.arrays import Values, xp
from jaxdist.families.base import traceable
from jaxdist.families.params import Param
from jaxdist.families.special import log1pexp
from jaxdist.families.support import REAL
from jaxdist.families.transformed import CAUCHY, LARGEST_VALUE, LOGISTIC, Transformed


class LocationScale(Transformed):
    """y = `mu` + `scale` · z. Margins: μ, ln s."""

    params = (Param("mu", "location"), Param("scale", "scale"))
    support = REAL

    def to_standard(self, margins: Values, y: Values) -> tuple[Values, Values]:
        mu, log_scale = margins
        return (y - mu) * xp(log_scale).exp(-log_scale), -log_scale

    def from_standard(self, margins: Values, z: Values) -> Values:
        mu, log_scale = margins
        return mu + xp(log_scale).exp(log_scale) * z


class Logistic(LocationScale):
    """Symmetric, with exponential tails."""

    name = "logistic"
    standard = LOGISTIC

    @traceable
    def crps(self, params: Values, y: Values) -> Values:
        mu, scale = params
        z = (y - mu) / scale
        return scale * (log1pexp(z) + log1pexp(-z) - 1)

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0]

    @traceable
    def variance(self, params: Values) -> Values:
        return (math.pi * params[1]) ** 2 / 3


class Cauchy(LocationScale):
    """Student's t with one degree of freedom. It has a median, `mu`, but no mean."""

    name = "cauchy"
    standard = CAUCHY

    @traceable
    def mean(self, params: Values) -> Values:
        return xp(params).full_like(params[0], np.nan)

    variance = mean


class Gumbel(LocationScale):
    """The limit of maxima, with its mode at `mu` and a long right tail."""

    name = "gumbel"
    standard = LARGEST_VALUE

    @traceable
    def mean(self, params: Values) -> Values:
        return params[0] + np.euler_gamma * params[1]

    @traceable
    def variance(self, params: Values) -> Values:
        return (math.pi * params[1]) ** 2 / 6
