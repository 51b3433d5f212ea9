"""Small models of every kind, on generated data, with what they answer.

Run this file once for each new storage format. The files of earlier formats never change.
"""

import copy
import gzip
import pickle
import sys
import tempfile
from functools import cache

import numpy as np
import pandas as pd
import torch
from helpers import ALL, NETWORKS, ROOT, Net, blobs, quick, reviews, tagged
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from torch import nn

from sknondecomp import (
    AdjustedQuantifier,
    BlendClassifier,
    DAMEClassifier,
    DENIMQuantifier,
    DUPLEClassifier,
    PluginFClassifier,
    metrics,
)
from sknondecomp.baselines import CrossEntropyClassifier, StructANNClassifier
from sknondecomp.extreme import FastXMLClassifier, PLTClassifier
from sknondecomp.measures import BAKLD, ExpectedCost, FBeta, RateGap, RecallAtPrecision
from sknondecomp.model_selection import BestConstant, compare
from sknondecomp.nn import DAMECriterion, DENIMCriterion, DUPLECriterion
from sknondecomp.prevalence import Adjuster
from sknondecomp.tables import TableEncoder, TableTransformer
from sknondecomp.text import (
    AttentionModule,
    LSTMModule,
    TextEmbedder,
    TextEncoder,
    TransformerModule,
)
from sknondecomp.thresholds import OFO

FOLDER = ROOT / "tests" / "stored"
TINY = {"hidden_layer_sizes": (6,), "pretrain_epochs": 8}
ADJUSTERS = "auto", "acc", "pacc", "emq", "hdy", "kdey"


def opened(name):
    return pickle.loads(gzip.decompress((FOLDER / f"{name}.pickle.gz").read_bytes()))


def leaves(state):
    if isinstance(state, BaseEstimator):
        yield from leaves(state.__getstate__()) if hasattr(state, "_blank") else ()
    elif isinstance(state, dict | list | tuple):
        for item in state.values() if isinstance(state, dict) else state:
            yield from leaves(item)
    else:
        yield state


def frame_of(columns):
    return pd.DataFrame(columns) if isinstance(columns, dict) else columns


def raw_table(X):
    n = len(X)
    return {
        "number": np.where(X[:, 1] > 1, np.nan, X[:, 0]),
        "flag": X[:, 1] > 0,
        "level": np.array([*"abcd"] * (n // 4)),
        "many levels": [f"shop {i % 40}" for i in range(n)],
        "day": np.datetime64("2020-01-01") + np.arange(n) * 7 % 40,
    }


def with_text(X, y):
    notes = [f"{'no' if k else 'yes'} to order {i} of the day" for i, k in enumerate(y)]
    return raw_table(X) | {"note": notes, "due": np.datetime64("2020-03-01") + np.arange(len(y))}


def widened(X):
    return sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 600))], format="csr")


