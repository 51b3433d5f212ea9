"""Read-only containers, broken installs, malformed matrices and torch's global settings."""

import os
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from helpers import NETWORKS, ROOT, Net, blobs, each, quick, run_python, tagged
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sknondecomp import DAMEClassifier, PluginFClassifier
from sknondecomp.extreme import FastXMLClassifier, PLTClassifier
from sknondecomp.text import LSTMModule

X, y = blobs()
OFO = """
import numpy as np
from sknondecomp.thresholds import ofo_threshold
scores = np.linspace(0, 1, 40_000)
print(round(ofo_threshold(scores > 0.5, scores), 1))
"""


def test_no_folder_to_cache_in(tmp_path):
    package = tmp_path / "sknondecomp"
    shutil.copytree(ROOT / "sknondecomp", package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [package, *filter(os.path.isdir, package.iterdir())]:
        (folder / "__pycache__").touch()  # A file in its place stops root too.
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], package / "__pycache__")
    command = [sys.executable, "-c", f"import sknondecomp.extreme{OFO}"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | blocked, capture_output=True)
    assert done.stdout.strip() == b"0.5", done.stderr


def test_a_numba_that_cannot_be_imported(tmp_path):
    (tmp_path / "numba.py").write_text("raise OSError('does not suit this NumPy')")
    assert run_python("-c", OFO, cwd=tmp_path) == "0.5\n"


def malformed(matrix, form, index):
    matrix = matrix.asformat(form, copy=True)
    (matrix.col if form == "coo" else matrix.indices)[-1] = index
    return matrix


@pytest.mark.parametrize(
    "model",
    [PLTClassifier(), FastXMLClassifier(n_estimators=2), quick(PluginFClassifier)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("index", [-1, 10**8])
def test_indices_outside_a_sparse_matrix_are_refused(model, form, index):
    rows, tags = tagged(100)
    model.fit(rows, tags)
    for name, call in (
        ("X", lambda: model.fit(malformed(rows, form, index), tags)),
        ("y", lambda: model.fit(rows, malformed(tags, form, index))),
        ("X", lambda: model.predict(malformed(rows, form, index))),
    ):
        with pytest.raises(ValueError, match=f"{name} is a malformed sparse matrix"):
            call()


@pytest.mark.parametrize(
    "model", [PLTClassifier(), FastXMLClassifier(), PluginFClassifier()], ids=str
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_no_label_columns(model, form):
    with pytest.raises(ValueError, match="no label columns"):
        model.fit(X, form(np.zeros((300, 0))))


@each(NETWORKS[:3])
@pytest.mark.parametrize("module", [None, Net], ids=["built-in", "own"])
def test_a_default_device_changes_nothing(kind, module):
    def scores():
        return quick(kind, module=module).fit(X, y).partial_fit(X, y).predict_proba(X)

    with torch.device("meta"):  # which stands in for a GPU
        found = scores()
    np.testing.assert_array_equal(found, scores())


def test_every_copy_of_an_lstm_has_its_weights_flattened_before_it_runs(monkeypatch):
    flattened, ran = [], []
    forward, flatten = torch.nn.LSTM.forward, torch.nn.LSTM.flatten_parameters
    monkeypatch.setattr(torch.nn.LSTM, "forward", lambda m, x: ran.append(m) or forward(m, x))
    monkeypatch.setattr(
        torch.nn.LSTM, "flatten_parameters", lambda m: flattened.append(m) or flatten(m)
    )
    ids = np.c_[y, y] + 2
    quick(DAMEClassifier, module=LSTMModule).fit(ids, y).partial_fit(ids, y)
    assert len({*ran}) > 4
    assert {*ran} <= {*flattened}


@pytest.mark.parametrize(
    "model",
    [quick(DAMEClassifier), PluginFClassifier(LogisticRegression()), PLTClassifier()],
    ids=str,
)
def test_reordered_polars_columns_are_refused_whatever_scikit_learn_can_read(model):
    frame = pl.DataFrame(X, schema=[*"abcd"])
    with pytest.raises(ValueError, match="same order"):
        model.fit(frame, y).predict(frame.select(*"bacd"))
