"""A wrong guess about a column is cheap, or the column is named."""

import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import quick
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from sknondecomp import DAMEClassifier
from sknondecomp.exceptions import DataWarning
from sknondecomp.export import to_onnx
from sknondecomp.tables import TableTransformer
from sknondecomp.tables._interpolation import Interpolation
from sknondecomp.tables._scalers import scaling_knots

START = pd.Timestamp("2021-01-01")


def stopwatch(s):
    return f"{s // 60}:{s % 60:02}" if s < 3600 else f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}"


def in_letters(n, letters):
    return f"{n % 1000}{letters[n // 1000]}"


# Each writes a whole number. The label follows its size or, for a category, its level.
SPELLINGS = {
    "number": [
        "${:,}.50".format,
        lambda n: f"{n:,} \u20ac".replace(",", "."),
        lambda n: f"{n:,}",
        lambda n: f"{n / 1000:.3f}",
        lambda n: f"{(n - 3000) / 10}".replace("-", "\u2013"),
        lambda n: f"{n / 8} km/h",
        lambda n: f"USD {n}",
        lambda n: f"{n / 1000:g}K" if n >= 1000 else f"{n}",
        lambda n: (600 + n // 3) * 10**6,
        stopwatch,
        lambda n: f"{n // 60}h {n % 60}m",
        lambda n: in_letters(n // 2, [" B", " K", " M"]),
        lambda n: in_letters(n // 2, [" B", " KB", " MB"]),
    ],
    "date": [
        lambda n: f"{START + pd.Timedelta(days=n // 10):%d.%m.%Y}",
        lambda n: int(f"{START + pd.Timedelta(days=n // 10):%Y%m%d}"),
        lambda n: 1_600_000_000 + 3607 * n,
    ],
    "category": [
        lambda n: f"E{10 + n // 12}.{n % 12}",
        lambda n: f"{'EIK'[n % 3]}{10 + n // 12}.{n % 12}",
        lambda n: f"{250 + n // 4}.{n % 4:02}",
        lambda n: 250 + n // 4 + n % 4 / 100,
        lambda n: f"{1 + n // 20}.{n % 20}",
        lambda n: f"{7 * n:05}",
        lambda n: f"https://example.org/item/{n}/view",
        lambda n: f"{1 + n // 3}{'DWM'[n % 3]}",
        lambda n: f"shop {n}",
        lambda n: 1000 + 3 * n,
    ],
}


def auc(column, y, kind=None):
    reader = TableTransformer(column_kinds=kind and {"c": kind})
    X, model = (
        pd.DataFrame({"c": column, "other": np.arange(len(y)) % 2}),
        HistGradientBoostingClassifier(max_iter=15, learning_rate=0.3, max_depth=4),
    )
    model.fit(reader.fit_transform(X[:2000], y[:2000]), y[:2000])
    return roc_auc_score(y[2000:], model.predict_proba(reader.transform(X[2000:]))[:, 1])


@pytest.mark.parametrize(
    "kind, place", [(kind, i) for kind, each in SPELLINGS.items() for i in range(len(each))]
)
@settings(max_examples=2)
@given(seed=st.integers(0, 999))
def test_the_default_scores_as_the_true_kind_does_or_names_the_column(kind, place, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(60 if kind == "category" else 6000, size=3000)
    risk = 1.5 * rng.normal(size=60)[values] if kind == "category" else (values - 3000) / 1000
    y = (rng.logistic(size=3000) < risk - 1) * 1
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        guessed = auc([*map(SPELLINGS[kind][place], values.tolist())], y)
    if any(each.category is DataWarning and "'c'" in str(each.message) for each in heard):
        assert (kind, place) in [("number", 11), ("number", 12), ("category", 7)]  # several units
    else:
        assert guessed > auc(values, y, "category" if kind == "category" else "number") - 0.025


def read(column, **params):
    return TableTransformer(**params).fit_transform(pd.DataFrame({"c": column}))


@pytest.mark.parametrize("place", range(11))
def test_written_numbers_keep_their_order(place):
    values = np.arange(0, 6000, 7).repeat(2)
    assert (np.diff(read([*map(SPELLINGS["number"][place], values.tolist())])[:, 0]) >= 0).all()


def test_two_readings_are_named_with_the_entry_that_settles_them():
    with pytest.warns(DataWarning, match="two parts and of three.*minutes and seconds"):
        read(texts := ["12:30", "20:00", "1:05:00"])
    assert read(texts, column_kinds={"c": "minutes and seconds"}).argsort(0).ravel().tolist() == [
        0,
        1,
        2,
    ]
    with pytest.warns(DataWarning, match='point is taken to group.*"decimal comma"'):
        read(["950", "1.234", "2.345"])


@pytest.mark.parametrize(
    "texts",
    [
        ["900.-", "950.50", "1200.-"],
        ["900,- \u20ac", "950,- \u20ac", "1200,- \u20ac"],
        ["Rs. 900/-", "Rs. 950/-", "Rs. 1,200/-"],
        ["1%", "1.250%", "2%"],
        ["1 year", "2 years", "10 years"],
        ["$900 per month", "$950 per month", "$1200 per month"],
        ["30:00", "60:00", "1:00:30"],
        ["7-", "5-", "3"],
    ],
)
def test_spellings_with_one_reading_keep_their_order(texts):
    assert read(texts * 2)[:3, 0].argsort().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "write",
    [
        lambda n: f"{n / 1000:.1f} KB" if n > 999 else f"{n}",
        lambda n: f"{n}.50 CR" if n % 2 else f"{n}.50",
        lambda n: f"{n / 1000:.1f} K" if n > 999 else f"{n} B" if n else "0",
        lambda n: f"{n // 60}:{n % 60:02}" + ":00" * (n % 2),
    ],
)
def test_spellings_with_two_readings_are_named(write):
    with pytest.warns(DataWarning, match="Column 'c'"):
        read([*map(write, range(0, 2400, 7))])


def test_ids_that_are_missing_are_left_out_too():
    rows, noise = np.arange(2000), np.random.default_rng(0).random(2000)
    ids = np.where(noise < 0.15, np.nan, 7 * rows)
    with pytest.warns(DataWarning, match="'id' only numbers the rows"):
        TableTransformer().fit(pd.DataFrame({"id": ids, "x": noise}), rows >= 1800)


def test_large_prices_stay_numbers_and_timestamps_with_periods_are_times():
    rng = np.random.default_rng(0)
    large = rng.integers(6 * 10**8, 3 * 10**9, 3000)
    X, noise = pd.DataFrame({"c": large}), rng.logistic(size=3000)
    as_price, as_time = (large - 2e9) / 3e8, 2 * rng.normal(size=40)[large // 10**8]
    risks = 0, as_price, as_price**2 / 3 - 4, as_time
    kinds = [TableTransformer().fit(X, noise < risk).columns_["c"].kind for risk in risks]
    assert kinds == ["number", "number", "number", "time index"]


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_ids_with_gaps_are_left_out_and_a_measurement_that_decides_is_not(is_shuffled):
    rng, y = np.random.default_rng(0), np.arange(2000) >= 1800
    rows = rng.permutation(2000) if is_shuffled else np.arange(2000)
    X = pd.DataFrame(
        {"id": np.sort(rng.choice(50_000, 2000, replace=False)), "x": rng.random(2000)}
    )
    with pytest.warns(DataWarning, match="'id' only numbers the rows"):
        assert not TableTransformer().fit(X.iloc[rows], y[rows]).columns_["id"].used
    X["id"] = rng.integers(15_000, size=2000)
    assert TableTransformer().fit(X, X.id > 12_000).columns_["id"].used


@pytest.mark.parametrize(
    "write",
    [
        lambda days: days.strftime("%Y%m%d").astype(int),
        lambda days: days.strftime("%Y%m%d"),
        lambda days: (days - pd.Timestamp(0)).days,
        lambda days: (days - pd.Timestamp(0)).total_seconds().astype(int).astype(str),
        lambda days: (days - pd.Timestamp(0)).total_seconds() * 1000,
    ],
)
def test_a_declared_date_gets_all_that_a_date_gets(write):
    rng = np.random.default_rng(0)
    days = {name: START + pd.to_timedelta(rng.integers(400, size=300), "D") for name in "ab"}
    declared = TableTransformer(column_kinds={"a": "date", "b": "date"})
    found = declared.fit_transform(pd.DataFrame({name: write(each) for name, each in days.items()}))
    np.testing.assert_allclose(found, TableTransformer().fit_transform(pd.DataFrame(days)))
    assert "b_since_a" in declared.get_feature_names_out()


@pytest.mark.parametrize("place", [3, 4], ids=["fractions", "spellings"])
def test_both_readings_are_kept_and_the_graph_agrees(place):
    rng = np.random.default_rng(0)
    values = rng.integers(60, size=3000)
    X = pd.DataFrame({"c": [*map(SPELLINGS["category"][place], values.tolist())]})
    model = quick(DAMEClassifier).fit(X, rng.logistic(size=3000) < 2 * rng.normal(size=60)[values])
    assert model.columns_["c"].kind == "number and category"
    new = pd.DataFrame(
        {
            "c": ["1.1", "1.10", "1.100", "2.55", ""]
            if place == 4
            else [250.01, 250.02, 250.015, np.nan]
        }
    )
    session = onnxruntime.InferenceSession(to_onnx(model, X[:2]).SerializeToString())
    expected = model.predict_proba(new)
    np.testing.assert_allclose(session.run(None, {"c": new.to_numpy()})[1], expected, atol=1e-6)
    assert abs(expected[0, 1] - expected[1, 1]) > 0.01
    if place == 3:
        np.testing.assert_allclose(model.predict_proba(new.astype(np.float32)), expected, atol=1e-4)


@given(
    arrays(float, 50, elements=st.floats(-1e12, 1e12, allow_subnormal=False), unique=True),
    st.sampled_from([0, 1e9]),
)
def test_the_table_of_knots_gives_what_numpy_does(values, offset):
    knots = scaling_knots(values) if not offset else scaling_knots(offset + values.argsort() ** 3.0)
    probes = np.r_[knots[0], np.nextafter(knots[0], -np.inf), values + offset, np.nan, 1e300]
    np.testing.assert_allclose(
        Interpolation.of(*knots)(probes), np.interp(probes, *knots), atol=1e-12
    )
