"""Training for the measure: whether the duals are stable, and where the measure stage pays."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import Log, arguments, by_set, read_table, show, split, timed, use_one_thread
from peers import preprocessor
from published import CONSTANT_RATE, SETS, AfterStep, network, table_parts
from screening import SETS as SCREENING
from screening import embedded
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score
from torch import nn

from sknondecomp import DAMEClassifier, DENIMQuantifier, DUPLEClassifier
from sknondecomp.datasets import load_xmc_file
from sknondecomp.metrics import min_tpr_tnr_score

AS_PUBLISHED = {
    "optimizer": torch.optim.Adam,
    "cv": False,
    "batch_size": 256,
    "callbacks": [CONSTANT_RATE],
}
TABLES = ["ijcnn1", "letter", "mammography", "satimage", "abalone", "phoneme"]
CLASSES, LABELS = ["letter", "satimage", "covtype_50k"], ["bibtex", "stackex_cooking"]
ABLATIONS = {
    "linear": TABLES,
    "4 hidden units": TABLES,
    "built-in": TABLES,
    "linear, on embeddings": SCREENING,
    "linear, many classes": CLASSES,
    "built-in, many classes": CLASSES,
    "built-in, many labels": LABELS,
}


def cold_duple(data: Path, decay: float | str, lr: float, seed: int) -> dict[str, float]:
    """Train on ijcnn1 for about 1,500 steps, on the measure alone."""
    (X, y), _, (X_test, y_test) = table_parts(data, "ijcnn1")
    model = DUPLEClassifier(decay=decay, lr=lr, pretrain_epochs=0, max_epochs=24, **AS_PUBLISHED)
    model.set_params(module=network("min_tpr_tnr", X.shape[1], seed), random_state=seed).fit(X, y)
    return {"min(TPR, TNR)": min_tpr_tnr_score(y_test, model.predict(X_test))}


def settling(data: Path, name: str, decay: float | str, seed: int) -> dict[str, float]:
    """Follow the predicted share of held-out rows through 250 steps of DENIM, after 250 others."""
    (X, y), (X_held_out, _), (X_test, y_test) = table_parts(data, name)
    epochs, rows, shares = -(-250 * 256 // len(y)), torch.tensor(X_held_out[:2000]), []

    @torch.no_grad()
    def record(module: nn.Module) -> None:
        shares.append((module(rows) > 0).double().mean().item())

    def accuracy(**options: Any) -> float:
        model = DENIMQuantifier(decay=decay, lr=0.001, pretrain_epochs=epochs, **AS_PUBLISHED)
        model.set_params(module=network("kld", X.shape[1], seed), random_state=seed, **options)
        return balanced_accuracy_score(y_test, model.fit(X, y).predict(X_test))

    kept = accuracy(max_epochs=epochs, callbacks=[AfterStep(record), CONSTANT_RATE]) / accuracy(
        max_epochs=0
    )
    return {"sd of the share": np.std(shares[-100:]), "balanced accuracy kept": kept}


def read_labels(data: Path, name: str) -> tuple[Any, ...]:
    """Return a multi-label set in the order of `split`."""
    paths = (data / "multilabel" / f"{name}.{part}.txt.gz" for part in ("train", "test"))
    (X, Y), (X_test, Y_test) = map(load_xmc_file, paths)
    return X, X_test, Y, Y_test


def default_on_labels(data: Path, name: str, seed: int) -> dict[str, float]:
    """Fit `DAMEClassifier()` on a label matrix."""
    X, X_test, Y, Y_test = read_labels(data, name)
    model, seconds = timed(DAMEClassifier(random_state=seed).fit, X, Y)
    return {"macro-F1": 100 * model.score(X_test, Y_test), "fit, s": seconds}


def rows_for(data: Path, setting: str, name: str, seed: int) -> tuple[Any, ...]:
    """Return training and test rows, as numbers unless the network is the built-in one."""
    if name in LABELS:
        return read_labels(data, name)
    if name in SCREENING:
        return split(*embedded(data, name), seed)
    kind = "multiclass" if "classes" in setting else "binary"
    X, X_test, y, y_test = split(*read_table(data, name, kind), seed)
    if "built-in" not in setting:
        X, X_test = map(preprocessor().fit(X).transform, (X, X_test))
    return X[:10_000], X_test, y[:10_000], y_test


def small_module(n_features: int, n_outputs: int, hidden: int) -> nn.Module:
    """Return a linear model, or one with a hidden layer."""
    if not hidden:
        return nn.Linear(n_features, n_outputs)
    return nn.Sequential(nn.Linear(n_features, hidden), nn.Tanh(), nn.Linear(hidden, n_outputs))


def ablation(data: Path, setting: str, name: str, measure: str, seed: int) -> dict[str, float]:
    """Spend the last third of the steps on the measure, or on more log loss; tune both rules."""
    X, X_test, y, y_test = rows_for(data, setting, name, seed)
    model = (DAMEClassifier if measure == "f1" else DUPLEClassifier)(measure=measure, cv=3)
    model.set_params(batch_size=256, random_state=seed)
    if "built-in" not in setting:
        model.set_params(module=small_module, module__hidden=4 * ("hidden" in setting))
    third = 3 if "built-in" in setting else -(-250 * 256 * 3 // (2 * y.shape[0]))
    log_loss = (
        model.set_params(pretrain_epochs=3 * third, max_epochs=0).fit(X, y).score(X_test, y_test)
    )
    epochs = third
    if "built-in" in setting:  # whose stages have epochs of different lengths
        plan = clone(model).set_params(pretrain_epochs=1, max_epochs=1).fit(X, y).plan_
        epochs = round(third * plan.pretrain.steps_per_epoch / plan.measure.steps_per_epoch)
    model.set_params(pretrain_epochs=2 * third, max_epochs=epochs).fit(X, y)
    staged = {"measure stage": model.score(X_test, y_test), "kept": model.measure_stage_kept_ * 1}
    return {"log loss": log_loss} | staged


def main() -> None:
    """Run what is missing from the log, then print the tables."""
    args = arguments(__doc__, seeds=[0, 1, 2], settings=[*ABLATIONS])
    use_one_thread()
    warnings.simplefilter("ignore")
    log, data = Log(args.results, "direct"), args.data

    for name in LABELS:
        for seed in args.seeds:
            key = {"set": name, "method": "DAMEClassifier()", "seed": seed}
            log.run(key, default_on_labels, data, name, seed)
    show("Label matrices", log.take().groupby("set")[["macro-F1", "fit, s"]].mean(), 1)

    for decay, rates in (("auto", (0.001, 0.003, 0.01)), (0.9, (0.003, 0.01))):
        for lr in rates:
            for seed in args.seeds:
                key = {"decay": str(decay), "lr": lr, "seed": seed}
                log.run(key, cold_duple, data, decay, lr, seed)
    results = log.take().groupby(["decay", "lr"])["min(TPR, TNR)"]
    show("Cold DUPLE on ijcnn1", results.agg(["mean", "min"]).reset_index())

    for decay in ("auto", 0.9):
        for name in SETS:
            for seed in args.seeds if decay == "auto" else args.seeds[:1]:
                key = {"set": name, "method": f"decay={decay}", "seed": seed}
                log.run(key, settling, data, name, decay, seed)
    results = log.take()
    for column in results.columns[3:]:
        show(f"Pre-trained DENIM, {column}", by_set(results, column))

    for setting in args.settings:
        for measure in ["f1"] if "labels" in setting else ["f1", "min_tpr_tnr"]:
            for name in ABLATIONS[setting]:
                for seed in args.seeds if name in SCREENING else args.seeds[:1]:
                    key = {"setting": setting, "measure": measure, "set": name, "seed": seed}
                    log.run(key, ablation, data, setting, name, measure, seed)
    results = log.take().drop(columns=["set", "seed"]).groupby(["setting", "measure"], sort=False)
    show("Ablation", results.mean().reset_index())


if __name__ == "__main__":
    main()
