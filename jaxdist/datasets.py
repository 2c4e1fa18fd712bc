"""Generated problems whose true distributions are known.

>>> X, y, truth = sine(500, seed=1)
>>> truth([[0.25]])
normal(mu=[1.], sigma=[0.175])
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxdist.distribution import Distribution
from jaxdist.host import Floats
from jaxdist.messages import unknown

__all__ = ["Synthetic", "sine", "surface"]


class Synthetic(NamedTuple):
    X: Floats
    y: Floats
    truth: Callable[[Any], Distribution]  # from any rows to their distributions


def _draw(X: Floats, truth: Callable[[Any], Distribution], generator: np.random.Generator) -> Synthetic:
    return Synthetic(X, truth(X).sample(generator), truth)


def _sine(noise: str, X: Any) -> Distribution:
    x = np.asarray(X, float).reshape(len(X), -1)[:, 0]
    mean, sigma = np.sin(2 * np.pi * x), 0.05 + 0.5 * x
    if noise == "laplace":
        return Distribution.of("laplace", mu=mean, scale=sigma / np.sqrt(2))
    return Distribution.of("normal", mu=mean, sigma=sigma)


def sine(n_rows: int = 1000, seed: int = 0, *, noise: Literal["normal", "laplace"] = "normal") -> Synthetic:
    """x uniform on [0, 1], mean sin 2πx, and standard deviation 0.05 + 0.5x under either kind of `noise`."""
    if noise not in ("normal", "laplace"):
        raise ValueError(unknown("noise", noise, ("normal", "laplace")))
    generator = np.random.default_rng(seed)
    return _draw(generator.uniform(size=(n_rows, 1)), partial(_sine, noise), generator)


def _surface(X: Any) -> Distribution:
    across, up = np.asarray(X, float).T
    return Distribution.of("normal", mu=np.sin(2 * np.pi * across) * np.cos(2 * np.pi * up), sigma=0.1 + 0.3 * up)


def surface(n_rows: int = 2000, seed: int = 0) -> Synthetic:
    """Mean sin 2πx₀ · cos 2πx₁ on the unit square. Noise and data vary along different axes.

    The Normal noise has σ = 0.1 + 0.3x₁, and only a tenth of the rows lie where x₀ > ½.
    """
    generator = np.random.default_rng(seed)
    X = generator.uniform(size=(n_rows, 2))
    X[:, 0] = np.interp(X[:, 0], [0, 0.9, 1], [0, 0.5, 1])
    return _draw(X, _surface, generator)
