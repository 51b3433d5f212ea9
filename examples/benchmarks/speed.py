"""Prediction speed, peak memory, a cold start, and the cost of a step."""

import pickle
import subprocess
import sys
import tempfile
import timeit
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from careful import CarefulLightGBM
from common import (
    Log,
    arguments,
    in_new_process,
    peak_megabytes,
    read_table,
    show,
    split,
    timed,
    use_one_thread,
)
from lightgbm import LGBMClassifier
from peers import preprocessor
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from skorch import NeuralNetBinaryClassifier
from threadpoolctl import threadpool_limits
from torch import nn

from sknondecomp import DAMEClassifier, DUPLEClassifier

FITS = {
    "DAMEClassifier": lambda X, y: DAMEClassifier(random_state=0).fit(X, y),
    "tuned MLP": lambda X, y: make_pipeline(
        preprocessor(),
        TunedThresholdClassifierCV(MLPClassifier(random_state=0), scoring="f1", cv=3),
    ).fit(X, y),
}


def prediction(data: Any) -> dict[str, float]:
    """Measure memory and prediction on adult's raw frame."""
    use_one_thread()
    X_train, X_test, y_train, _ = split(*read_table(data, "adult"), 0)
    DAMEClassifier(pretrain_epochs=1).fit(X_train[:100], y_train[:100])
    loaded = peak_megabytes()
    model = DAMEClassifier(random_state=0).fit(X_train, y_train)
    fitted = peak_megabytes()
    one, many = X_test[:1], X_test.sample(100_000, replace=True, random_state=0)
    return {
        "1 row, ms": 1000
        * np.median(timeit.repeat(lambda: model.predict(one), number=1, repeat=200)),
        "100,000 rows, s": min(timed(model.predict, many)[1] for _ in range(5)),
        "MB with libraries loaded": loaded,
        "peak MB in fit": fitted,
        "peak MB after predicting": peak_megabytes(),
    }


def beside_lightgbm(data: Any, name: str) -> dict[str, float]:
    """Time a fit, and the prediction of 300,000 rows of a frame, on one thread and on two."""
    X, X_test, y, _ = split(*read_table(data, name), 0)
    kinds = dict.fromkeys(X.select_dtypes(exclude="number"), "category")
    many, model = (
        X_test.sample(300_000, replace=True, random_state=0),
        DAMEClassifier(random_state=0),
    )
    trees = LGBMClassifier(n_jobs=1, verbose=-1).fit(X.astype(kinds), y)
    found, as_categories = {}, many.astype(kinds)
    for n in (2, 1):
        torch.set_num_threads(n)
        threadpool_limits(n)
        found[f"fit on {n}"] = min(timed(model.fit, X, y)[1] for _ in range(3))
        found[f"predict on {n}"] = min(timed(model.predict, many)[1] for _ in range(2))
        found[f"LightGBM's on {n}"] = min(
            timed(trees.predict, as_categories, num_threads=n)[1] for _ in range(2)
        )
    found["careful LightGBM's on 1"] = timed(CarefulLightGBM(0).fit(X, y).logits, many)[1]
    return found


COLD_START = """
import pickle, re, sys
model, row = pickle.load(open(sys.argv[1], "rb"))
model.predict(row)
print(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0])
"""


def cold_start(method: str, data: Any) -> dict[str, float]:
    """Time a new process that loads a model and predicts one row of adult; the best of 5."""
    X, _, y, _ = split(*read_table(data, "adult"), 0)
    model = FITS[method](X[:2000], y[:2000])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model").write_bytes(pickle.dumps((model, X[:1])))
        command = [sys.executable, "-c", COLD_START, str(path)]
        runs = [timed(subprocess.check_output, command) for _ in range(5)]
    return {"seconds": min(seconds for _, seconds in runs), "peak MB": int(runs[0][0]) / 1000}


def against_skorch(data: Any, epochs: int = 10) -> dict[str, float]:
    """Time the same epochs of the published 150-100 network on a9a; the best of 7."""
    X, y = (np.asarray(part[:32_561], np.float32) for part in read_table(data, "a9a"))
    module = nn.Sequential(
        nn.Linear(X.shape[1], 150), nn.ReLU(), nn.Linear(150, 100), nn.ReLU(), nn.Linear(100, 1)
    )
    shared = {"max_epochs": epochs, "batch_size": 256, "lr": 0.001}
    models = {
        "skorch": NeuralNetBinaryClassifier(
            module,
            optimizer=torch.optim.Adam,
            train_split=None,
            iterator_train__shuffle=True,
            verbose=0,
            **shared,
        ),
        "DUPLE": DUPLEClassifier(
            module=module, cv=False, pretrain_epochs=0, random_state=0, **shared
        ),
    }
    runs = [{name: timed(model.fit, X, y)[1] for name, model in models.items()} for _ in range(7)]
    best = pd.DataFrame(runs).min().to_dict()
    return best | {"ratio": best["skorch"] / best["DUPLE"]}


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    args = arguments(__doc__)
    use_one_thread()
    warnings.simplefilter("ignore")
    log = Log(args.results, "speed")
    log.run({"part": "prediction"}, in_new_process, prediction, args.data)
    show("Prediction and memory", log.take(), 2)
    for name in ("adult", "taiwan_default", "polish_bankruptcy"):
        log.run({"part": "beside LightGBM", "set": name}, beside_lightgbm, args.data, name)
    show("Seconds", log.take(), 2)
    for method in ("DAMEClassifier", "tuned MLP"):
        log.run({"part": "cold start", "of": method}, cold_start, method, args.data)
    show("Cold start", log.take(), 1)
    log.run({"part": "step"}, against_skorch, args.data)
    show("Seconds for 10 epochs on a9a", log.take(), 2)


if __name__ == "__main__":
    main()
