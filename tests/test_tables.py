"""Features as they really arrive."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxdist
from jaxdist.data.tables import Schema
from tests.helpers import PLAIN, simulate

X, y = simulate()
FRAME = pd.DataFrame(X, columns=list("abcd"))


def fit(X, y=y, **settings):
    return jaxdist.fit(X, y, config=PLAIN, **settings)


def with_column(values, j=0):
    changed = X.copy()
    changed[:, j] = values
    return changed


@pytest.mark.parametrize("like", ["low", "high", "neither"])
def test_missing_values_learn_their_direction(rng, like):
    missing = rng.random(len(X)) < 0.2
    level = {"low": 0, "high": 5, "neither": -5}[like]
    labels = np.where(missing, level, 5 * (X[:, 0] > 0.5)) + rng.normal(0, 0.5, len(X))
    model = fit(with_column(np.where(missing, np.nan, X[:, 0])), labels, learning_rate=0.3)
    assert model.predict(with_column(np.nan)).mean() == pytest.approx(level, abs=0.2)


@pytest.mark.parametrize(("cut", "level"), [(0.2, 5), (0.8, 0)])
def test_a_gap_never_seen_in_training_follows_the_heavier_side(rng, cut, level):
    model = fit(X, 5 * (X[:, 0] > cut) + rng.normal(0, 0.5, len(X)), learning_rate=0.3)
    assert model.predict(with_column(np.nan)).mean() == pytest.approx(level, abs=0.3)


def test_empty_and_constant_columns_are_never_split_on():
    useless = np.column_stack([np.full(len(X), np.nan), X[:, :2], np.ones(len(X))])
    assert set(fit(useless).trees()["feature"]) == {"", "x1", "x2"}
    assert np.ptp(fit(useless[:, [0, 3, 0, 3]]).predict(X)) == 0


def test_infinities_are_the_largest_and_smallest_values():
    ends = np.select([X[:, 0] < 0.1, X[:, 0] > 0.9], [-1, 1])
    infinite, finite = (with_column(np.where(ends, np.copysign(size, ends), X[:, 0])) for size in (np.inf, 9.0))
    assert_array_equal(fit(infinite).predict(infinite), fit(finite).predict(finite))
    assert_array_equal(fit(X).predict(infinite), fit(X).predict(finite))


@pytest.mark.parametrize(
    "convert",
    [lambda f: f, lambda f: f.astype(object), lambda f: f.to_numpy(), pl.from_pandas, pa.Table.from_pandas],
    ids=["pandas", "objects", "object array", "polars", "arrow"],
)
def test_nullable_and_boolean_columns(convert):
    gaps = np.arange(len(X)) % 7 == 0
    clean = np.column_stack([np.round(9 * X[:, 0]), X[:, 1], X[:, 0] > 0.5, X[:, 1] > 0.5])
    clean[gaps, :3] = np.nan
    frame = pd.DataFrame(clean, columns=list("abcd")).astype({"a": "Int64", "b": "Float64", "c": "boolean", "d": bool})
    assert_array_equal(fit(convert(frame)).predict_params(convert(frame)), fit(clean).predict_params(clean))


@pytest.mark.parametrize("form", ["seconds", "datetime64", "pandas", "time zone", "polars"])
def test_times_one_second_apart_stay_distinct(rng, form):
    seconds = 1_700_000_000 + np.arange(1000) % 4
    times = seconds.astype("datetime64[s]")
    table = {
        "seconds": seconds,
        "datetime64": times,
        "pandas": pd.DataFrame({"t": times}),
        "time zone": pd.DataFrame({"t": pd.DatetimeIndex(times, tz="UTC").tz_convert("Asia/Tokyo")}),
        "polars": pl.DataFrame({"t": times.astype("datetime64[ms]")}),
    }[form]
    model = fit(table, 10.0 * (seconds % 2) + rng.normal(size=1000), learning_rate=0.5)
    assert_allclose(model.predict(table)[:4], [0, 10, 0, 10], atol=0.3)
    assert_array_equal(model.predict(seconds), model.predict(table))


def test_columns_are_matched_by_name():
    model = fit(FRAME, pd.DataFrame({"y": y}))
    assert_array_equal(model.predict(FRAME[list("dcba")].assign(extra="text")), fit(X).predict(X))
    with pytest.raises(ValueError, match="lacks the column 'c'"):
        model.predict(FRAME.drop(columns="c"))
    with pytest.raises(ValueError, match="has 3 columns, but the model has 4"):
        model.predict(X[:, :3])


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (X, y[:-1], "one value for each of the 1000 rows"),
        (X[:0], y[:0], "X is empty"),
        (X[None], y, r"shape \(rows, features\)"),
        (X, ["many"] * 1000, "y must hold numbers"),
        (FRAME.set_axis(list("abca"), axis=1), y, "'a'"),
    ],
    ids=["short y", "empty", "three axes", "text y", "repeated name"],
)
def test_bad_tables_are_named(features, labels, message):
    with pytest.raises(ValueError, match=message):
        fit(features, labels)


def test_a_frame_that_uses_an_arrays_names_is_matched_by_them():
    model = fit(X)
    assert_array_equal(model.predict(FRAME.set_axis(["x0", "x1", "x2", "x3"], axis=1).iloc[:, ::-1]), model.predict(X))


def test_dates_as_objects_equal_datetimes_and_numbers_do_not_pass_for_them():
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(np.round(400 * X[:, 0]), "D")).where(X[:, 1] < 0.9)
    model, frame = fit(FRAME.assign(a=days.dt.date)), FRAME.assign(a=days)
    assert_array_equal(model.predict(frame), fit(frame).predict(frame))
    with pytest.raises(ValueError, match="Column 'a' of X must hold dates or times"):
        model.predict(FRAME)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (FRAME["a"].astype(object).where(FRAME.index != 5, "?"), r"the text '\?' among its numbers"),
        (FRAME["a"].astype(str).where(FRAME.index != 5, "n/a"), "the text 'n/a' among its numbers"),
        ((900 * FRAME["a"]).astype(int).astype(str), r"text such as '\d+'"),
        ((9000 * FRAME["a"]).map("${:,.2f}".format), r"text such as '\$"),
        (FRAME["a"].map("{:.1%}".format), "text such as '.*%'"),
        (FRAME["a"].astype(str).str.replace(".", ","), "text such as '0,"),
        (pd.date_range("2020", periods=1000).astype(str), "text such as '2020-01-01'"),
    ],
)
def test_measurements_held_as_text_do_not_become_categories(column, message):
    with pytest.raises(ValueError, match=f"Column 'a' of X holds {message}"):
        fit(FRAME.assign(a=column))


ROUNDED = FRAME.round(3).assign(a=lambda frame: frame["a"].where(frame.index % 9 > 0))


@pytest.mark.parametrize(
    "untidy",
    [
        ROUNDED.astype(str),
        ROUNDED.map(lambda value: "" if value != value else f" {value:.3f} "),
        ROUNDED.map(lambda value: str(value) if value > 0.5 else value).astype(object),
        ROUNDED.map(lambda value: None if value != value else Decimal(str(value))),
        pl.from_pandas(ROUNDED).cast(pl.String),
        pl.from_pandas(ROUNDED).cast(pl.String).cast(pl.Decimal(scale=3)),
        ROUNDED.to_numpy().astype(str),
        ROUNDED.astype(pd.SparseDtype(float)),
        ROUNDED.set_axis([3, 1.5, None, True], axis=1),
        ROUNDED.set_axis(pd.MultiIndex.from_product([["p", "q"], [1, 2]]), axis=1),
        sparse.csr_array(ROUNDED.to_numpy()),
        sparse.coo_matrix(ROUNDED.to_numpy()),
        ROUNDED.to_numpy().tolist(),
    ],
    ids=[
        "text", "padded text", "mixed", "decimals", "polars text", "polars decimals", "text array", "sparse columns",
        "names of other types", "nested names", "csr", "coo", "lists",
    ],
)  # fmt: skip
def test_untidy_numbers_give_the_clean_result(untidy):
    assert_array_equal(fit(untidy).predict_params(untidy), fit(ROUNDED).predict_params(ROUNDED))


def test_text_that_is_codes_stays_categorical():
    codes = (900 * FRAME["a"]).astype(int)
    frame = pd.DataFrame({"padded": codes.map("{:04}".format), "marked": codes.astype(str), "few": ["1", "2+"] * 500})
    assert list(Schema.of(frame, ["marked"]).categories) == ["padded", "marked", "few"]


@pytest.mark.parametrize("value", [[1, 2], {"a": 1}, 1j, object()], ids=["list", "dict", "complex", "object"])
def test_a_column_of_other_things_is_named(value):
    with pytest.raises(ValueError, match="Column 'b' of X"):
        fit(FRAME.assign(b=[value] * len(FRAME)))


def test_one_row_and_none():
    with pytest.raises(ValueError, match=r"y is constant \(.* in 1 row\)"):
        fit(FRAME[:1], y[:1])
    model = fit(FRAME)
    assert [model.predict(FRAME[:n]).shape for n in (0, 1)] == [(0,), (1,)]
    with pytest.raises(ValueError, match="Pass a single row as a table"):
        model.predict(FRAME.iloc[0])


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"max_depth": 12, "max_bins": 4095}, "histograms: lower max_depth, max_bins"),
        ({"n_estimators": 10**9}, "trees: lower n_estimators"),
    ],
)
def test_a_fit_that_would_not_fit_in_memory_is_refused(monkeypatch, settings, advice):
    monkeypatch.setattr(jaxdist.memory, "capacity", lambda _: 10**8)
    with pytest.raises(MemoryError, match=advice):
        fit(X, **settings)
    assert fit(X).n_rounds == 20


def test_a_sparse_matrix_that_would_not_is_refused():
    with pytest.raises(MemoryError, match="sparse X, made dense, would need about 10,000"):
        fit(sparse.coo_array((10**6, 10**6)), np.arange(10.0**6))


def test_a_time_zone_cannot_be_dropped_but_may_change():
    times = pd.Series(pd.date_range("2020", periods=1000, freq="min", tz="Asia/Tokyo"))
    model = fit(FRAME.assign(c=times))
    assert_array_equal(*(model.predict(FRAME.assign(c=each)) for each in (times, times.dt.tz_convert("UTC"))))
    with pytest.raises(ValueError, match="Column 'c' of X must hold a time zone"):
        model.predict(FRAME.assign(c=times.dt.tz_localize(None)))
    with pytest.raises(ValueError, match="float32 cannot tell the values of feature 'c' apart"):
        model.export()
