"""One small model of each kind, on generated data.

Run this file once for each new storage format. The files of earlier formats never change.
"""

import gzip
import pickle

import numpy as np
import pandas as pd
from helpers import NETWORKS, ROOT, blobs, quick, reviews, tagged
from scipy import sparse

from sknondecomp import (
    AdjustedQuantifier,
    DAMEClassifier,
    DENIMQuantifier,
    DUPLEClassifier,
    PluginFClassifier,
)
from sknondecomp._storage import FORMAT
from sknondecomp.baselines import CrossEntropyClassifier
from sknondecomp.extreme import FastXMLClassifier, PLTClassifier
from sknondecomp.measures import BAKLD, FBeta, RecallAtPrecision
from sknondecomp.text import AttentionModule, LSTMModule, TextEncoder

FOLDER = ROOT / "tests" / "stored"
TINY = {"hidden_layer_sizes": (4,)}


def frame_of(columns):
    return pd.DataFrame(columns) if isinstance(columns, dict) else columns


def make_models():
    """Return, by name, a fitted model with the rows and labels to try it on."""
    X, y = blobs(200)
    table = {
        "number": np.where(X[:, 1] > 1, np.nan, X[:, 0]),
        "flag": X[:, 1] > 0,
        "level": np.array([*"abcd"] * 50),
        "many levels": [f"shop {i % 40}" for i in range(200)],
        "day": np.datetime64("2020-01-01") + np.arange(200),
    }
    names, three = np.array(["ok", "fraud"])[y], y + (X[:, 1] > 1.5)
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((200, 600))], format="csr")
    texts, opinions = reviews(100)
    ids = (encoder := TextEncoder(max_length=8).fit(texts)).transform(texts)
    text = {
        "module_params": {"embedding_size": 4, "hidden_size": 4},
        "lr": 0.05,
        "pretrain_epochs": 20,
    }
    rows, tags = tagged(100, 8)
    cases = {kind.__name__: (quick(kind, **TINY), table, names) for kind in NETWORKS} | {
        "plug-in": (quick(PluginFClassifier, measure=RecallAtPrecision(0.8), **TINY), X, y),
        "adjusted": (
            AdjustedQuantifier(quick(CrossEntropyClassifier, **TINY), adjust="kdey", cv=2),
            X,
            y,
        ),
        "three classes": (quick(DENIMQuantifier, measure=BAKLD(0.3), **TINY), X, three),
        "wide sparse": (quick(DUPLEClassifier, **TINY), wide, y),
        "LSTM": (quick(DAMEClassifier, module=LSTMModule, **text), ids, opinions),
        "attention": (quick(DENIMQuantifier, module=AttentionModule, **text), ids, opinions),
        "PLT": (PluginFClassifier(PLTClassifier(max_leaves=4), measure=FBeta(2)), rows, tags),
        "FastXML": (FastXMLClassifier(n_estimators=2), rows, tags),
    }
    for model, data, labels in cases.values():
        model.set_params(random_state=0).fit(frame_of(data), labels)
    for kind in (DAMEClassifier, DUPLEClassifier, DENIMQuantifier, PluginFClassifier):
        model = (
            quick(kind, **TINY).partial_fit(X[:100], y[:100], [0, 1]).partial_fit(X[100:], y[100:])
        )
        cases[f"stream of {kind.__name__}"] = model, X, y
    return cases | {"text encoder": (encoder, texts, None)}


def outputs(model, data):
    """Return all that a model says about some rows, as lists."""
    methods = "predict", "predict_proba", "decision_function", "quantify", "quantify_interval"
    found = {}
    for name in (*methods, "transform"):
        if hasattr(model, name):
            output = getattr(model, name)(frame_of(data))
            found[name] = (output.toarray() if sparse.issparse(output) else output)[:20].tolist()
    return found


if __name__ == "__main__":
    stored = {name: (*case, outputs(*case[:2])) for name, case in make_models().items()}
    with open(FOLDER / f"format-{FORMAT}.pickle.gz", "xb") as file:
        file.write(gzip.compress(pickle.dumps(stored), mtime=0))
