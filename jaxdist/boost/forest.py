"""What rounds leave behind: trees, or the terms of another base learner."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdist.learners import Learner
from jaxdist.trees import Features, Tree, add_effects


@jax.tree_util.register_static
@dataclass(frozen=True)
class Code:
    """Carries a learner through `jit` inside a pytree."""

    learner: Learner


class Term(NamedTuple):
    """One margin's step by a `Learner`. In a forest its arrays lead with [n_rounds, n_members, n_margins]."""

    code: Code
    value: Array  # a constant
    factor: Array  # on the learner's predictions
    fitted: Array
    effect: Array | None = None  # [n_levels]

    def times(self, factor: Array) -> "Term":
        effect = None if self.effect is None else self.effect * factor[..., None]
        return self._replace(value=self.value * factor, factor=self.factor * factor, effect=effect)

    def evaluate(self, features: Features) -> Array:
        """[n_rows]"""
        assert features.inputs is not None
        step = self.value + self.factor * self.code.learner.predict(self.fitted, features.inputs.T)
        return (
            step if self.effect is None or features.codes is None else step + add_effects(self.effect, features.codes)
        )

    def added(self, features: Features) -> Array:
        """What one round's terms add to the margins, [n_members, n_margins, n_rows]."""
        return jax.vmap(jax.vmap(lambda term: term.evaluate(features)))(self)

    @property
    def coefficients(self) -> dict[str, Array | None]:
        return {"value": self.value, "factor": self.factor, "effect": self.effect}

    @property
    def reads_inputs(self) -> bool:
        return True


Forest = Tree | Term


def add_steps(margins: Array, steps: Array) -> Array:
    """Both are [..., n_margins, n_rows], but `steps` may stop short of the margins that no learner moves."""
    missing = margins.shape[-2] - steps.shape[-2]
    return margins + (jnp.pad(steps, [(0, 0)] * (steps.ndim - 2) + [(0, missing), (0, 0)]) if missing else steps)


def apply_forest(forest: Forest, features: Features, margins: Array) -> Array:
    """Add a forest, round by round, to `margins` [n_members, n_margins, n_rows]."""

    def one_round(total: Array, each: Forest) -> tuple[Array, None]:
        return add_steps(total, each.added(features).astype(total.dtype)), None

    return lax.scan(one_round, margins, forest)[0]
