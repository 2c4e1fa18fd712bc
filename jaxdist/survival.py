"""Scores for right-censored times. `jaxdist.metrics` exports them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxdist.data.censored import Censored
from jaxdist.data.dataset import weights
from jaxdist.data.labels import column
from jaxdist.distribution import Distribution
from jaxdist.host import Floats, Indices
from jaxdist.messages import UndefinedError


def _follow_up(y: Any, distribution: Distribution, sample_weight: Any) -> tuple[Floats, np.ndarray, Floats]:
    """Times, whether each ended in an event, and weights."""
    if not isinstance(distribution, Distribution):
        raise TypeError("A metric takes the labels first, then the result of predict_distribution.")
    if distribution.family.n_targets or distribution.family.classes:
        raise UndefinedError(f"This is a score for times, which {distribution.family} does not predict.")
    y = y if isinstance(y, Censored) else Censored(y, y)
    if not (y.exact | (y.upper == np.inf)).all():
        raise ValueError("This score takes exact and right-censored times only. metrics.nll and crps take any.")
    time = column(y.lower, len(distribution if distribution.margins.ndim > 1 else y), "y")
    return time, y.exact, weights(sample_weight, len(y))


def concordance(y: Any, distribution: Distribution, sample_weight: Any = None) -> float:
    """Harrell's C: of the pairs whose order is known, the share that the predicted medians put in it. Ties count ½.

    Higher is better, so as an `eval_metric` use 1 less this.
    """
    time, event, weight = _follow_up(y, distribution, sample_weight)
    rank = np.unique(np.broadcast_to(distribution.median(), time.shape), return_inverse=True)[1]
    # A row that was censored at the time of an event outlived it.
    place = np.unique(2 * np.unique(time, return_inverse=True)[1] + ~event, return_inverse=True)[1]
    at_place = np.bincount(place, weight)
    n_pairs = (weight * event) @ (at_place.sum() - np.cumsum(at_place))[place]
    if not n_pairs > 0:
        raise ValueError("No pair of rows has a known order, since no event comes before another row's time.")
    right, wrong = ((weight * event) @ _later_and_higher(place, each, weight) for each in (rank, rank.max() - rank))
    return float(0.5 + (right - wrong) / (2 * n_pairs))


def _later_and_higher(place: Indices, rank: Indices, weight: Floats) -> Floats:
    """For each row, the weight of those with a later place and a higher rank, counted by the bits of the ranks."""
    order, total = np.lexsort((rank, -place)), np.zeros(len(rank))
    for bit in reversed(range(int(rank.max()).bit_length())):
        order = order[np.argsort(rank[order] >> bit + 1, kind="stable")]
        prefix, is_set = rank[order] >> bit + 1, rank[order] >> bit & 1
        before = np.concatenate([[0], np.cumsum(weight[order] * is_set)])
        total[order] += (1 - is_set) * (before[:-1] - before[np.searchsorted(prefix, prefix)])
    return total


def brier(y: Any, distribution: Distribution, sample_weight: Any = None, *, times: ArrayLike | None = None) -> float:
    """The squared error of P(Y > t), averaged over `times`: by default the deciles of the events. Lower is better.

    Rows stand in for those censored before them, by the inverse of a Kaplan-Meier estimate from y (Graf et al. 1999).
    That assumes that censoring does not depend on the features.
    """
    time, event, weight = _follow_up(y, distribution, sample_weight)
    if times is None and not event.any():
        raise ValueError("y holds no events, so give the times to score.")
    grid = np.quantile(time[event], np.arange(1, 10) / 10) if times is None else np.ravel(times).astype(float)
    distinct, which = np.unique(time, return_inverse=True)
    lost, ended = np.bincount(which, weight * ~event), np.bincount(which, weight)
    at_risk = lost + np.append(np.cumsum(ended[::-1])[-2::-1], 0)  # events come before censoring at their time
    followed = np.append(1, np.cumprod(1 - lost / np.where(at_risk > 0, at_risk, 1)))
    at_grid = followed[np.searchsorted(distinct, grid, side="right"), None]
    if not (at_grid > 0).all():
        raise ValueError(f"No row is followed past {distinct[-1]:g}, so later times cannot be scored.")
    survival, alive = distribution.sf(grid[:, None]), time[None] > grid[:, None]
    died = event / np.maximum(followed[which], np.finfo(float).tiny)
    errors = np.where(alive, (1 - survival) ** 2 / at_grid, survival**2 * died[None])
    return float(np.average(errors.mean(axis=0), weights=weight))
