"""Boosting joins families to trees. The names here are the pure layer below `jaxdist.fit`.

>>> import jax, numpy as np
>>> X = np.linspace(0, 1, 100)[:, None]
>>> problem = prepare(X, np.sin(6 * X[:, 0]), "normal")
>>> state, rounds = jax.lax.scan(lambda state, _: step(problem, state), init(problem), length=20)
>>> rounds.losses["train_nll"].shape
(20,)
"""

from jaxdist.boost.forest import apply_forest
from jaxdist.boost.job import prepare
from jaxdist.boost.problem import Plan, Problem, Rows, Settings
from jaxdist.boost.rounds import Round, State, init, losses, run, step

__all__ = [
    "Plan", "Problem", "Round", "Rows", "Settings", "State", "apply_forest", "init", "losses", "prepare", "run",
    "step",
]  # fmt: skip
