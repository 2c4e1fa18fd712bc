"""Mixtures of several components of one family."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jaxdist.arrays import Values, xp
from jaxdist.families import areas
from jaxdist.families.base import Family, Wrapper, traceable
from jaxdist.families.derivatives import Margins
from jaxdist.families.fisher import Information
from jaxdist.families.params import Param
from jaxdist.families.units import Units
from jaxdist.host import Floats

MAX_COMPONENTS = 20
# A component could raise the likelihood for ever by closing in on one tied value.
_LEAST_SCALE, _MOST_SHAPE = 1e-3, 1e6


class Mixture(Wrapper):
    """Each parameter of the base family has a value for each of the `k` components, which have their `weight`."""

    structure = "all"
    columnar = True
    k: int

    def __init__(self, base: Family, k: int = 2) -> None:
        if not isinstance(k, Integral) or not 2 <= k <= MAX_COMPONENTS:
            raise ValueError(f"A mixture has from 2 to {MAX_COMPONENTS} components, not {k!r}.")
        if base.n_margins > len(base.params):
            raise ValueError(f"The components of a mixture must have single numbers for parameters, unlike {base}.")
        self.prefix, self.k = f"mixture_of_{k}", int(k)
        super().__init__(base, Param("weight", "shares", self.k))
        self.params = (*(_for_each(param, self.k) for param in base.params), self.params[-1])
        self.options = {"base": base, "k": self.k}
        self.units = Units._make((*np.repeat(each, k).tolist(), *[False] * k) for each in base.units)

    def _each(self, function: Callable[..., Any], margins: Margins, *y: Array) -> tuple[Any, Array]:
        """A function of the base family for each component, [k, ...], and the log weights."""
        *inner, logits = self.blocks(jnp.asarray(margins))
        of_rows = jax.vmap(function) if logits.ndim > 1 else function
        return jax.vmap(lambda own: of_rows(own, *y))(inner), logits - jax.nn.logsumexp(logits, 0, keepdims=True)

    def _log_joint(self, margins: Margins, y: Array) -> Array:
        nll, log_weight = self._each(self.base.nll, margins, y)
        return log_weight - nll

    def nll(self, margins: Margins, y: Array) -> Array:
        return -jax.nn.logsumexp(self._log_joint(margins, y), 0)

    def log_tails(self, margins: Margins, y: Array) -> tuple[Array, Array]:
        (below, above), log_weight = self._each(self.base.log_tails, margins, y)
        return jax.nn.logsumexp(below + log_weight, 0), jax.nn.logsumexp(above + log_weight, 0)

    def metric_diagonal(self, margins: Margins, claim: Array | None = None) -> Array:
        """The information if rows came labelled with their components.

        As in EM, one that has a `claim` on a row beyond its weight must not overshoot by that factor.
        """
        own, log_weight = self._each(lambda inner: list(self.base.metric_diagonal(inner)), margins)
        weight = jnp.exp(log_weight)
        share = weight if claim is None else (weight + claim) / 2
        return jnp.concatenate([each * share for each in (*own, jnp.maximum(1 - weight, 1e-6))])

    def metric(self, margins: Margins) -> Information:
        within = self._each(lambda inner: self.base.metric(inner).correlation, margins)[0]
        pairs = within.transpose(1, 0, 2)[..., None] * jnp.eye(self.k, dtype=within.dtype)[None, :, None]
        correlation = block_diag(pairs.reshape(2 * [self.n_margins - self.k]), jnp.eye(self.k, dtype=within.dtype))
        return Information(jnp.log(jnp.maximum(self.metric_diagonal(margins), 1e-30)), correlation)

    def scoring(self, margins: Margins, y: Array, grad: Array) -> tuple[Array, Array]:
        return grad, self.metric_diagonal(margins, jax.nn.softmax(self._log_joint(margins, y), 0))

    def starts(self, y: Floats, weight: Floats) -> Floats:
        """Components side by side; nested about the median; and on the densest stretches."""
        y, k = np.sort(y), self.k
        nested = [y[int(len(y) * (1 - 2.0**-j) / 2) :][: -(-len(y) // 2**j)] for j in range(k)]
        peaks, rest = [], y
        for _ in range(k - 1):
            size = max(len(rest) // (3 * k), 1)
            first = np.argmin(_on_line(self.base, rest[size - 1 :]) - _on_line(self.base, rest[: len(rest) - size + 1]))
            peaks.append(rest[first : first + size])
            rest = np.delete(rest, np.s_[first : first + size]) if len(rest) > size else rest
        side_by_side = [y[len(y) * j // k : len(y) * (j + 1) // k + 1] for j in range(k)]
        # The jitter parts components that tied labels, or a family with no location, would leave equal.
        jitter = np.linspace(-0.01, 0.01, k)[:, None] * [p.role != "fixed" for p in self.base.params]
        guesses = (
            np.stack([_guess(self.base, part) for part in parts]) for parts in (side_by_side, nested, [*peaks, rest])
        )
        return np.stack([np.append((each + jitter).T, np.zeros(k)) for each in guesses])

    def _parts(self, params: Values) -> tuple[list[Values], Values]:
        """Each component's parameters, and the weights [k, n]."""
        table = params.reshape(-1, self.k, params.shape[-1])
        return [table[:-1, j] for j in range(self.k)], table[-1]

    def limits(self, params: Values) -> tuple[Values, Values]:
        return self.base.limits(params[: -self.k : self.k])

    def _mixed(self, quantity: str, params: Values, y: Values) -> Values:
        components = zip(*self._parts(params), strict=True)
        return sum(weight[None] * self.base.tail(quantity, inner, y) for inner, weight in components)

    @traceable
    def cdf(self, params: Values, y: Values) -> Values:
        return self._mixed("cdf", params, y)

    @traceable
    def sf(self, params: Values, y: Values) -> Values:
        return self._mixed("sf", params, y)

    @traceable
    def quantile(self, params: Values, level: Values) -> Values:
        own = xp(params).stack([self.base.inverse(inner, level) for inner in self._parts(params)[0]])
        return areas.invert(self, params.reshape(len(params), -1), level, own.min(axis=0), own.max(axis=0))

    def landmarks(self, params: Values) -> Values:
        return xp(params).concatenate([self.base.landmarks(inner) for inner in self._parts(params)[0]])

    def _moments(self, moment: str, params: Values) -> Values:
        return xp(params).stack([self.base.compute(moment, inner) for inner in self._parts(params)[0]])

    @traceable
    def mean(self, params: Values) -> Values:
        return (params[-self.k :] * self._moments("mean", params)).sum(axis=0)

    @traceable
    def variance(self, params: Values) -> Values:
        between = (self._moments("mean", params) - self.mean(params)[None]) ** 2
        within = self._moments("variance", params)
        return (params[-self.k :] * (within + xp(params).where(within < np.inf, between, 0))).sum(axis=0)


def _for_each(param: Param, k: int) -> Param:
    least, most = param.least or (_LEAST_SCALE if param.kind == "scale" else None), param.most
    most = most or (_MOST_SHAPE if param.kind == "shape" else None)
    return replace(param, size=k, least=least, most=most, value=param.value and param.value * k)


def _on_line(family: Family, y: Floats) -> Floats:
    support = family.support
    if support.lower < 0:
        return y
    inside = np.clip(y + support.discrete / 2, 1e-6, support.upper - 1e-6)
    return np.log(inside) - np.log1p(-inside / support.upper)


def _guess(family: Family, y: Floats) -> Floats:
    """Rough margins for these labels, from the kinds of the parameters."""
    line = _on_line(family, y)
    centre, log_spread = float(np.median(line)), float(np.log(max(line.std(), 10 * _LEAST_SCALE)))
    by_kind = {"location": centre, "mean": centre, "scale": log_spread, "shape": 1.0}
    if family.params[0].kind == "proportion":
        by_kind["proportion"] = centre if not family.support.discrete else 0.0
    return np.array([by_kind.get(param.kind, 0.0) for param in family.params])
