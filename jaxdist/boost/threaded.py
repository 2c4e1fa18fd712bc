"""Rounds on a CPU with a thread for each member, or for each tree of a lone member.

Compiled code would take them one after the other, mostly on one core.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxdist.boost.learner import Learnt, Lesson, learn
from jaxdist.boost.problem import Problem
from jaxdist.boost.rounds import Advance, Log, State, advance, conclude, logged, member_step, set_lesson
from jaxdist.cache import bounded_jit
from jaxdist.threads import Threads, n_cores

T = TypeVar("T")

_FEWEST_CELLS = 2**18  # rows times features times margins
_MOST_ROWS = 2**21  # beyond which threads take much memory, and fetching it costs most of what they gain
_LONE: Any = np.int32(0)

_member_step = bounded_jit()(member_step)
_set_lesson = bounded_jit()(set_lesson)
_learn = bounded_jit()(learn)


def is_worthwhile(problem: Problem) -> bool:
    """Whether a round has parts, and they take long enough to repay a thread each."""
    plan, bins = problem.plan, problem.train.features.bins
    suits = bins.size * plan.objective.family.n_boosted >= _FEWEST_CELLS and bins.shape[1] <= _MOST_ROWS
    return plan.layout.on_one_cpu and plan.n_members * plan.n_learners > 1 and suits and n_cores() > 1


def stretch(problem: Problem, state: State, rates: Any, n_rounds: Any, keep_watched: bool) -> tuple[State, Log]:
    """As `loop.stretch`."""
    plan, logs = problem.plan, []
    one_round, n_parts = (_by_member, plan.n_members) if plan.n_members > 1 else (_by_learner, plan.n_learners)
    # With a few more threads than cores, none idles while the last part runs.
    with Threads(3 * n_cores()) as threads:
        for rate in rates[:n_rounds]:
            at_rate = problem.with_settings(learning_rate=rate)
            state, log = one_round(partial(_each_part, threads, n_parts), at_rate, state, keep_watched)
            logs.append(log)
    outcomes, watched = _stacked(np, logs)
    return state, (outcomes, jax.device_put(watched))


def _each_part(threads: Threads, n_parts: int, function: Callable[..., T], *arguments: Any) -> list[T]:
    def finished(index: int) -> T:
        return jax.block_until_ready(function(*arguments, np.int32(index)))

    others = threads.map(finished, range(1, n_parts))
    return [finished(0), *others]


def _by_member(each_part: Callable[..., Any], problem: Problem, state: State, keep_watched: bool) -> tuple[State, Log]:
    return _conclude(problem, state, each_part(_member_step, problem, state), keep_watched)


def _by_learner(each_part: Callable[..., Any], problem: Problem, state: State, keep_watched: bool) -> tuple[State, Log]:
    lesson = jax.block_until_ready(_set_lesson(problem, state, _LONE))
    return _conclude_alone(problem, state, lesson, each_part(_learn, problem, lesson), keep_watched)


@bounded_jit(static_argnums=3)
def _conclude(problem: Problem, state: State, members: list[Advance], keep_watched: bool) -> tuple[State, Log]:
    return logged(problem, *conclude(problem, state, _stacked(jnp, members)), keep_watched)


@bounded_jit(static_argnums=4)
def _conclude_alone(
    problem: Problem, state: State, lesson: Lesson, learnt: list[Learnt], keep_watched: bool
) -> tuple[State, Log]:
    return _conclude(problem, state, [advance(problem, state, _LONE, lesson, _stacked(jnp, learnt))], keep_watched)


def _stacked(library: Any, trees: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: library.stack(parts), *trees)
