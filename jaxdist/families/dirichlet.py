"""The Dirichlet family."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdist.arrays import Values, xp
from jaxdist.families.base import Family
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information
from jaxdist.families.gamma import Gamma, gamma_nll
from jaxdist.families.joint import Joint
from jaxdist.families.params import Param
from jaxdist.families.proportions import Beta
from jaxdist.families.special import information_of_shape
from jaxdist.families.support import SIMPLEX
from jaxdist.host import Floats

_ROUNDING = 0.005  # per part, by which shares that were written down with two decimals may miss 1


class Dirichlet(Joint):
    """Shares of a whole, with means `mean`. The usual α is `precision` · mean. Margins: a logit each, ln s."""

    name = "dirichlet"
    support = SIMPLEX

    def __init__(self, n_targets: int | None = None) -> None:
        super().__init__(n_targets)
        self.params, self.n_draws = (
            (Param("mean", "shares", self.n_targets), Param("precision", "shape")),
            self.n_targets,
        )

    def allows(self, params: Values, y: Values) -> Values:
        return super().allows(params, y) & (abs(y.sum(axis=-1) - 1) <= _ROUNDING * self.n_targets)

    def nll(self, margins: Margins, y: Array) -> Array:
        """The shares are Gamma amounts of one scale, given that they add up to 1."""
        margins = jnp.asarray(margins)
        log_mean, log_precision, zero = jax.nn.log_softmax(margins[:-1]), margins[-1], jnp.zeros_like(margins[-1])
        parts = gamma_nll(log_mean, log_precision + log_mean, jnp.log(y / y.sum()))
        return parts.sum() - gamma_nll(zero, log_precision, zero)

    def information(self, margins: Margins) -> Information:
        margins = jnp.asarray(self.point(margins))
        log_mean, log_precision = jax.nn.log_softmax(margins[:-1]), margins[-1]
        own = information_of_shape(log_precision + log_mean)
        centring = jnp.eye(self.n_targets, dtype=own.dtype) - jnp.exp(log_mean)[None]  # ∂ ln mean / ∂ logit
        weighted = (jnp.exp(log_precision + log_mean) + own)[:, None] * centring
        of_mean = (weighted[:, :, None] * centring[:, None]).sum(axis=0)
        cross, of_precision = (own[:, None] * centring).sum(axis=0), own.sum() - information_of_shape(log_precision)
        return Information.of(jnp.block([[of_mean, cross[:, None]], [cross[None], of_precision[None, None]]]))

    def starts(self, y: Floats, weight: Floats) -> Floats:
        return np.append(np.log(np.average(y, axis=0, weights=weight)), 1)[None]

    def marginals(self, params: Values) -> tuple[Family, Values]:
        return Beta(), xp(params).stack(xp(params).broadcast_arrays(params[:-1], params[-1:]))

    def covariance(self, params: Values) -> Values:
        mean = params[:-1].T
        return mean[:, :, None] * (np.eye(self.n_targets)[None] - mean[:, None]) / (1 + params[-1, :, None, None])

    def draw(self, params: Values, levels: Values) -> Values:
        library = xp(params)
        amounts = [
            Gamma().inverse(library.stack([mean, mean * params[-1]]), level)
            for mean, level in zip(params[:-1], levels, strict=True)
        ]
        amount = library.maximum(library.stack(amounts, axis=-1), np.finfo(params.dtype).tiny)
        return amount / amount.sum(axis=-1, keepdims=True)
