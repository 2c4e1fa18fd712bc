"""The multivariate Normal and Student t.

Each target is a regression on those before it: y[j] − mu[j] = Σ slope[j, k] · (y[k] − mu[k]) + sigma[j] · z[j], over
k < j. Any margins then give a valid covariance, and `mu`, `sigma` and each target's slopes are orthogonal.
"""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdist.arrays import Values, special, xp
from jaxdist.families.base import Family
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information
from jaxdist.families.gamma import Gamma
from jaxdist.families.joint import Joint
from jaxdist.families.normal import Normal
from jaxdist.families.params import Param
from jaxdist.families.special import HALF_LOG_2PI, softplus, stirling_error, times_log1p
from jaxdist.families.student_t import StudentT
from jaxdist.families.support import POSITIVE, REAL
from jaxdist.families.units import Units
from jaxdist.host import Floats

_DF = replace(StudentT.params[-1], least=0.5)


def _product(left: Values, right: Values) -> Values:
    if isinstance(left, Array) or isinstance(right, Array):
        return jnp.matmul(left, right, precision="highest")
    return left @ right


class MultivariateNormal(Joint):
    """Means `mu`; `sigma` given the earlier targets; `slope` on them, row by row of the lower triangle."""

    name = "multivariate_normal"
    support = REAL

    def __init__(self, n_targets: int | None = None) -> None:
        super().__init__(n_targets)
        size = self.n_draws = self.n_targets
        self._rows, self._columns = np.tril_indices(size, -1)
        self.params = (
            Param("mu", "location", size),
            Param("sigma", "scale", size),
            Param("slope", "real", len(self._rows)),
        )

    @property
    def units(self) -> Units:  # type: ignore[override]
        return Units.implied(self.margin_params, REAL)

    def margin_map(self, centre: Any, spread: Any) -> tuple[Floats, Floats]:
        centre, spread = (np.broadcast_to(each, self.n_targets) for each in (centre, spread))
        shift, factor, ratio = (
            np.zeros(self.n_margins),
            np.ones(self.n_margins),
            spread[self._rows] / spread[self._columns],
        )
        shift[: 2 * self.n_targets] = [*centre, *np.log(spread)]
        factor[: 2 * self.n_targets + len(ratio)] = [*spread, *np.ones_like(spread), *ratio]
        return shift, factor

    def starts(self, y: Floats, weight: Floats) -> Floats:
        covariance = np.cov(y.T, aweights=weight, bias=True)
        root = np.linalg.cholesky(covariance + 1e-6 * np.eye(self.n_targets))
        slope = -np.linalg.inv(root / np.diag(root))[self._rows, self._columns]
        start = np.concatenate([np.average(y, axis=0, weights=weight), np.log(np.diag(root)), slope])
        return np.append(start, [math.log(10)] * (self.n_margins - len(start)))[None]

    def _slopes(self, slope: Values) -> Values:
        """From [..., n_slopes] to the strictly lower triangle of [..., n_targets, n_targets]."""
        library, place = xp(slope), np.zeros((self.n_targets,) * 2, int)
        place[self._rows, self._columns] = 1 + np.arange(len(self._rows))
        return library.concatenate([library.zeros_like(slope[..., :1]), slope], axis=-1)[..., place]

    def _root(self, sigma: Values, slope: Values) -> Values:
        """The Cholesky factor. The slopes' matrix B is nilpotent, so (1 − B)⁻¹ = (1 + B)(1 + B²)(1 + B⁴)..."""
        power = self._slopes(slope)
        inverse = power + np.eye(self.n_targets, dtype=power.dtype).reshape((1,) * (power.ndim - 2) + power.shape[-2:])
        for _ in range((self.n_targets - 1).bit_length() - 1):
            power = _product(power, power)
            inverse = inverse + _product(inverse, power)
        return inverse * sigma[..., None, :]

    def _whitened(self, margins: Margins, y: Array) -> tuple[Array, Array]:
        """Independent standard residuals, and Σ ln σ."""
        mu, log_sigma, slope, *_ = self.blocks(jnp.asarray(margins))
        residual = y - mu
        return (residual - (self._slopes(slope) * residual[None]).sum(axis=1)) * jnp.exp(-log_sigma), log_sigma.sum()

    def nll(self, margins: Margins, y: Array) -> Array:
        z, log_volume = self._whitened(margins, y)
        return log_volume + self.n_targets * HALF_LOG_2PI + (z * z).sum() / 2

    def _precision_root(self, margins: Array) -> Array:
        _, log_sigma, slope, *_ = self.blocks(margins)
        return (jnp.eye(self.n_targets, dtype=slope.dtype) - self._slopes(slope)) * jnp.exp(-log_sigma)[:, None]

    def information(self, margins: Margins) -> Information:
        margins = jnp.asarray(self.point(margins))
        _, log_sigma, slope, *_ = self.blocks(margins)
        whitening, root = self._precision_root(margins), self._root(jnp.exp(log_sigma), slope)
        among = _product(root, root.T)[self._columns[:, None], self._columns[None]]
        of_slopes = among * (self._rows[:, None] == self._rows[None]) * jnp.exp(-2 * log_sigma)[self._rows, None]
        of_sigma = Information.independent(jnp.full_like(log_sigma, math.log(2)))
        return Information.of(_product(whitening.T, whitening)).beside(of_sigma).beside(Information.of(of_slopes))

    def scoring(self, margins: Margins, y: Array, grad: Array) -> tuple[Array, Array]:
        """The whole natural gradient, weighted by its precision.

        With the diagonal alone, targets that correlate at 0.98 would learn their common mean 50 times too slowly.
        """
        margins = jnp.asarray(margins)
        (_, log_sigma, slope, *_), (of_mu, of_sigma, of_slope, *_) = self.blocks(margins), self.blocks(grad)
        root, whitening = self._root(jnp.exp(log_sigma), slope), self._precision_root(margins)
        precision = 1 / (root * root).sum(axis=1)
        mu_step = (root * (root * of_mu[:, None]).sum(axis=0)[None]).sum(axis=1)
        # Target j's slopes see the precision of the targets before it, whose root is the first j rows of the whole.
        earlier = np.tri(self.n_targets, k=-1, dtype=margins.dtype)
        slope_step = _product(_product(self._slopes(of_slope), whitening.T) * earlier, whitening)
        doubt = _product(earlier, whitening**2)[self._rows, self._columns]
        pairs = [
            (precision * mu_step, precision),
            (of_sigma, jnp.full_like(of_sigma, 2)),
            (slope_step[self._rows, self._columns] / doubt, jnp.exp(-2 * log_sigma)[self._rows] / doubt),
        ]
        return jnp.concatenate([pair[0] for pair in pairs]), jnp.concatenate([pair[1] for pair in pairs])

    def _scatter_root(self, params: Values) -> Values:
        _, sigma, slope, *_ = self.blocks(params)
        return self._root(sigma.T, slope.T)

    def marginals(self, params: Values) -> tuple[Family, Values]:
        sigma = (self._scatter_root(params) ** 2).sum(axis=2).T ** 0.5
        return Normal(), xp(params).stack([params[: self.n_targets], sigma])

    def covariance(self, params: Values) -> Values:
        root = self._scatter_root(params)
        return _product(root, root.swapaxes(1, 2))

    def _noise(self, params: Values, levels: Values) -> Values:
        return special(levels).ndtri(levels)

    def draw(self, params: Values, levels: Values) -> Values:
        noise = xp(levels).einsum("njk,kmn->mnj", self._scatter_root(params), self._noise(params, levels))
        return params[: self.n_targets].T[None] + noise


