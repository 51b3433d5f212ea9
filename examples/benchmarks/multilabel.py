"""PLT, FastXML and threshold tuning beside napkinXC, and at scale on generated data."""

import os
import tempfile
from typing import Any

import numpy as np
from common import (
    Log,
    arguments,
    by_set,
    in_new_process,
    peak_megabytes,
    show,
    timed,
    use_one_thread,
)
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.preprocessing import normalize

import sknondecomp
from sknondecomp.datasets import load_xmc_file
from sknondecomp.metrics import macro_f_score, precision_at_k

SETS = ["bibtex", "stackex_cooking", "makupalat", "delicious"]


def our_model(name: str) -> Any:
    """Return PLT or FastXML with default parameters."""
    from sknondecomp import extreme  # late, so that `first_call` can choose Numba's cache

    return getattr(extreme, f"{name}Classifier")(random_state=0)


def ranking(Y: Any, scores: Any, fit: float, predict: float) -> dict[str, float]:
    """Return precision at 1, 3 and 5 in percent, and the two times."""
    precision = {f"P@{k}": 100 * precision_at_k(Y, scores, k=k) for k in (1, 3, 5)}
    return precision | {"fit, s": fit, "top-5, s": predict}


def macro_f1(Y: Any, predicted: Any) -> float:
    """Return scikit-learn's macro-F1 in percent, where an empty label scores 0."""
    return 100 * f1_score(Y, predicted, average="macro", zero_division=0)


def run_ours(name: str, X_train: Any, Y_train: Any, X_test: Any, Y_test: Any) -> dict[str, float]:
    """Score a model's ranking, and then each tuner over it."""
    our_model(name).fit(X_train[:200], Y_train[:200]).predict_proba(X_test[:2], top_k=5)
    model, fit = timed(our_model(name).fit, X_train, Y_train)
    scores, predict = timed(model.predict_proba, X_test, top_k=5)
    result = ranking(Y_test, scores, fit, predict) | {
        "F at 0.5": macro_f1(Y_test, model.predict(X_test))
    }
    for tuner in ("ofo", "sto", "fta") if name == "PLT" else ():
        plugin = sknondecomp.PluginFClassifier(model, tuner=tuner, random_state=0)
        result[f"F by {tuner}"] = macro_f1(Y_test, plugin.fit(X_train, Y_train).predict(X_test))
    return result


def to_matrix(rows: list[list[tuple[int, float]]], n_labels: int) -> sparse.csr_array:
    """Convert napkinXC's lists of (label, probability)."""
    labels, scores = np.array([pair for row in rows for pair in row]).T
    ends = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((scores, labels.astype(int), ends), shape=(len(rows), n_labels))