@cache
def make_estimators():
    """Return, by name, an estimator with one more chunk of rows and labels."""
    # The chunk has other class shares than the training rows, so that a lost state shows.
    parts = blobs(240), blobs(40, (0.5, 0.5), seed=1)
    plain = parts
    table = [(raw_table(X), np.array(["ok", "fraud"])[y]) for X, y in parts]
    three = [(X, np.where(X[:, 1] > 1, 2, y)) for X, y in parts]
    wide = [(widened(X), y) for X, y in parts]
    tags = tagged(200, 8), tagged(40, 8, seed=1)
    dense_tags = [(X.toarray(), Y.toarray() > 0) for X, Y in tags]
    encoder = TextEncoder(max_length=8).fit(reviews(100)[0])
    ids = [(encoder.transform(texts), y) for texts, y in (reviews(100), reviews(40, seed=1))]
    text = {"module_params": {"embedding_size": 4, "hidden_size": 4}, "lr": 0.05}
    text["pretrain_epochs"] = 20
    own = {"module": Net, "module_params": {"width": 4}, "lr": 0.05}
    frozen = FrozenEstimator(LogisticRegression().fit(*blobs(seed=2)))
    network = quick(CrossEntropyClassifier, **TINY)
    tagger = {"hidden_layer_sizes": (12,), "lr": 0.05}

    fits = {kind.__name__: (quick(kind, **TINY), table) for kind in NETWORKS}
    for adjust in (*ADJUSTERS, None):
        fits[f"DENIM, {adjust}"] = quick(DENIMQuantifier, adjust=adjust, **TINY), plain
        fits[f"adjusted, {adjust}"] = quick(AdjustedQuantifier, adjust=adjust), plain
    for kind in (DAMEClassifier, DUPLEClassifier, DENIMQuantifier):
        name = kind.__name__
        fits[f"{name}, cv=False"] = quick(kind, cv=False, **TINY), plain
        fits[f"{name}, kept stage"] = quick(kind, pretrain_epochs=0, max_epochs=8, **own), plain
        fits[f"{name}, three classes"] = quick(kind, **TINY), three
    for tuner in ("auto", "sto", "fta"):
        fits[f"plug-in, {tuner}"] = PluginFClassifier(GaussianNB(), tuner=tuner), plain
    fits |= {
        "DENIM, averaged": (quick(DENIMQuantifier, adjust=None, reward="sigmoid", **TINY), plain),
        "DENIM, BAKLD": (quick(DENIMQuantifier, measure=BAKLD(0.3), **TINY), three),
        "no hidden layer": (quick(DAMEClassifier, hidden_layer_sizes=(), lr=0.05), plain),
        "wide sparse": (quick(DUPLEClassifier, **TINY), wide),
        "warm start": (quick(DUPLEClassifier, warm_start=True, **TINY), plain),
        "own module, encoded": (quick(DAMEClassifier, preprocess=True, **own), table),
        "LSTM": (quick(DAMEClassifier, module=LSTMModule, **text), ids),
        "attention": (quick(DENIMQuantifier, module=AttentionModule, **text), ids),
        "plug-in, network": (PluginFClassifier(network, measure=RecallAtPrecision(0.8)), table),
        "plug-in, frozen": (PluginFClassifier(frozen, pos_label=0), plain),
        "plug-in, three classes": (PluginFClassifier(GaussianNB()), three),
        "adjusted, network": (AdjustedQuantifier(network, cv=2), plain),
        "adjusted, three classes": (AdjustedQuantifier(GaussianNB(), adjust="kdey"), three),
        "labels, network": (quick(CrossEntropyClassifier, **tagger), dense_tags),
        "labels, plug-in": (quick(PluginFClassifier, **tagger), dense_tags),
        "labels, plug-in PLT": (
            PluginFClassifier(PLTClassifier(max_leaves=4), measure=FBeta(2)),
            tags,
        ),
        "labels, micro-F": (PluginFClassifier(PLTClassifier(), measure="micro_f1"), tags),
        "PLT": (PLTClassifier(max_leaves=4), tags),
        "PLT, classes": (PLTClassifier(), three),
        "FastXML": (FastXMLClassifier(n_estimators=3), tags),
    }
    few_tags = tagged(80, 8), tags[1]
    named_tags = [
        (X, [{f"tag {j}" for j in np.flatnonzero(row)} for row in Y]) for X, Y in dense_tags
    ]
    mixed = [
        (sparse.hstack([np.tile(X, 16), sparse.eye_array(len(y), 520)], "csr"), y) for X, y in parts
    ]
    texts = [(with_text(X, y), y) for X, y in parts]
    fits |= {
        "text": (quick(DAMEClassifier, **TINY), texts),
        "screened": (quick(DAMEClassifier, **TINY), [(np.tile(X, 26), y) for X, y in parts]),
        "blend": (PluginFClassifier(BlendClassifier(cv=2)), texts),
        "blend of your own": (BlendClassifier([GaussianNB(), network], cv=2), three),
        "labels, DAME": (quick(DAMEClassifier, **tagger), tags),
        "labels, top k": (PluginFClassifier(PLTClassifier(), top_k=2), tags),
        "several trees": (PluginFClassifier(PLTClassifier(n_estimators=5, max_leaves=4)), few_tags),
        "tags": (PluginFClassifier(PLTClassifier()), named_tags),
        "dense and sparse": (quick(DAMEClassifier, **TINY), mixed),
    }
    correlated = [(X + 50 * X[:, 3:], y) for X, y in parts]
    fits |= {
        "monotone": (quick(DAMEClassifier, monotonic_cst=[1, -1, 0, 0], **TINY), plain),
        "monotone blend": (PluginFClassifier(BlendClassifier(cv=2), monotonic_cst={0: 1}), plain),
        "correlated columns": (quick(DAMEClassifier, **TINY), correlated),
        "column kinds": (quick(DAMEClassifier, column_kinds={1: "drop"}, **TINY), plain),
        "three members": (quick(DAMEClassifier, cv=3, **TINY), plain),
        "costs": (quick(DUPLEClassifier, measure=ExpectedCost([[0, 1], [5, 0]]), **TINY), plain),
    }
    days = np.datetime64("2020-01-01") + np.arange(280)
    dated = [
        ({"x": X[:, 0], "day": on}, y)
        for (X, y), on in zip(parts, np.split(days, [240]), strict=True)
    ]
    softmax = nn.Sequential(nn.Linear(4, 2), nn.Softmax(1))
    fits |= {
        "dated": (quick(DAMEClassifier, **TINY), dated),
        "backtests": (
            quick(DUPLEClassifier, cv=[*TimeSeriesSplit(2).split(range(240))], **TINY),
            dated,
        ),
        "thorough blend": (PluginFClassifier(BlendClassifier("thorough", cv=2)), plain),
        "own module, softmax": (quick(DAMEClassifier, module=softmax, lr=0.3), plain),
    }
    scores = [(X[:, :1], y) for X, y in parts]
    deep = {"module": Net, "module_params": {"width": 4}, "cv": 0.3}
    fits |= {
        "time": (quick(DAMEClassifier, time="day", **TINY), dated),
        "gain matrix": (PluginFClassifier(GaussianNB(), measure="quadratic_kappa"), three),
        "Matthews correlation": (quick(DAMEClassifier, measure="matthews_corrcoef", **TINY), three),
        "precomputed": (PluginFClassifier("precomputed", measure="balanced_accuracy"), scores),
        "adjusted, precomputed": (AdjustedQuantifier("precomputed"), scores),
        "own module, held rate": (DUPLEClassifier(**deep), plain),
    }
    cases = {}
    for name, (model, ((X, y), chunk)) in fits.items():
        cases[name] = model.set_params(random_state=0).fit(frame_of(X), y), *chunk

    (X, y), chunk = plain
    by_samples = quick(AdjustedQuantifier, adjust="groups").fit(X, y, groups=np.arange(240) // 20)
    following = PluginFClassifier(GaussianNB(), random_state=0).fit(X, y).update_threshold(chunk[0])
    guaranteed = PluginFClassifier(frozen, measure=RecallAtPrecision(0.6, 0.8), random_state=0)
    cases["adjusted, groups"], cases["plug-in, following"] = (
        (by_samples, *chunk),
        (following, *chunk),
    )
    cases["plug-in, guaranteed"] = guaranteed.fit(X, y), *chunk

    X, y = blobs(1200)
    bounded = quick(DUPLEClassifier, constraints=[RateGap("fpr", 0.1)], **TINY)
    cases["subgroups"] = bounded.fit(X, y, sensitive_features=X[:, 2] > 0), *chunk

    kinds = *NETWORKS, PluginFClassifier
    streams = {kind.__name__: (quick(kind, lr=0.03, **TINY), plain) for kind in kinds}
    streams |= {
        "own module": (quick(DUPLEClassifier, **own), plain),
        "three classes": (quick(DAMEClassifier, **TINY), three),
        "wide sparse": (quick(DAMEClassifier, **TINY), wide),
        "naive Bayes": (PluginFClassifier(GaussianNB()), plain),
        "labels, plug-in": (quick(PluginFClassifier, **tagger), dense_tags),
        "labels, plug-in PLT": (PluginFClassifier(PLTClassifier(max_leaves=4)), tags),
    }
    for name, (model, ((X, y), chunk)) in streams.items():
        model.set_params(random_state=0)
        for rows in np.tile(np.arange(X.shape[0]).reshape(2, -1), (3, 1)):
            model.partial_fit(X[rows], y[rows], np.unique(y) if y.ndim == 1 else None)
        cases[f"stream of {name}"] = model, *chunk
    return cases


def tiny_transformer():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    config = BertConfig(vocab_size=9, num_hidden_layers=1, max_position_embeddings=4, **sizes)
    with tempfile.TemporaryDirectory() as folder:
        BertModel(config).save_pretrained(folder)
        module = TransformerModule(folder).eval()
    module.encoder.config.name_or_path = "tiny"
    return module


def make_parts():
    """Return, by name, the other objects that can be stored."""
    X, y = blobs(240)
    proba = LogisticRegression().fit(X, y).predict_proba(X)
    parts = {f"Adjuster, {m}": Adjuster(m).fit(proba, y) for m in (*ADJUSTERS, "cc", "pcc")}
    for kind in (DAMECriterion, DUPLECriterion, DENIMCriterion):
        parts[kind.__name__] = criterion = kind()
        for rows in np.split(np.arange(240), 15):
            criterion(torch.tensor(X[rows, 0] - 1, requires_grad=True), torch.tensor(y[rows]))
    frame = pd.DataFrame({"x": X[:, 0], "y": y})
    for name, model in {"Bayes": GaussianNB(), "constant": BestConstant(FBeta(), 1)}.items():
        parts[f"best, {name}"] = compare(frame, "y", [model], refit=True).best_estimator
    return parts | {
        "OFO": OFO(beta=2).update(y, proba[:, 1]),
        "TableEncoder": TableEncoder(frame_of(raw_table(X))),
        "TableTransformer": TableTransformer().fit(frame_of(with_text(X, y)), y),
        "TextEncoder": TextEncoder(max_length=8).fit(reviews(100)[0]),
        "TransformerModule": tiny_transformer(),
        "f1_scorer": metrics.f1_scorer,
        "measure scorer": metrics.make_measure_scorer(
            FBeta(2), pos_label=0, at_best_threshold=True
        ),
        "share scorer": metrics.make_quantification_scorer("rae", sample_size=50, n_samples=5),
        "ranking scorer": metrics.make_ranking_scorer("ndcg", k=2),
    }


def make_unfitted():
    return [
        *(quick(kind) for kind in ALL),
        DAMEClassifier(module=LSTMModule, optimizer=torch.optim.SGD, measure=FBeta(2)),
        StructANNClassifier(measure="q_mean"),
        PluginFClassifier(),
        BlendClassifier(),
        PLTClassifier(arity=4),
        FastXMLClassifier(C=2),
        TextEncoder(min_count=1),
        TextEmbedder(words=False),
    ]


def listed(output):
    if isinstance(output, list):  # of tags
        return [int("0" + "".join(tag[-1] for tag in row)) for row in output[:20]]
    return (output.toarray() if sparse.issparse(output) else np.asarray(output))[:20].tolist()


def outputs(model, data):
    """Return all that a model says about some rows, as lists."""
    methods = "predict", "predict_proba", "decision_function", "quantify", "quantify_interval"
    names = [name for name in (*methods, "transform") if hasattr(model, name)]
    return {name: listed(getattr(model, name)(frame_of(data))) for name in names}


def inner_outputs(model, data):
    """Return what the scoring model says, before the calibration and the rule."""
    if hasattr(model, "estimator_"):
        return inner_outputs(model.estimator_, data)
    if not hasattr(model, "module_"):
        return listed(model.predict_proba(frame_of(data)))
    rows = data if model.encoder_ is None else model.encoder_.transform(frame_of(data))
    if sparse.issparse(rows):
        rows = torch.tensor(rows.toarray(), dtype=torch.float32).to_sparse()
    else:
        rows = torch.tensor(rows, dtype=torch.long if rows.dtype.kind == "i" else torch.float32)
    with torch.no_grad():
        return model.module_(rows)[:20].tolist()


def answers(model, data, labels):
    """Return a model's outputs as it is, and after each way of going on."""
    found = {"now": outputs(model, data) | {"score": model.score(frame_of(data), labels)}}
    if getattr(labels, "ndim", 2) == 1 and hasattr(model, "expected_score"):
        found["now"]["cheapest"] = listed(
            model.predict(frame_of(data), 1 - np.eye(len(model.classes_)))
        )
    for method in ("partial_fit", "update_threshold"):
        if hasattr(model, method) and not getattr(model, "constraints", None):  # which refuse
            later = getattr(copy.deepcopy(model), method)(frame_of(data), labels)
            rule = getattr(later, "threshold_", getattr(later, "decision_weights_", 0))
            found[method] = outputs(later, data) | {"inner": inner_outputs(later, data)}
            found[method]["rule"] = np.ravel(rule).tolist()
    return found


def answer_of_part(part):
    """Use an object that is no classifier, which changes those that have a running state."""
    X, y = blobs(40, (0.5, 0.5), seed=1)
    model = LogisticRegression().fit(*blobs(240))
    if isinstance(part, Adjuster):
        return np.c_[part.estimate(proba := model.predict_proba(X)), part.interval(proba)].tolist()
    if isinstance(part, Pipeline):
        return listed(part.predict(pd.DataFrame({"x": X[:, 0], "y": y})))
    if isinstance(part, OFO):
        return part.update(y, model.predict_proba(X)[:, 1]).threshold
    if isinstance(part, TransformerModule):
        return part(ids := torch.tensor([[2, 5, 0], [3, 4, 8]]), (ids > 0) * 1).tolist()
    if isinstance(part, torch.nn.Module):
        batch = torch.tensor(X[:, 0], requires_grad=True), torch.tensor(y)
        return [part(*batch).item() for _ in range(8)]
    if isinstance(part, TableEncoder):
        return listed(part.transform(frame_of(raw_table(X))))
    if isinstance(part, TableTransformer):
        return listed(part.transform(frame_of(with_text(X, y))))
    if isinstance(part, TextEncoder):
        return listed(part.transform(reviews(20, seed=1)[0]))
    if "ranking" in repr(part):
        return part(PLTClassifier(random_state=0).fit(*tagged(200, 8)), *tagged(40, 8, seed=1))
    return part(model, X + 1, y)


def make_file():
    """Return what a file holds. Each object is a pickle of its own, and opens alone."""
    return {
        "estimators": {
            name: (pickle.dumps(case[0]), *case[1:], answers(*case))
            for name, case in make_estimators().items()
        },
        "parts": {
            name: (pickle.dumps(part), answer_of_part(part)) for name, part in make_parts().items()
        },
        "unfitted": [
            (pickle.dumps(model), {k: repr(v) for k, v in model.get_params(deep=False).items()})
            for model in make_unfitted()
        ],
    }


if __name__ == "__main__":
    with open(FOLDER / f"{sys.argv[1]}.pickle.gz", "xb") as file:
        file.write(gzip.compress(pickle.dumps(make_file()), mtime=0))