def _t_nll(squared: Array, log_df: Array, size: int) -> Array:
    """The standard t's, at a squared distance from its centre in `size` dimensions."""
    log_size, log_squared = jnp.full_like(log_df, math.log(size)), jnp.log(squared + 1e-30)
    widening = softplus(log_size - log_df)  # ln((ν + size) / ν)
    normaliser = size * HALF_LOG_2PI + (size - times_log1p(log_df, log_size) - (size - 1) * widening) / 2
    normaliser += stirling_error(log_df - math.log(2)) - stirling_error(log_df + widening - math.log(2))
    return normaliser + (times_log1p(log_df, log_squared) + size * softplus(log_squared - log_df)) / 2


class _Radius(Family):
    """The distance of a t from its centre, which holds all that a label says about the overall scale and `df`."""

    name = "radius"
    params = (Param("sigma", "scale"), _DF)
    support = POSITIVE

    def __init__(self, size: int) -> None:
        self.options = {"size": size}

    def nll(self, margins: Margins, y: Array) -> Array:
        (log_sigma, log_df), size = margins, self.options["size"]
        sphere = math.log(2) + size / 2 * math.log(math.pi) - math.lgamma(size / 2) + (size - 1) * jnp.log(y)
        return _t_nll((y * jnp.exp(-log_sigma)) ** 2, log_df, size) + size * log_sigma - sphere


