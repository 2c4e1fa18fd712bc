"""Differentiating through boosting: a run to `jax.grad`, and what that is good for."""

from jaxdist.gradients.refinement import refine
from jaxdist.gradients.replay import Replay
from jaxdist.gradients.uses import Tuned, influence, tune

__all__ = ["Replay", "Tuned", "influence", "refine", "tune"]
