"""Special functions whose first and second derivatives stay accurate in float32.

Textbook likelihoods subtract nearly equal terms, so their shape gradients are 1% wrong from a shape of
about 400. The families are written with these functions instead. Wherever a `where` picks a branch, the
other branch gets a harmless input: a singular one would turn the derivative into NaN.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxdist.arrays import Values, xp

T = TypeVar("T")

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)

# B₂ₖ / (2k (2k − 1)), with B the Bernoulli numbers.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)


def by_precision(x: Array, single: T, double: T) -> T:
    return double if jnp.result_type(x) == jnp.float64 else single


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """c₀ + c₁x + c₂x² + ..."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


# The built-in derivatives of the next three functions round to 0 in the tails.


@jax.custom_jvp
def expm1(x: Array) -> Array:
    """eˣ − 1."""
    return jnp.expm1(x)


@jax.custom_jvp
def sigmoid(x: Array) -> Array:
    """1 / (1 + e⁻ˣ)."""
    return jax.nn.sigmoid(x)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """ln(1 + eˣ)."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


@jax.custom_jvp
def exp_excess(x: Array) -> Array:
    """eˣ − 1 − x."""
    taylor = [1 / math.factorial(k + 2) for k in range(by_precision(x, 7, 14))]
    return jnp.where(jnp.abs(x) < 0.5, x * x * _polynomial(taylor, x), jnp.exp(x) - 1 - x)


@jax.custom_jvp
def softplus_gap(v: Array, d: Array) -> Array:
    """softplus(v + d) − softplus(v)."""
    relative = sigmoid(v) * expm1(d)
    return jnp.where(relative > -0.5, jnp.log1p(relative), jnp.log(sigmoid(-v) + sigmoid(v) * jnp.exp(d)))


expm1.defjvps(lambda dx, _, x: dx * jnp.exp(x))
sigmoid.defjvps(lambda dx, _, x: dx * sigmoid(x) * sigmoid(-x))
softplus.defjvps(lambda dx, _, x: dx * sigmoid(x))
exp_excess.defjvps(lambda dx, _, x: dx * expm1(x))
softplus_gap.defjvps(
    lambda dv, _, v, d: dv * (sigmoid(v) * expm1(d) * sigmoid(-v - d)),
    lambda dd, _, v, d: dd * sigmoid(v + d),
)


def stirling_error(log_x: Array) -> Array:
    """ln Γ(x) − (x − ½) ln x + x − ½ ln 2π, from ln x."""
    # The series needs a large argument, so a small one is shifted up by Γ(x + 1) = x Γ(x).
    shift = by_precision(log_x, 4, 10)
    small = log_x < math.log(shift)
    log_small = jnp.where(small, log_x, 0)
    x = jnp.exp(log_small)
    log_shifted = jnp.log(x + shift)
    rising = math.prod((x + k for k in range(2, shift)), start=x + 1)
    unshift = (x + shift - 0.5) * log_shifted - shift - (x + 0.5) * log_small - jnp.log(rising)

    inverse = jnp.exp(-jnp.where(small, log_shifted, log_x))
    series = inverse * _polynomial(_STIRLING[: by_precision(log_x, 5, 8)], inverse * inverse)
    return series + jnp.where(small, unshift, 0)


def log1p_ratio(x: Array) -> Array:
    """ln(1 + x) / x on [0, 1]. Near 0 autodiff of the quotient would cancel its slope away."""
    small = x < 1 / 8
    series = [(-1) ** k / (k + 1) for k in range(by_precision(x, 11, 21))]
    large = jnp.where(small, 1, x)
    return jnp.where(small, _polynomial(series, x), jnp.log1p(large) / large)


def times_log1p(log_a: Array, log_x: Array) -> Array:
    """a · ln(1 + x / a), from ln a and ln x. It tends to x as a grows."""
    log_ratio = log_x - log_a
    small = log_ratio < 0
    near_limit = jnp.exp(log_x) * log1p_ratio(jnp.exp(jnp.where(small, log_ratio, 0)))
    return jnp.where(small, near_limit, jnp.exp(log_a) * softplus(log_ratio))


def information_of_shape(log_x: Array) -> Array:
    """x²ψ′(x) − x, from ln x: a Gamma's information about its log shape. It falls from 1 to ½."""
    tangent = (jnp.ones_like(log_x),)
    slope, bend = jax.jvp(lambda at: jax.jvp(stirling_error, (at,), tangent)[1], (log_x,), tangent)
    return 0.5 + bend - slope


# The functions below take NumPy arrays as well.


def log1pexp(x: Values) -> Values:
    """`softplus`."""
    return softplus(x) if isinstance(x, jax.Array) else np.logaddexp(0, x)


def exp_minus_one(x: Values) -> Values:
    return expm1(x) if isinstance(x, jax.Array) else np.expm1(x)


def log1mexp(x: Values) -> Values:
    """ln(1 − eˣ) for x < 0."""
    library, near = xp(x), x > -0.7
    of_near = library.log(-exp_minus_one(library.where(near, x, -1)))
    return library.where(near, of_near, library.log1p(-library.exp(library.where(near, -1, x))))


def tame_exp(x: Values, limit: float = 30.0) -> Values:
    """eˣ, going on straight past the limit. Only densities below exp(−10¹²) change, and their gradients stay finite."""
    over = x > limit
    return xp(x).exp(xp(x).where(over, limit, x)) * xp(x).where(over, 1 + x - limit, 1)


def log_ndtr(x: Values) -> Values:
    """ln Φ(x). The built-in one's second derivative has the wrong sign by x = −100."""
    if not isinstance(x, jax.Array):
        return scipy.special.log_ndtr(x)
    far, positive = x < -by_precision(x, 6, 20), x > 0
    out = jnp.where(far, x, -6)
    mills = _polynomial([(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(9)], 1 / (out * out))
    tail = jax.lax.erfc(jnp.where(far, 0, jnp.where(positive, x, -x)) * 2**-0.5) / 2
    near = jnp.where(positive, jnp.log1p(-tail), jnp.log(jnp.where(positive, 1, tail)))
    return jnp.where(far, jnp.log(-mills / out) - out * out / 2 - HALF_LOG_2PI, near)
