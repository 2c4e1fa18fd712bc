"""One round of boosting, as pure functions to `jit`, `scan`, `vmap` or `grad`."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist.boost import crossfit, draws, scoring
from jaxdist.boost.forest import Forest, add_steps
from jaxdist.boost.intercept import fit_intercept
from jaxdist.boost.learner import SPLITS, Learnt, Lesson, learn, training_steps, with_effects
from jaxdist.boost.line_search import best_scale
from jaxdist.boost.modes import diagnostic_mean, statistics
from jaxdist.boost.objective import Views, map_margins
from jaxdist.boost.problem import Problem, Rows, on_shards
from jaxdist.cache import bounded_jit
from jaxdist.parallel.layout import SHARED, rows_on_axis
from jaxdist.trees import Splits
from jaxdist.trees.sums import largest


class State(NamedTuple):
    """What the next round needs. Margins are standardised, and include intercept and offsets."""

    round: Array  # how many are done
    intercept: Array  # [n_margins]
    shifts: Array  # [n_sets, n_margins]; what calibrates each set of held-out margins. Trees never see it
    margins: Array  # [n_members, n_margins, n_rows]
    effects: Array  # [n_members, n_boosted, n_levels]; the part of the margins that categories' levels gave
    valid_margins: Array | None  # [n_margins, n_valid_rows]; the members' mean

    @property
    def shift(self) -> Array:
        """What calibration adds to the ensemble's intercept."""
        return crossfit.ensemble_shift(self.shifts, len(self.margins))


STATE_SPECS = State._make([SHARED, SHARED, SHARED, rows_on_axis(2), SHARED, rows_on_axis(1)])


class Round(NamedTuple):
    """What a round made and measured."""

    trees: Forest  # [n_members, n_trees], with the learning rate applied
    intercept: Array  # [n_margins], calibrated
    losses: dict[str, Array]  # see `losses`
    diagnostics: dict[str, Array]  # the members' means; [n_boosted] each


Log = tuple[Round, Array | None]  # and the held-out margins, if they are wanted


class Advance(NamedTuple):
    """What a member makes of a round."""

    margins: Array  # [n_margins, n_rows]
    trees: Forest
    diagnostics: dict[str, Array]


def init(problem: Problem, base: Array | np.ndarray | None = None) -> State:
    """The state before any round. Entries of `base` [n_margins] that are not NaN replace fitted intercepts."""
    plan, dtype = problem.plan, problem.train.weight.dtype
    given = np.full(plan.objective.family.n_margins, np.nan, dtype) if base is None else base.astype(dtype)
    return _start(problem, fit_intercept(plan.objective.likelihood, plan.layout, problem.train, given))


@bounded_jit()
@on_shards(SHARED, out_specs=STATE_SPECS)
def _start(problem: Problem, intercept: Array) -> State:
    plan, dtype = problem.plan, intercept.dtype
    return State(
        round=jnp.zeros((), jnp.int32),
        intercept=intercept,
        shifts=jnp.zeros((4 if problem.valid is None and plan.n_members > 1 else 1, len(intercept)), dtype),
        margins=jnp.tile(problem.train.offset + intercept[:, None], (plan.n_members, 1, 1)),
        effects=jnp.zeros((plan.n_members, plan.objective.family.n_boosted, plan.n_levels), dtype),
        valid_margins=None if problem.valid is None else problem.valid.offset + intercept[:, None],
    )


@bounded_jit()
@on_shards(STATE_SPECS, SHARED, out_specs=(STATE_SPECS, SHARED))
def step(problem: Problem, state: State, splits: Splits | None = None) -> tuple[State, Round]:
    """Grow one round of trees for every member. Given a round's `splits`, it only fills their leaves."""
    members = jnp.arange(problem.plan.n_members, dtype=jnp.int32)
    return conclude(problem, state, lax.map(lambda each: member_step(problem, state, *each), (members, splits)))


