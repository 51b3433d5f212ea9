"""What sets a user's skorch net apart from a plain one, and has no effect in an estimator."""

from inspect import signature
from typing import Any

from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.dataset import ValidSplit
from torch import nn

from sknondecomp._training.network.prefixes import LOADER_OPTIONS

# The estimator takes these over, with all that their prefixes hold, or does their job by itself.
USED = {
    *("module", "optimizer", "lr", "max_epochs", "batch_size", "callbacks", "device", "compile"),
    *("verbose", "classes", "iterator_train__batch_size"),
    *(f"iterator_{part}__{name}" for part in ("train", "valid") for name in LOADER_OPTIONS),
}
LOG_LOSSES = nn.NLLLoss, nn.CrossEntropyLoss, nn.BCELoss, nn.BCEWithLogitsLoss
ADVICE = {
    "criterion": " (the measure sets the loss; to weigh rows, pass sample_weight to fit)",
    "train_split": " (set cv, or pass X_val)",
    "dataset": " (pass a Dataset as X)",
    "threshold": " (it is tuned)",
}


def lost_settings(net: NeuralNet) -> list[str]:
    """Name the parameters and the methods that differ from skorch's own, and are not used."""
    kinds = NeuralNetBinaryClassifier, NeuralNetClassifier, NeuralNet
    plain = next(kind for kind in kinds if isinstance(net, kind))
    parameters = {**signature(NeuralNet).parameters, **signature(plain).parameters}
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    changed = [
        name + ADVICE.get(name.partition("__")[0], "")
        for name, value in vars(net).items()
        if not (name.startswith("_") or name.endswith("_") or {name, name.split("__")[0]} & USED)
        and not _changes_nothing(name, value, defaults)
    ]
    own = (name for kind in type(net).__mro__ if kind not in plain.__mro__ for name in vars(kind))
    hooks = (name for name in own if "__" not in name and callable(getattr(plain, name, None)))
    return changed + [f"its own method {name}" for name in dict.fromkeys(hooks)]


def _changes_nothing(name: str, value: Any, defaults: dict[str, Any]) -> bool:
    if name == "criterion":
        is_plain = type(value) in LOG_LOSSES and not [*value.buffers()]
        return value in LOG_LOSSES or (is_plain and vars(value) == vars(type(value)()))
    if name == "train_split":  # `cv` holds rows out in its place.
        return not value or (isinstance(value, ValidSplit) and isinstance(value.cv, int | float))
    if name.startswith("iterator_") and "__" in name:  # A DataLoader's switches are off by default.
        return name == "iterator_train__shuffle" or value is None or value is False
    if name not in defaults:
        return False
    is_simple = isinstance(value, str | float | int) and type(value) is type(defaults[name])
    return value is None or value is defaults[name] or (is_simple and value == defaults[name])