class MultivariateT(MultivariateNormal):
    """The same with heavy tails, of `df` degrees of freedom. The covariance is df / (df − 2) times the Normal's."""

    name = "multivariate_t"

    def __init__(self, n_targets: int | None = None) -> None:
        super().__init__(n_targets)
        self.params, self.n_draws = (*self.params, _DF), self.n_targets + 1

    def nll(self, margins: Margins, y: Array) -> Array:
        z, log_volume = self._whitened(margins, y)
        return log_volume + _t_nll((z * z).sum(), margins[-1], self.n_targets)

    def _efficiency(self, margins: Margins) -> Array:
        """The share of a Normal's information that a t of the same scale holds."""
        return 1 - 2 / (jnp.exp(margins[-1]) + self.n_targets + 2)

    def _radial(self, margins: Margins) -> Information:
        return _Radius(self.n_targets).information([jnp.zeros_like(margins[-1]), margins[-1]])

    def information(self, margins: Margins) -> Information:
        margins, size = self.point(margins), self.n_targets
        share, radial = self._efficiency(margins), self._radial(margins).matrix()
        matrix = jnp.pad(super().information(margins).matrix() * share, (0, 1)).at[-1, -1].set(radial[1, 1])
        sigma = slice(size, 2 * size)
        matrix = matrix.at[sigma, sigma].add(share - 1).at[sigma, -1].set(radial[0, 1] / size)
        return Information.of(matrix.at[-1, sigma].set(radial[0, 1] / size))

    def scoring(self, margins: Margins, y: Array, grad: Array) -> tuple[Array, Array]:
        others, diagonal = super().scoring(margins, y, grad)
        of_df = self._radial(margins).diagonal()[1]
        return jnp.append(others, grad[-1]), jnp.append(diagonal * self._efficiency(margins), of_df)

    def marginals(self, params: Values) -> tuple[Family, Values]:
        normal = super().marginals(params)[1]
        return StudentT(), xp(params).concatenate([normal, xp(params).broadcast_to(params[-1], normal[:1].shape)])

    def covariance(self, params: Values) -> Values:
        unit = xp(params).ones_like(params[-1])
        return (
            super().covariance(params) * StudentT().variance(xp(params).stack([unit, unit, params[-1]]))[:, None, None]
        )

    def _noise(self, params: Values, levels: Values) -> Values:
        mixing = Gamma().inverse(xp(params).stack([xp(params).ones_like(params[-1]), params[-1] / 2]), levels[-1])
        return super()._noise(params, levels[:-1]) / mixing[None] ** 0.5