def member_step(problem: Problem, state: State, member: Array, splits: Splits | None = None) -> Advance:
    """One member's part of a round. It does not wait for the others'."""
    lesson, indices = set_lesson(problem, state, member), jnp.arange(problem.plan.n_learners, dtype=jnp.int32)
    learnt = lax.map(lambda each: learn(problem, lesson, *each), (indices, splits))
    return advance(problem, state, member, lesson, learnt)


def _views(problem: Problem, state: State, member: Array) -> Views:
    held_out = crossfit.out_of_fold(state.margins, problem.train.fold[0])
    return crossfit.views(problem.plan, state.margins[member], held_out)


def set_lesson(problem: Problem, state: State, member: Array) -> Lesson:
    """The start of `member_step`: the member's rows, and their statistics."""
    plan, key = problem.plan, draws.fold_in(problem.settings.seed, state.round, member)
    weight, effects = crossfit.member_weight(plan, problem.train, member), state.effects[member]
    if plan.subsample:
        weight = jnp.where(draws.uniform(key, draws.ROWS, len(weight)) < problem.settings.subsample, weight, 0)
    views = _views(problem, state, member)
    stats = map_margins(plan.objective, partial(statistics, problem, weight), views, len(effects))
    return with_effects(problem, Lesson(stats, weight, None, state.round, key), effects)


def advance(problem: Problem, state: State, member: Array, lesson: Lesson, learnt: Learnt) -> Advance:
    """The end of `member_step`: scaling and applying what its learners, stacked, have `learnt`."""
    settings, weight = problem.boosted, lesson.weight
    factor = settings.learning_rate / settings.unit
    diagnostics = lesson.stats.diagnostics | {"capped": learnt.capped.ravel()}
    if problem.plan.line_search:
        direction = training_steps(problem, learnt.forest.times(1 / settings.unit), learnt.leaf)
        scale = _search_line(problem, _views(problem, state, member), weight, direction)
        factor, diagnostics = factor * scale, diagnostics | {"line_search": scale}
    forest = learnt.forest.times(factor)
    steps = training_steps(problem, forest, learnt.leaf)
    diagnostics["step"] = jnp.sqrt(diagnostic_mean(problem, steps**2, weight))
    diagnostics["largest_step"] = largest(jnp.where(weight[None] > 0, jnp.abs(steps), 0))
    return Advance(add_steps(state.margins[member], steps), forest, diagnostics)


def conclude(problem: Problem, state: State, members: Advance) -> tuple[State, Round]:
    """End a round, given every member's part of it, stacked."""
    state = _after(problem, state, members.trees, members.margins)
    diagnostics = lax.stop_gradient(jax.tree.map(crossfit.mean, members.diagnostics))
    return state, Round(members.trees, state.intercept + state.shift, losses(problem, state), diagnostics)


def _after(problem: Problem, state: State, trees: Forest, margins: Array) -> State:
    """The state after a round whose `trees` have taken the training rows to these `margins`."""
    state = state._replace(round=state.round + 1, margins=margins)
    if trees.effect is not None:
        state = state._replace(effects=state.effects + trees.effect.reshape(state.effects.shape))
    if problem.valid is not None and state.valid_margins is not None:
        steps = crossfit.mean(trees.added(problem.valid.features))
        state = state._replace(valid_margins=add_steps(state.valid_margins, steps))
    return state._replace(shifts=recalibrate(problem, state)) if problem.plan.calibrate else state


@bounded_jit(4)
@on_shards(STATE_SPECS, SHARED, out_specs=STATE_SPECS)
def catch_up(problem: Problem, state: State, forest: Forest) -> State:
    """The state in which growing `forest` from `state` ended."""

    def one_round(state: State, trees: Forest) -> tuple[State, None]:
        return _after(problem, state, trees, add_steps(state.margins, trees.added(problem.train.features))), None

    return lax.scan(one_round, state, forest)[0]


