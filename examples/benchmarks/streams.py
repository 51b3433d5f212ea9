"""Large data, one-pass streams, OFO's throughput and parallel searches."""

import pickle
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
from common import (
    Log,
    arguments,
    in_new_process,
    peak_megabytes,
    read_table,
    show,
    timed,
    use_one_thread,
)
from joblib import parallel_config
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV

from sknondecomp import DAMEClassifier, PluginFClassifier
from sknondecomp.metrics import f1_scorer
from sknondecomp.thresholds import OFO, sto_threshold

RESERVOIR = "sknondecomp._training.network.trainer.NetworkTrainer._reservoir"
RARE_STREAMS = [
    ("forest_cover", None),
    ("protein_homology", None),
    ("forest_cover", 0.001),
    ("ijcnn1", 0.005),
    ("cod_rna", 0.002),
    ("adult", 0.005),
    ("covtype_50k", 0.006),
    ("stroke", 0.007),
]


def cod_rna(data: Any) -> tuple[np.ndarray, ...]:
    """Shuffle cod_rna, and split it into 300,000 training rows and the rest."""
    X, y = read_table(data, "cod_rna")
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [300_000])
    return X.to_numpy()[train], X.to_numpy()[test], y[train], y[test]


def generated(n_rows: int) -> tuple[np.ndarray, ...]:
    """Generate 20 normal columns, three of which decide about 6% of rows to be positive."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows + 30_000, 20), dtype=np.float32)
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.3 * rng.standard_normal(len(X)) > 1.9
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def large_fit(data: Any, n_rows: int) -> dict[str, float]:
    """Measure a default fit."""
    use_one_thread()
    X, X_test, y, y_test = cod_rna(data) if n_rows <= 300_000 else generated(n_rows)
    DAMEClassifier(pretrain_epochs=1).fit(X[:500], y[:500])
    before = peak_megabytes()
    model, seconds = timed(DAMEClassifier(random_state=0).fit, X[:n_rows], y[:n_rows])
    return {
        "seconds": seconds,
        "MB before": before,
        "peak MB": peak_megabytes(),
        "F1": f1_score(y_test, model.predict(X_test)),
    }


def one_pass(data: Any, model: Any) -> dict[str, float]:
    """Stream cod_rna in chunks of 2,000, noting memory a fifth of the way and at the end."""
    use_one_thread()
    X, X_test, y, y_test = cod_rna(data)
    result = {"seconds": 0.0}
    for end in range(2000, 300_001, 2000):
        result["seconds"] += timed(
            model.partial_fit, X[end - 2000 : end], y[end - 2000 : end], classes=[0, 1]
        )[1]
        if end in (60_000, 300_000):
            result |= {
                f"peak MB at {end}": peak_megabytes(),
                f"model kB at {end}": len(pickle.dumps(model)) / 1000,
            }
    return result | {"F1": f1_score(y_test, model.predict(X_test))}


def rare_stream(data: Any, name: str, share: float | None) -> dict[str, float]:
    """Stream 60,000 rows with positives thinned to a share, with the stored sample and without."""
    X, y = read_table(data, name)
    rng = np.random.default_rng(10)
    test, train = np.split(rng.permutation(len(y)), [len(y) * 3 // 10])
    kept = share / (1 - share) * (1 - y.mean()) / y.mean() if share else 1
    train = train[(y[train] == 0) | (rng.random(len(train)) < kept)][:60_000]
    test, result = test[:40_000], {}
    for sample, patched in {
        "with": nullcontext(),
        "without": patch(RESERVOIR, return_value=None),
    }.items():
        model = DAMEClassifier(random_state=0)
        with patched:
            for rows in np.split(train, range(2000, len(train), 2000)):
                model.partial_fit(X.iloc[rows], y[rows], classes=[0, 1])
        result[f"F1 {sample}"] = model.score(X.iloc[test], y[test], np.where(y[test], kept, 1))
    return result


def tuners(n_scores: int = 10_000_000) -> dict[str, float]:
    """Return millions of scores a second, with the checks of input included."""
    rng = np.random.default_rng(0)
    scores = rng.beta(0.5, 4, n_scores)
    y = rng.random(n_scores) < scores
    OFO().update(y[:100_000], scores[:100_000])
    return {
        name: n_scores / 1e6 / timed(tune, y, scores)[1]
        for name, tune in (("OFO", OFO().update), ("STO", sto_threshold))
    }


def searches(data: Any) -> dict[str, float]:
    """Time one search with one job and with two, each fit on one thread."""
    X, _, y, _ = cod_rna(data)
    grid = {"hidden_layer_sizes": [(32,), (64,), (48, 32), (64, 32)], "freeze_body": [True, False]}
    result = {}
    for n_jobs in (1, 2):
        search = GridSearchCV(
            DAMEClassifier(random_state=0),
            grid,
            scoring=f1_scorer,
            cv=3,
            refit=False,
            n_jobs=n_jobs,
        )
        with parallel_config("loky", inner_max_num_threads=1):
            result[f"n_jobs={n_jobs}, s"] = timed(search.fit, X[:30_000], y[:30_000])[1]
    return result | {"ratio": result["n_jobs=1, s"] / result["n_jobs=2, s"]}


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    args = arguments(__doc__, parts=["fits", "streams", "rare", "tuners", "searches"])
    use_one_thread()
    log = Log(args.results, "streams")
    if "fits" in args.parts:
        for n_rows in (30_000, 300_000, 3_000_000):
            log.run({"rows": n_rows}, in_new_process, large_fit, args.data, n_rows)
        show("A default fit; the largest set is generated", log.take())
    if "streams" in args.parts:
        for model in (DAMEClassifier(random_state=0), PluginFClassifier(random_state=0)):
            log.run({"stream": type(model).__name__}, in_new_process, one_pass, args.data, model)
        show("One pass", log.take())
    if "rare" in args.parts:
        for name, share in RARE_STREAMS:
            log.run({"set": name, "share": share}, rare_stream, args.data, name, share)
        show("Streams with under 1% of positives", log.take())
    if "tuners" in args.parts:
        log.run({"part": "tuners"}, tuners)
        show("Millions of scores a second", log.take(), 1)
    if "searches" in args.parts:
        log.run({"part": "searches"}, searches, args.data)
        show("GridSearchCV", log.take(), 2)


if __name__ == "__main__":
    main()
