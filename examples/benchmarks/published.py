"""The experiments of Sanyal et al. (2018): test measures against iterations, and drift.

Every method has the published architecture, batch size and optimizer, and the learning rate
that does best on held-out rows with the first seed. Steps of pre-training count as iterations.

A fifth of each set's training rows is held out, and the rates are 0.001, 0.01 and 0.1. The network
for F1 has sigmoid layers of 60, 60 and 80 units, and that for the other measures has ReLU layers of
150 and 100 units. DAME spends the first half of its iterations on class-weighted pre-training.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from common import Log, arguments, read_table, show, split, use_one_thread
from peers import preprocessor
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GroupShuffleSplit, train_test_split
from skorch.callbacks import Callback, LRScheduler
from torch import nn
from tweets import read_tweets

from sknondecomp import DAMEClassifier, DENIMQuantifier, DUPLEClassifier
from sknondecomp.baselines import CrossEntropyClassifier, StructANNClassifier
from sknondecomp.metrics import kld, measure_score
from sknondecomp.text import AttentionModule, LSTMModule, TextEncoder
from sknondecomp.thresholds import sto_threshold

SETS = ["a9a", "ijcnn1", "cod_rna", "covtype_50k", "letter"]
SEEDS = 0, 1, 2  # of the weights and the batches; the split stays
RATES = 0.001, 0.01, 0.1
TEXT_RATES = 0.001, 0.01, "auto"  # the last slows down after pre-training
BASELINES = ["ANN 0-1", "ANN-p", "ANN-PG", "STRUCT-ANN"]
METHODS = {
    "f1": ["DAME", *BASELINES],
    "min_tpr_tnr": ["DUPLE", "DUPLE-NS", "DUPLE, decay=1", *BASELINES],
    "q_mean": ["DUPLE", "DUPLE-NS", "DUPLE, decay=1", *BASELINES],
    "kld": ["DENIM", "DENIM-NS", "DENIM-NS, pre-trained", "DENIM-NS, BAKLD", *BASELINES],
}
TEXT_METHODS = ["LSTM", "attention", "attention, cross-entropy"]
SHARES = np.linspace(0.1, 0.9, 9)

Rows = tuple[np.ndarray, np.ndarray]
CONSTANT_RATE = LRScheduler("StepLR", step_size=1, gamma=1)


class AfterStep(Callback):
    """Hands the module to a function after each training step."""

    def __init__(self, function: Callable[[nn.Module], None]) -> None:
        self.function = function

    def on_batch_end(self, net: Any, training: bool, **kwargs: Any) -> None:
        """Call the function."""
        self.function(net.module_)


def trace(model: Any, parts: list[Rows], iterations: int) -> dict[int, list[np.ndarray]]:
    """Train on the first part; return the others' probabilities at a few iterations."""
    marks, found, done = np.geomspace(1, iterations, 16).round(), {}, 0

    @torch.no_grad()
    def record(module: nn.Module) -> None:
        nonlocal done
        if (done := done + 1) in marks:
            module.eval()
            blocks = (torch.tensor(X).split(2048) for X, _ in parts[1:])
            found[done] = [
                expit(torch.cat([*map(module, b)])[:, 0].double().numpy()) for b in blocks
            ]
            module.train()

    shared = {"optimizer": torch.optim.Adam, "cv": False}
    schedule = [] if model.lr == "auto" else [CONSTANT_RATE]
    model.set_params(callbacks=[AfterStep(record), *schedule], **shared).fit(*parts[0])
    return found


def share_error(y: np.ndarray, positive: np.ndarray) -> float:
    """Return the KLD of the mean of `positive`, which holds predictions or probabilities."""
    return kld(*([1 - part.mean(), part.mean()] for part in (y, positive)), sample_size=len(y))


def network(measure: str, n_features: int, seed: int) -> nn.Module:
    """Return the published layers: sigmoid ones for F1, and ReLU ones for the rest."""
    torch.manual_seed(seed)
    sizes, activation = ((60, 60, 80), nn.Sigmoid) if measure == "f1" else ((150, 100), nn.ReLU)
    layers = []
    for n_in, n_out in zip((n_features, *sizes), sizes, strict=False):
        layers += [nn.Linear(n_in, n_out), activation()]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], 1))