def run(problem: Problem, rates: Array, splits: Splits | None = None) -> tuple[State, Round]:
    """A round for each row of `rates` [n_rounds, n_margins], and their records stacked. `splits` are a forest's.

    Reverse mode keeps only each round's margins and splits, and computes the rest again.
    """

    @partial(jax.checkpoint, policy=jax.checkpoint_policies.save_only_these_names(SPLITS))
    def one_round(state: State, given: tuple[Array, Splits | None]) -> tuple[State, Round]:
        return step(problem.with_settings(learning_rate=given[0]), state, given[1])

    return lax.scan(one_round, init(problem), (rates, splits))


def _search_line(problem: Problem, views: Views, weight: Array, direction: Array) -> Array:
    """The best multiple of `direction` for each margin: one for all, unless it would take a margin past its cap."""
    settings, y = problem.boosted, problem.train.y

    def row_losses(scale: Array) -> Array:
        moved = (add_steps(margins, scale * jnp.where(mask[: len(direction)], direction, 0)) for mask, margins in views)
        return sum((problem.plan.objective.loss(margins, y) for margins in moved), jnp.zeros_like(weight))

    scale = best_scale(row_losses, weight)
    cap, size = (
        settings.rule.max_step / settings.unit,
        largest(jnp.where(problem.train.weight[None] > 0, abs(direction), 0)),
    )
    over = (scale * size > cap) & (scale > 1)
    return jnp.where(over, jnp.maximum(jnp.where(over, cap, 1) / jnp.where(over, size, 1), 1), scale)


def recalibrate(problem: Problem, state: State) -> Array:
    """The state's `shifts`, one step nearer to those that suit the held-out rows."""
    objective, rows, shifts = problem.plan.objective, problem.train, state.shifts
    improve = partial(scoring.recalibrate, objective)
    if problem.valid is not None and state.valid_margins is not None:
        return improve(problem.valid.y, state.valid_margins, problem.valid.weight, shifts[0])[None]
    if problem.plan.n_members == 1:
        return shifts
    if rows.paired is None:
        sets = crossfit.calibration_sets(state.margins, rows.fold, rows.weight)
        return lax.map(lambda each: improve(rows.y, *each), (*sets, shifts))
    sets = crossfit.calibration_sets(*(each[..., rows.paired] for each in (state.margins, rows.fold, rows.weight)))
    of_pairs = lax.map(lambda each: improve(rows.y[rows.paired], *each), [each[1:] for each in (*sets, shifts)])
    return jnp.vstack(
        [improve(rows.y, crossfit.out_of_fold(state.margins, rows.fold[0]), rows.weight, shifts[0]), of_pairs]
    )


def watched_margins(problem: Problem, state: State) -> tuple[Array, Rows] | None:
    """The calibrated margins and the rows that decide stopping, if any are held out."""
    if problem.valid is not None and state.valid_margins is not None:
        return state.valid_margins + state.shifts[0][:, None], problem.valid
    if problem.plan.n_members > 1:
        return crossfit.out_of_fold(state.margins, problem.train.fold[0]) + state.shifts[0][:, None], problem.train
    return None


def logged(problem: Problem, state: State, outcome: Round, keep_watched: bool) -> tuple[State, Log]:
    watched = watched_margins(problem, state) if keep_watched else None
    return state, (outcome, watched[0] if watched else None)


@bounded_jit()
@on_shards(STATE_SPECS, out_specs=SHARED)
def losses(problem: Problem, state: State) -> dict[str, Array]:
    """Mean losses after calibration, in the units of y: `train_nll`, and `eval_nll` or else `oof_nll`.

    Training on the CRPS adds the like for that.
    """
    scored = {"train": (crossfit.mean(state.margins) + state.shift[:, None], problem.train)}
    if watched := watched_margins(problem, state):
        scored["oof" if problem.valid is None else "eval"] = watched
    return {
        f"{rows}_{objective.scoring_rule}": scoring.mean_loss(objective, *each)
        for objective in dict.fromkeys([problem.plan.objective.likelihood, problem.plan.objective])
        for rows, each in scored.items()
    }
