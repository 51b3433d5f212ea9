"""A stored model describes the data, and no row of it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import NETWORKS, blobs, quick, reviews
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from stored_models import leaves, opened

from sknondecomp import (
    AdjustedQuantifier,
    BlendClassifier,
    DAMEClassifier,
    DENIMQuantifier,
    PluginFClassifier,
)
from sknondecomp.tables import TableTransformer
from sknondecomp.text import TextEncoder

pytestmark = pytest.mark.filterwarnings("ignore::sknondecomp.exceptions.DataWarning")

READERS = {kind.__name__: lambda kind=kind: quick(kind) for kind in NETWORKS} | {
    "transformer": TableTransformer,
    "blend": lambda: PluginFClassifier(BlendClassifier(cv=2)),
    "wrapped": lambda: AdjustedQuantifier(
        make_pipeline(TableTransformer(), LogisticRegression()), cv=2
    ),
}


def table_with(secret, row):
    """Return a table in which one row has a word of its own in every column of text."""
    (X, y), days = blobs(), pd.date_range("2024-01-01", periods=300)
    notes = [
        f"{text} {'late' if k else 'paid'} again" for text, k in zip(reviews()[0], y, strict=True)
    ]
    table = pd.DataFrame(
        {
            "signal": X[:, 0],
            "amount": [f"{value:.2f} kg" for value in X[:, 1]],
            "day": days.strftime("%Y-%m-%d"),
            "town": np.resize(["Oslo", "Lima"], 300),
            "note": notes,
            "dropped": "same",
        }
    )
    table.loc[row, ["amount", "day", "town", "dropped"]] = secret
    table.loc[row, "note"] += f" {secret} {secret}"
    table.loc[row + 1, "town"] = "Oslo \t"
    return table, y


@pytest.mark.parametrize("name", READERS)
@settings(max_examples=2)
@given(secret=st.text("jqxz", min_size=8, max_size=12), row=st.integers(0, 298))
@pytest.mark.filterwarnings("ignore::sknondecomp.exceptions.ShiftWarning")  # of the one odd cell
def test_no_text_of_one_row_is_stored(name, secret, row):
    model = READERS[name]()
    if "column_kinds" in model.get_params():
        model.set_params(column_kinds={"dropped": "drop"})
    stored = pickle.dumps(model.fit(*table_with(secret, row)))
    assert b"Oslo" in stored
    assert secret.encode() not in stored
    assert b"Oslo \t" not in stored


def test_nor_by_a_stream_a_vocabulary_or_the_subgroups():
    X, y = table_with("jqxzjqxz", 5)
    fitted = [
        quick(DAMEClassifier).partial_fit(X, y, [0, 1]),
        TextEncoder().fit(X.note),
        quick(DAMEClassifier).fit(X[["signal"]], y, sensitive_features=X.town.str.strip()),
    ]
    assert not any(b"jqxzjqxz" in pickle.dumps(each) for each in fitted)


@pytest.mark.parametrize("kind", [DAMEClassifier, DENIMQuantifier])
def test_a_rows_score_cannot_be_looked_up(kind):
    """Someone who has the model and a row can compute what each member made of that row."""
    (X, y), (X_later, y_later) = blobs(600), blobs(200, seed=1)
    model = quick(kind).fit(X, y).update_threshold(X_later, y_later)
    fitted = model.__sknondecomp_fitted__()
    arrays = [a for a in leaves(model.__getstate__()) if getattr(a, "dtype", None) == np.float64]
    stored = np.concatenate([each.ravel() for each in arrays])

    def share_found(rows):
        logits = fitted.predictor.member_logits(rows)
        logits = np.concatenate([logits, logits.mean(1, keepdims=True)], 1)
        probes = np.concatenate([logits, fitted.rule.calibration(logits)], -1).reshape(
            len(rows), -1
        )
        return np.mean([np.isclose(stored, each[:, None], 1e-6, 0).any() for each in probes])

    assert max(share_found(X[:200]), share_found(X_later)) < share_found(blobs(seed=2)[0]) + 0.1


def test_a_model_of_format_3_loses_its_hashes():
    stored = opened("format-3")["estimators"]["DAMEClassifier"][0]
    assert b"training rows" in stored
    again = pickle.loads(stored).__getstate__()
    assert not any(getattr(leaf, "dtype", None) == np.uint64 for leaf in leaves(again))