def estimator(method: str, measure: str, n_rows: int, iterations: int) -> Any:
    """Return a method as published, with enough epochs for the iterations."""
    batch_size = 6000 if method == "STRUCT-ANN" else 256
    epochs = math.ceil(iterations / math.ceil((n_rows - 1) / batch_size))
    options = {
        "measure": "bakld" if "BAKLD" in method else measure,
        "batch_size": batch_size,
        "pretrain_epochs": 0,
        "max_epochs": epochs,
    }
    if method == "DAME" or "pre-trained" in method:
        options |= {"pretrain_epochs": epochs // 2, "max_epochs": epochs - epochs // 2}
    if method == "DAME":
        return DAMEClassifier(pretrain_class_weight="balanced", **options)
    if method.startswith("ANN"):
        return CrossEntropyClassifier(
            class_weight="balanced" if method == "ANN-p" else None, **options
        )
    if method == "STRUCT-ANN":
        return StructANNClassifier(**options)
    kind = DENIMQuantifier if measure == "kld" else DUPLEClassifier
    options["decay"] = 1 if "decay=1" in method else "auto"
    return kind(reward="count" if "-NS" in method else "sigmoid", **options)


@cache
def table_trace(
    data: Path, name: str, iterations: int, method: str, measure: str, lr: float, seed: int
) -> dict[int, list[np.ndarray]]:
    """Train one network on a set."""
    parts = table_parts(data, name)
    n_rows, n_features = parts[0][0].shape
    model = estimator(method, measure, n_rows, iterations)
    model.set_params(module=network(measure, n_features, seed), lr=lr, random_state=seed)
    return trace(model, parts, iterations)


def run_table(data: Path, name: str, iterations: int, method: str, measure: str) -> dict[str, Any]:
    """Return the mean test curve at the rate whose last model is best on the held-out rows."""
    _, (_, y_held_out), (_, y_test) = table_parts(data, name)

    def run(lr: float, seed: int) -> dict[int, list[np.ndarray]]:
        # Log loss trains the same network whatever the measure.
        trained_for = "q_mean" if method.startswith("ANN") and measure != "f1" else measure
        return table_trace(
            data, name, iterations, method.replace("-PG", " 0-1"), trained_for, lr, seed
        )

    def threshold(held_out: np.ndarray) -> float:
        return sto_threshold(y_held_out, held_out, measure=measure) if method == "ANN-PG" else 0.5

    def value(y: np.ndarray, proba: np.ndarray, held_out: np.ndarray) -> float:
        predicted = (proba >= threshold(held_out)) * 1
        if measure == "kld":  # DENIM is read out by averaging, and the rest by counting
            return -share_error(y, proba if method == "DENIM" else predicted)
        return measure_score(y, predicted, measure=measure)

    lr = max(RATES, key=lambda lr: value(y_held_out, *[run(lr, 0)[iterations][0]] * 2))
    runs = [run(lr, seed) for seed in SEEDS]
    curves = np.abs([[value(y_test, test, tuning) for tuning, test in r.values()] for r in runs])
    ends = (found[iterations] for found in runs)
    accuracy = [balanced_accuracy_score(y_test, test >= threshold(tuning)) for tuning, test in ends]
    return {
        "lr": lr,
        "last": curves[:, -1].mean(),
        "spread": np.ptp(curves[:, -1]),
        "balanced accuracy": np.mean(accuracy),
        "x": [*runs[0]],
        "y": curves.mean(0).tolist(),
    }


def run_text(method: str, parts: list[Rows]) -> dict[str, Any]:
    """Return the pooled test KLD by iteration, and the last model's at other positive shares."""
    (X, _), (_, y_held_out), (_, y_test) = parts
    options = {"pretrain_epochs": 6, "max_epochs": 6, "batch_size": 256, "measure": "kld"}
    if method != "LSTM":
        options["module_params"] = {"attend_to": "states", "score": "feed-forward"}
    kind = CrossEntropyClassifier if "cross" in method else DENIMQuantifier
    module, iterations = LSTMModule if method == "LSTM" else AttentionModule, 12 * (len(X) // 256)

    @cache
    def run(lr: float | str, seed: int) -> dict[int, list[np.ndarray]]:
        return trace(kind(module=module, lr=lr, random_state=seed, **options), parts, iterations)

    lr = min(TEXT_RATES, key=lambda lr: share_error(y_held_out, run(lr, 0)[iterations][0] >= 0.5))
    runs, rng, drift = [run(lr, seed) for seed in SEEDS], np.random.default_rng(0), []
    curves = np.array([[share_error(y_test, test >= 0.5) for _, test in r.values()] for r in runs])
    predictions = [found[iterations][1] >= 0.5 for found in runs]
    for share in SHARES:
        chance = np.where(y_test, share / y_test.sum(), (1 - share) / (1 - y_test).sum())
        samples = rng.choice(len(y_test), (20, 1000), p=chance)
        drift.append(np.mean([share_error(y_test[s], p[s]) for s in samples for p in predictions]))
    return {
        "lr": lr,
        "last": curves[:, -1].mean(),
        "spread": np.ptp(curves[:, -1]),
        "mean under drift": np.mean(drift),
        "x": [*runs[0]],
        "y": curves.mean(0).tolist(),
        "drift": drift,
    }


@cache
def table_parts(data: Path, name: str) -> list[Rows]:
    """Return scaled training, held-out and test rows."""
    X, X_test, y, y_test = split(*read_table(data, name), 0)
    X, X_held_out, y, y_held_out = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    prepare = preprocessor().fit(X)
    pairs = (X, y), (X_held_out, y_held_out), (X_test, y_test)
    return [(prepare.transform(rows).astype(np.float32), labels) for rows, labels in pairs]


def text_parts(data: Any) -> list[Rows]:
    """Return token ids of training topics, held-out topics and test topics."""
    train, test = read_tweets(data, "semeval2016_bd")
    kept, held_out = next(GroupShuffleSplit(random_state=0).split(train, groups=train.topic))
    frames = train.iloc[kept], train.iloc[held_out], test
    encoder = TextEncoder().fit(frames[0].text)
    return [(encoder.transform(f.text), (f.label == "positive").to_numpy() * 1) for f in frames]


def draw_tables(results: pd.DataFrame) -> Any:
    """Draw a row of panels for each measure, and a column for each set."""
    names = results["set"].unique()
    size = {"figsize": (2 + 2.6 * len(names), 9), "layout": "constrained"}
    figure, axes = plt.subplots(len(METHODS), len(names), sharex=True, squeeze=False, **size)
    for row, (measure, methods) in zip(axes, METHODS.items(), strict=True):
        for ax, name in zip(row, names, strict=True):
            for run in results[
                (results["set"] == name) & (results.measure == measure)
            ].itertuples():
                is_baseline = run.method in BASELINES
                number = (
                    4 + BASELINES.index(run.method) if is_baseline else methods.index(run.method)
                )
                curve = np.maximum(run.y, 1e-7) if measure == "kld" else run.y
                ax.plot(
                    run.x, curve, "--" if is_baseline else "-", color=f"C{number}", label=run.method
                )
            ax.set(xscale="log", yscale="log" if measure == "kld" else "linear", title=name)
        row[0].set_ylabel("test KLD (lower is better)" if measure == "kld" else f"test {measure}")
        row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.supxlabel("iterations")
    return figure


def draw_text(results: pd.DataFrame) -> Any:
    """Draw convergence and drift side by side."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    for run in results.itertuples():
        left.plot(run.x, np.maximum(run.y, 1e-7), label=run.method)
        right.plot(SHARES, run.drift, marker=".")
    left.set(xlabel="iterations", ylabel="KLD of all test tweets", yscale="log")
    right.set(xlabel="share of positive tweets", ylabel="KLD", yscale="log")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def main() -> None:
    """Run what is missing from the log, print the tables and save the plots beside it."""
    args = arguments(__doc__, sets=SETS, iterations=[500], texts=TEXT_METHODS)
    use_one_thread()
    warnings.simplefilter("ignore")
    log, iterations = Log(args.results, "published"), args.iterations[0]
    for name in args.sets:
        table_trace.cache_clear()
        for measure, methods in METHODS.items():
            for method in methods:
                key = {"set": name, "measure": measure, "method": method, "iterations": iterations}
                log.run(key, run_table, args.data, name, iterations, method, measure)
    results = log.take()
    for measure, rows in results.groupby("measure", sort=False):
        for column in ["last", "balanced accuracy" if measure == "kld" else "spread"]:
            table = rows.pivot_table(column, "set", "method", sort=False)
            show(f"{measure}, {column}", table, 5 if (measure, column) == ("kld", "last") else 3)
    draw_tables(results).savefig(args.results / "published-tables.png", dpi=80)
    for method in args.texts:
        log.run({"set": "tweets", "method": method}, run_text, method, text_parts(args.data))
    results = log.take()
    show("KLD on tweets", results.drop(columns=["x", "y", "drift"]), 5)
    draw_text(results).savefig(args.results / "published-tweets.png", dpi=90)


if __name__ == "__main__":
    main()
