"""Generated data, and estimators that are cut short to keep the tests quick."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from skorch.callbacks import LRScheduler
from torch import nn

from sknondecomp import (
    AdjustedQuantifier,
    DAMEClassifier,
    DENIMQuantifier,
    DUPLEClassifier,
    PluginFClassifier,
)
from sknondecomp.baselines import CrossEntropyClassifier, StructANNClassifier

ROOT = Path(__file__).parents[1]

# A module imports only from those before it.
LAYERS = [
    "exceptions",
    "_utils",
    "_distributed",
    "_storage",
    "measures",
    "datasets",
    "_data",
    "thresholds",
    "prevalence",
    "metrics",
    "extreme",
    "tables",
    "_checks",
    "_predictors",
    "_decision",
    "nn",
    "_training",
    "text",
    "estimators",
    "baselines",
    "inspection",
    "plotting",
    "export",
    "model_selection",
]
PRIVATE = [name for name in LAYERS if name.startswith("_") or name == "estimators"]
PUBLIC = ["sknondecomp", *(f"sknondecomp.{name}" for name in LAYERS if name not in PRIVATE)]

TRAINERS = [DAMEClassifier, DUPLEClassifier, DENIMQuantifier]
FOUR = [*TRAINERS, PluginFClassifier]
NETWORKS = [*TRAINERS, CrossEntropyClassifier, StructANNClassifier]
ALL = [*NETWORKS, PluginFClassifier, AdjustedQuantifier]
ALL_RULES = [*FOUR, CrossEntropyClassifier, AdjustedQuantifier]
# The other estimators read their input and handle their labels with the same code as these.
ONE_OF_EACH = [DAMEClassifier, DENIMQuantifier, PluginFClassifier, AdjustedQuantifier]
QUICK = {"pretrain_epochs": 3, "cv": 2, "batch_size": 32, "random_state": 0}
CONSTANT_RATE = LRScheduler("StepLR", step_size=1, gamma=1)


def each(kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.__name__)


def quick(kind, **params):
    """Return an estimator that fits a few hundred rows in a tenth of a second."""
    if kind is AdjustedQuantifier:
        return kind(LogisticRegression(), **{"cv": 2, "random_state": 0} | params)
    if kind is PluginFClassifier:
        names = ("measure", "tuner", "grid", "cv", "pos_label", "random_state")
        own = {"random_state": 0} | {name: params.pop(name) for name in names if name in params}
        return kind(quick(CrossEntropyClassifier, random_state=None, **params), **own)
    # The measure stage keeps its default, except where that is hundreds of steps.
    is_long = params.get("module") is not None or kind not in TRAINERS
    return kind(**QUICK | ({"max_epochs": 1} if is_long else {}) | params)


def blobs(n=300, shares=(0.8, 0.2), gap=3.0, seed=0, n_features=4):
    """Return unit Gaussians; class k > 0 lies `gap` along axis k - 1."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(
        np.repeat(np.arange(len(shares)), np.rint(np.multiply(shares, n)).astype(int))
    )
    X = rng.normal(size=(len(y), n_features))
    X[np.flatnonzero(y), y[y > 0] - 1] += gap
    return X, y


def best_f1(share, gap):
    """Return the F1 of the best rule for `blobs` of two classes."""
    cuts = np.linspace(-2, gap + 4, 2000)
    hits = share * norm.sf(cuts - gap)
    return (2 * hits / (share + hits + (1 - share) * norm.sf(cuts))).max()


def true_f1(model, share, gap):
    """Estimate a model's F1 on `blobs`. Negatives are drawn wide, to find rare false alarms."""
    rng, n_features = np.random.default_rng(99), model.n_features_in_
    positives, negatives = rng.normal(size=(2, 10_000, n_features))
    positives[:, 0] += gap
    negatives[:, 0] *= 3
    weight = norm.pdf(negatives[:, 0]) / norm.pdf(negatives[:, 0], scale=3)
    hits = share * model.predict(positives).mean()
    return 2 * hits / (share + hits + (1 - share) * (weight * model.predict(negatives)).mean())


def tagged(n=400, n_labels=24, seed=0):
    """Return sparse rows and labels; each label switches on three words of its own."""
    rng = np.random.default_rng(seed)
    Y = rng.random((n, n_labels)) < np.geomspace(0.25, 0.02, n_labels)
    words = Y.repeat(3, axis=1) & (rng.random((n, 3 * n_labels)) < 0.6)
    X = words | (rng.random(words.shape) < 0.03)
    return sparse.csr_array(X * 1.0), sparse.csr_array(Y.astype(np.int8))


def reviews(n=300, seed=0):
    """Return texts whose label hangs on one word."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["good", "bad"], n, p=[0.7, 0.3])
    filler = ["the", "film", "was", "plot", "and", "so", "a", "cast"]
    cues = {"good": ["great", "lovely"], "bad": ["awful", "dull"]}
    words = ([*rng.choice(filler, rng.integers(2, 7)), rng.choice(cues[k])] for k in labels)
    return [" ".join(rng.permutation(text)) for text in words], labels


class Net(nn.Module):
    def __init__(self, n_features, n_outputs, width=16, dropout=0.0):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(n_features, width), nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Linear(width, n_outputs)

    def forward(self, x):
        return self.head(self.body(x))


def run_python(*arguments, cwd=None):
    """Run a new interpreter, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def real_data():
    """Return the benchmarks' data folder, or skip the test."""
    folder = Path(os.environ.get("SKNONDECOMP_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the benchmark data is absent; set SKNONDECOMP_DATA")
    return folder
