"""The criteria beside the usual losses, in a plain PyTorch loop."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from common import Log, arguments, by_set, show, use_one_thread
from network_tasks import PADDING, TASKS, Task
from scipy.special import softmax
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from sknondecomp.metrics import min_tpr_tnr_score
from sknondecomp.nn import DAMECriterion, DUPLECriterion
from sknondecomp.thresholds import sto_threshold, tune_class_weights

FIVE = ["shirts", "digits", "cracks", "entities", "tags"]
METHODS = ["criterion", "log loss", "focal", "log loss + Dice", "balanced", "logit adjustment"]


def loss_for(method: str, task: Task) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a loss. The peers that need the prevalences are given them."""
    surrogate = {"criterion": "mixed", "sigmoid": "sigmoid"}.get(method)
    labels = torch.as_tensor(task.y[: task.n_trained])
    if task.n_classes > 2:
        prior = labels.bincount() / len(labels)
        if surrogate:
            return DUPLECriterion(n_classes=task.n_classes, surrogate=surrogate)
        shift = prior.log() * (method == "logit adjustment")
        weight = 1 / prior if method == "balanced" else None
        return lambda logits, y: cross_entropy(logits + shift if shift.any() else logits, y, weight)
    if surrogate:
        return DAMECriterion(n_labels=task.n_labels, surrogate=surrogate)
    rate = labels.mean(0) if task.n_labels else labels[labels != PADDING].float().mean()
    rate, is_padded = rate.clamp(min=0.5 / len(labels)), bool((labels == PADDING).any())

    def loss(logits: Tensor, y: Tensor) -> Tensor:
        logits, y = logits.view_as(y), y.float()
        if is_padded:
            logits, y = logits[y != PADDING], y[y != PADDING]
        if method == "balanced":
            return binary_cross_entropy_with_logits(logits, y, pos_weight=(1 - rate) / rate)
        if method == "logit adjustment":
            return binary_cross_entropy_with_logits(logits + rate.logit(), y)
        if method == "focal":
            each = binary_cross_entropy_with_logits(logits, y, reduction="none")
            return ((logits.sigmoid() - y) ** 2 * each).mean()
        value = binary_cross_entropy_with_logits(logits, y)
        if method == "log loss":
            return value
        proba, axis = logits.sigmoid(), 0 if task.n_labels else None
        return value + 1 - ((2 * (proba * y).sum(axis) + 1) / ((proba + y).sum(axis) + 1)).mean()

    return loss


def f1(task: Task, y: np.ndarray, flagged: np.ndarray, weight: Any = None) -> float:
    """Return F1 over all elements that are no padding, or its mean over the labels."""
    flagged, axis = flagged.reshape(y.shape), 0 if task.n_labels else None
    weight = (y != PADDING) * (1 if weight is None else weight)
    hits, total = (weight * y * flagged).sum(axis), (weight * (y + flagged)).sum(axis)
    return float(np.mean(2 * hits / np.maximum(total, 1e-9)))


def run(task: Task, method: str, seed: int) -> dict[str, float]:
    """Score the raw logits, and a rule that is tuned on the rows that the loop has left out."""
    loss, start = loss_for(method, task), time.process_time()
    module = task.train(loss, seed)
    seconds, y = time.process_time() - start, task.y[task.n_trained :]
    with torch.no_grad():
        held_out, test = (
            torch.cat([*map(module, torch.as_tensor(X).split(256))]).double().numpy()
            for X in (task.X[task.n_trained :], task.X_test)
        )
    if task.n_classes > 2:
        weights = tune_class_weights(y, softmax(held_out, 1), measure="min_recall")
        scores = (
            min_tpr_tnr_score(task.y_test, (test + s).argmax(1)) for s in (0, np.log(weights))
        )
    else:
        if task.n_labels:
            best = max(np.linspace(-8, 8, 161), key=lambda cut: f1(task, y, held_out >= cut))
        else:
            best = sto_threshold(y[y != PADDING], held_out.reshape(y.shape)[y != PADDING])
        scores = (f1(task, task.y_test, test >= cut, task.test_weight) for cut in (0, best))
    return dict(zip(("raw", "tuned"), scores, strict=True)) | {"seconds": seconds}


def leads(results: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the criterion's mean lead over each method, and its standard error over the seeds."""
    scores = results.pivot_table(column, ["set", "seed"], "method", sort=False)
    by_set = scores.rsub(scores["criterion"], axis=0).groupby("set")
    error = np.sqrt((by_set.sem() ** 2).sum()) / by_set.ngroups
    return pd.DataFrame({"mean": scores.mean(), "lead": by_set.mean().mean(), "error": error})


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    args = arguments(__doc__, sets=[*FIVE, "long_tail"], seeds=[0, 1, 2], methods=METHODS)
    use_one_thread()
    log = Log(args.results, "losses")
    for seed in args.seeds:
        for name in args.sets:
            task = TASKS[name](args.data, seed)
            for method in args.methods:
                if task.n_classes == 2 or method not in ("focal", "log loss + Dice"):
                    log.run({"set": name, "seed": seed, "method": method}, run, task, method, seed)
    results = log.take()
    for is_recall, part in results.groupby(results["set"] == "long_tail"):
        for column in ("raw", "tuned", "seconds"):
            show(f"{'Least recall' if is_recall else 'F1'}: {column}", by_set(part, column))
            show("The criterion's lead", leads(part, column))


if __name__ == "__main__":
    main()
