from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxdist.data.bins import assign_bins, count_bins, find_edges, round_up


def binned(values, max_bins=255, weight=None):
    X = np.asarray(values)[:, None]
    edges = find_edges(X, np.ones(len(X)) if weight is None else weight, max_bins)[0]
    return edges[0, : count_bins(edges)[0] - 1], np.asarray(assign_bins(X, partial(round_up, edges)))[0]


def test_thresholds_lie_midway_and_missing_values_get_bin_zero():
    edges, bins = binned([4.0, 0, np.nan, 1, 4])
    assert_array_equal(edges, [0.5, 2.5])
    assert_array_equal(bins, [3, 1, 0, 2, 3])


@pytest.mark.parametrize(
    "values",
    [[1, np.nextafter(1, 2), np.nextafter(1, 2) + 3e-16], [-np.inf, 0, np.inf], [-1.7e308, 1.6e308, 1.7e308]],
)
def test_awkward_neighbours_stay_apart(values):
    assert_array_equal(binned(values)[1], [1, 2, 3])


@pytest.mark.parametrize("max_bins", [2, 16, 255, 256, 1023])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bins_hold_equal_shares_and_match_a_plain_search(rng, max_bins, dtype):
    values = rng.lognormal(size=20_000).astype(dtype)
    edges, bins = binned(values, max_bins)
    assert_array_equal(bins, np.searchsorted(edges, values, side="right") + 1)
    assert len(edges) == max_bins - 1
    assert np.ptp(np.bincount(bins)[1:]) <= 3


def test_a_common_value_leaves_the_other_bins_to_the_rest(rng):
    edges, bins = binned(np.concatenate([np.zeros(19_000), rng.uniform(1, 2, 1000)]), 32)
    assert len(edges) == 31
    assert np.bincount(bins)[1] == 19_000


def test_weights_mean_repeated_rows(rng):
    values, weight = rng.normal(size=2000), rng.integers(0, 4, 2000)
    assert_array_equal(binned(values, 64, weight.astype(float))[0], binned(np.repeat(values, weight), 64)[0])
