"""An exported graph answers as the model does."""

import io
import json
import runpy
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import ALL, ROOT, Net, blobs, each, quick, reviews, tagged
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknondecomp import AdjustedQuantifier, BlendClassifier, DAMEClassifier, PluginFClassifier
from sknondecomp.baselines import CrossEntropyClassifier
from sknondecomp.measures import RateGap

onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
from sknondecomp.export import to_onnx  # noqa: E402

X, y = blobs()
pytestmark = pytest.mark.filterwarnings("ignore::sknondecomp.exceptions.ShiftWarning")


def column_input(column, kind):
    if kind == "tensor(string)":
        return column.astype(object).where(column.notna(), "").map(str).to_numpy(object)
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0)).dt.total_seconds()
    return column.to_numpy(float, na_value=np.nan)


def assert_agrees(model, rows, example=None):
    graph = to_onnx(model, rows[:1] if example is None else example)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} <= {"", "ai.onnx.ml"}
    # onnxruntime before 1.26 cannot load a Transpose that feeds a MatMul of doubles.
    assert "Transpose" not in {node.op_type for node in graph.graph.node}
    session = runtime.InferenceSession(graph.SerializeToString())
    if isinstance(rows, pd.DataFrame):
        feed = {i.name: column_input(rows[i.name], i.type)[:, None] for i in session.get_inputs()}
    else:
        feed = {"X": rows.toarray() if sparse.issparse(rows) else rows}
    label, proba = session.run(None, feed)
    expected = model.predict(rows)
    np.testing.assert_allclose(proba, model.predict_proba(rows), atol=1e-6)
    np.testing.assert_array_equal(
        label, expected.toarray() if sparse.issparse(expected) else expected
    )
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["classes"])
        == model.classes_.tolist()
    )


def raw_frame(seed, n, is_new):
    """Return every kind of column. New rows have unseen levels and values out of range."""
    rng = np.random.default_rng([seed, is_new])
    day = rng.integers(-20, 20 + 9 * is_new, n)
    frame = pd.DataFrame(
        {
            "amount": rng.lognormal(size=n) * (1 + 99 * is_new * (rng.random(n) < 0.1)),
            "count": rng.integers(5, size=n),
            "flag": pd.array(rng.random(n) < 0.3, "boolean"),
            "city": rng.choice(
                [" Oslo ", "Lima", "Ko\u0308ln", "TRUE", "nan", "new"][: 5 + is_new], n
            ),
            "shop": [f"shop {i}" for i in rng.integers(40 + 5 * is_new, size=n)],
            "zone": pd.Categorical(rng.integers(3 + is_new, size=n) * 1.0),
            "id": [f"id{seed}-{i}" for i in range(n)],
            "ordered": pd.to_datetime(day * 86400 + rng.integers(86400, size=n), unit="s"),
            "due": pd.to_datetime(rng.integers(900, size=n), unit="D"),
            "empty": np.nan,
        }
    )
    score = np.log(frame.amount) + 3 * (day % 5 == 0) + rng.normal(size=n)
    return frame.mask(rng.random(frame.shape) < 0.08), score


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(2, 3), st.sets(st.integers(0, 9), max_size=8))
@pytest.mark.filterwarnings(
    "ignore::UserWarning"
)  # Some of these frames have nothing to learn from.
def test_generated_frames(seed, n_classes, dropped):
    (frame, score), (new, _) = raw_frame(seed, 600, False), raw_frame(seed, 200, True)
    kept = [name for i, name in enumerate(frame) if i not in dropped]
    labels = np.array(["fine", "bad", "worse"])[np.digitize(score, [1.5, 3][: n_classes - 1])]
    assert_agrees(quick(DAMEClassifier).fit(frame[kept], labels), new[kept])


def test_a_dates_own_periods_and_a_polars_example():
    (frame, score), (new, _) = raw_frame(0, 2000, False), raw_frame(0, 200, True)
    model = quick(DAMEClassifier).fit(frame[["ordered"]], score > 1.5)
    assert model.encoder_.n_levels
    assert_agrees(model, new[["ordered"]], pl.from_pandas(frame[["ordered"]][:2]))


@each(ALL)
def test_each_estimator(kind):
    inner = quick(CrossEntropyClassifier)
    model = kind(inner) if kind is AdjustedQuantifier else quick(kind)
    assert_agrees(model.fit(X, np.array(["ok", "fraud"])[y]), X)


@pytest.mark.parametrize(
    "params", [{"hidden_layer_sizes": ()}, {"preprocess": False}, {"cv": False}], ids=str
)
def test_other_networks_and_moved_thresholds(params):
    model = quick(DAMEClassifier, **params).fit(X, y)
    assert_agrees(model.update_threshold(*blobs(shares=(0.3, 0.7), seed=1)), X)


