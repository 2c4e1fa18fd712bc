"""Base learners other than trees. Pass one to `fit` as `learner=`."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import jax.numpy as jnp
from jax import Array

from jaxdist.trees.sums import product

__all__ = ["ALL", "Learner", "Linear"]


@runtime_checkable
class Learner(Protocol):
    """A regression that is fitted to one margin's Newton steps in every round.

    Both methods are pure JAX functions. `X` [n_rows, n_features] is standardised, with 0 for a missing value
    or a category, and held within the training range. A learner must be hashable, as a frozen dataclass is.
    """

    def fit(self, X: Array, target: Array, weight: Array, penalty: Array, key: Array) -> Array:
        """One array of a fixed shape, chosen to make Σ weight · (target − prediction)² small.

        Rows of no weight must not count. `penalty` is λ on the scale of the weights; `key` is a fresh JAX key.
        """
        ...

    def predict(self, fitted: Array, X: Array) -> Array:
        """[n_rows]"""
        ...


@dataclass(frozen=True)
class Linear:
    """Ridge regression on every feature. Boosting it converges to the generalised linear model."""

    def fit(self, X: Array, target: Array, weight: Array, penalty: Array, key: Array) -> Array:
        design = jnp.pad(X, ((0, 0), (1, 0)), constant_values=1)
        weighted = design.T * weight[None]
        gram = product(weighted, design)
        ridge = penalty + 1e-6 * gram[0, 0]  # never quite 0, since features may be collinear
        return jnp.linalg.solve(gram + ridge * jnp.eye(len(gram)), product(weighted, target))

    def predict(self, fitted: Array, X: Array) -> Array:
        return fitted[0] + jnp.dot(X, fitted[1:], precision="highest")


ALL: dict[str, Learner] = {"linear": Linear()}