def run_napkinxc(
    name: str, X_train: Any, Y_train: Any, X_test: Any, Y_test: Any
) -> dict[str, float]:
    """Score its PLT, with thresholds from a second model on 80% of the rows.

    OFO is reported at whichever of three starts is best on the test rows.
    """
    from napkinxc.models import PLT

    X_train, X_test = (sparse.csr_matrix(X, dtype=np.float32) for X in (X_train, X_test))
    lists, n_labels = Y_train.tolil().rows, Y_train.shape[1]
    tune, train = np.split(np.random.default_rng(0).permutation(len(lists)), [len(lists) // 5])
    with tempfile.TemporaryDirectory() as folder:
        model, second = (PLT(f"{folder}/{i}", threads=1, seed=1) for i in range(2))
        fit = timed(model.fit, X_train, list(lists))[1]
        model.load()
        top, predict = timed(model.predict_proba, X_test, top_k=5)
        scores = to_matrix(model.predict_proba(X_test, threshold=0.001), n_labels).toarray()
        second.fit(X_train[train], list(lists[train]))
        held_out = to_matrix(
            second.predict_proba(X_train[tune], threshold=0.001), n_labels
        ).toarray()
    truth, by_ofo = Y_train[tune].toarray(), []
    grid = 1 / np.array([1000, 200, 100, 50, 20, 10, 7, 5, 4, 3, 2])
    shared = max(grid, key=lambda threshold: macro_f_score(truth, held_out >= threshold))
    for start in (5, 10, 20):
        a, b = np.ones(n_labels), np.full(n_labels, float(start))
        for true, proba in zip(truth, held_out, strict=True):
            predicted = proba >= a / b
            a, b = a + true * predicted, b + true + predicted
        by_ofo.append(macro_f1(Y_test, sparse.csr_array(scores >= a / b)))
    return ranking(Y_test, to_matrix(top, n_labels), fit, predict) | {
        "F at 0.5": macro_f1(Y_test, sparse.csr_array(scores >= 0.5)),
        "F by ofo": max(by_ofo),
        "F by fta": macro_f1(Y_test, sparse.csr_array(scores >= shared)),
    }


def generate(n_rows: int, n_labels: int, n_features: int = 100_000) -> tuple[Any, Any]:
    """Generate rows with up to 4 labels of one topic, whose frequencies have a long tail.

    A row has 20 draws from its topic's words, 5 from each label's, and 20 at random.
    """
    rng = np.random.default_rng(0)
    n_topics = n_labels // 50
    topic = (n_topics * rng.random((n_rows, 1)) ** 2).astype(int)
    labels = 50 * topic + (50 * rng.random((n_rows, 4)) ** 2).astype(int)
    topic_words, label_words = (
        rng.integers(n_features, size=s) for s in ((n_topics, 100), (n_labels, 10))
    )
    words = np.hstack(
        [
            topic_words[topic, rng.integers(100, size=(n_rows, 20))],
            label_words[labels.repeat(5, axis=1), rng.integers(10, size=(n_rows, 20))],
            rng.integers(n_features, size=(n_rows, 20)),
        ]
    )

    def indicator(columns: np.ndarray, width: int) -> Any:
        rows = np.arange(n_rows).repeat(columns.shape[1])
        return sparse.csr_array(
            (np.ones(columns.size, bool), (rows, columns.ravel())), shape=(n_rows, width)
        )

    return normalize(indicator(words, n_features).astype(np.float32)), indicator(
        labels, n_labels
    ).astype(np.int8)


def at_scale(n_labels: int) -> dict[str, float]:
    """Fit and tune on 200,000 generated rows, and predict 20,000 more."""
    use_one_thread()
    X, Y = generate(220_000, n_labels)
    plugin = sknondecomp.PluginFClassifier(our_model("PLT"), random_state=0)
    fit = timed(plugin.fit, X[:200_000], Y[:200_000])[1]
    predicted, predict = timed(plugin.predict, X[200_000:])
    score = 100 * macro_f_score(Y[200_000:], predicted, zero_division=np.nan)
    return {
        "fit and tune, s": fit,
        "predict, s": predict,
        "peak MB": peak_megabytes(),
        "macro-F1": score,
    }


def first_call() -> dict[str, float]:
    """Time a tiny fit and prediction with Numba's cache empty."""
    X, Y = generate(300, 200, 1000)
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        return {
            f"{name}, s": timed(lambda m: m.fit(X, Y).predict(X), our_model(name))[1]
            for name in ("PLT", "FastXML")
        }


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    args = arguments(__doc__, sets=SETS, labels=[1000, 10_000, 100_000])
    use_one_thread()
    log = Log(args.results, "multilabel")
    for name in args.sets:
        (X_train, Y_train), (X_test, Y_test) = (
            load_xmc_file(args.data / "multilabel" / f"{name}.{part}.txt.gz")
            for part in ("train", "test")
        )
        data = normalize(X_train), Y_train, normalize(X_test), Y_test
        for method, job in (("PLT", run_ours), ("napkinXC", run_napkinxc), ("FastXML", run_ours)):
            log.run({"set": name, "method": method}, job, method, *data)
    results = log.take()
    for column in results.columns[2:]:
        show(column, by_set(results, column), 2)
    log.run({"part": "compiling"}, in_new_process, first_call)
    show("First call, with compiling", log.take(), 1)
    for n_labels in args.labels:
        log.run({"labels": n_labels}, in_new_process, at_scale, n_labels)
    show("Generated data", log.take(), 1)


if __name__ == "__main__":
    main()