@pytest.mark.parametrize("n_dense, n_sparse", [(150, 0), (0, 600), (70, 600)])
def test_wide_input(n_dense, n_sparse):
    rows = np.c_[
        blobs(n_features=151)[0][:, :n_dense],
        np.random.default_rng(0).random((300, n_sparse)) < 0.02,
    ]
    rows = sparse.csr_array(rows * 1.0) if n_sparse else rows
    assert_agrees(quick(DAMEClassifier).fit(rows, y), rows)


@pytest.mark.parametrize(
    "model", [quick(DAMEClassifier), quick(PluginFClassifier).set_params(top_k=2)], ids=type
)
def test_label_matrices(model):
    rows, labels = tagged()
    assert_agrees(model.fit(rows, labels), rows)


def test_a_search_over_a_pipeline_of_one_step():
    assert_agrees(GridSearchCV(make_pipeline(quick(DAMEClassifier)), {}, cv=2).fit(X, y), X)


@pytest.mark.parametrize(
    "model, rows, message",
    [
        (
            quick(DAMEClassifier),
            pd.DataFrame({"note": reviews()[0], "x": X[:, 0]}),
            r"free text in \['note'\]",
        ),
        (quick(DAMEClassifier), pd.DataFrame({"label": X[:, 0]}), "'label'. Rename"),
        (quick(DAMEClassifier), np.c_[X, [*"ab"] * 150].astype(object)[:, -1:], "must be a frame"),
        (quick(DAMEClassifier, module=Net), X, "module Net cannot"),
        (PluginFClassifier(GaussianNB()), X, "GaussianNB cannot.*built-in network"),
        (BlendClassifier([GaussianNB()]), X, "BlendClassifier cannot"),
        (GaussianNB(), X, "GaussianNB cannot"),
        (make_pipeline(StandardScaler(), quick(DAMEClassifier)), X, r"steps \['standardscaler'\]"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_cannot_be_exported_is_named(model, rows, message):
    with pytest.raises(ValueError, match=message):
        to_onnx(model.fit(rows, y), rows)


def test_an_unfitted_model_and_a_wrong_example():
    with pytest.raises(NotFittedError):
        to_onnx(DAMEClassifier(), X)
    with pytest.raises(ValueError, match="3 features"):
        to_onnx(quick(DAMEClassifier).fit(X, y), X[:, :3])


def test_the_example_serves_json_rows(tmp_path, monkeypatch, capsys):
    frame, score = raw_frame(0, 300, False)
    model = quick(DAMEClassifier).fit(
        frame := frame[["amount", "flag", "shop", "ordered"]], score > 1.5
    )
    onnx.save(to_onnx(model, frame), path := tmp_path / "model.onnx")
    lines = frame.to_json(orient="records", lines=True, date_format="iso", double_precision=15)
    monkeypatch.setattr(sys, "argv", ["", str(path)])
    monkeypatch.setattr(sys, "stdin", io.StringIO(lines))
    runpy.run_path(str(ROOT / "examples" / "serve_onnx.py"), run_name="__main__")
    found = [
        json.loads(line)["probabilities"]["true"] for line in capsys.readouterr().out.splitlines()
    ]
    np.testing.assert_allclose(found, model.predict_proba(frame)[:, 1], atol=1e-6)


@pytest.mark.parametrize("pos_label", [0, 1, None], ids=["flipped", "two", "three"])
def test_a_plugin_over_a_frozen_network(pos_label):
    rows, labels = blobs(600, (0.6, 0.2, 0.2) if pos_label is None else (0.6, 0.4))
    frozen = FrozenEstimator(quick(DAMEClassifier).fit(rows[::2], labels[::2]))
    model = PluginFClassifier(frozen, pos_label=pos_label).fit(rows[1::2], labels[1::2])
    assert_agrees(model, rows)


def test_a_plugin_over_a_frozen_network_of_labels():
    rows, labels = (each.toarray() for each in tagged())
    frozen = FrozenEstimator(CrossEntropyClassifier(random_state=0).fit(rows[::2], labels[::2]))
    assert_agrees(PluginFClassifier(frozen).fit(rows[1::2], labels[1::2]), rows)


def test_monotone_columns_and_subgroups():
    rows, labels = blobs(3000, gap=2)
    model = quick(DAMEClassifier, monotonic_cst=[1, -1, 0, 0], constraints=[RateGap("fpr", 0.1)])
    assert_agrees(model.fit(rows, labels, sensitive_features=rows[:, 2] > 0), rows)


def test_a_score_of_correlated_columns():
    rows, labels = blobs(1000)
    rows = rows + 50 * rows[:, 3:]
    model = quick(DAMEClassifier).fit(rows, labels)
    assert model.encoder_.n_outputs == 5
    assert_agrees(model, rows)
