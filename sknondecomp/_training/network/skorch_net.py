"""The settings of a skorch net that was given as `module`, as the estimator's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import EpochScoring
from skorch.dataset import Dataset, ValidSplit
from torch import nn
from torch.utils.data import DataLoader

from sknondecomp._training.network.params import NetworkParams
from sknondecomp._training.network.prefixes import (
    LOADER_OPTIONS,
    loader_options,
    named_callbacks,
    with_callback_param,
)
from sknondecomp._utils.torch import without_compiler
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ParameterWarning, ReliabilityWarning

PLAIN_NETS = NeuralNet, NeuralNetClassifier, NeuralNetBinaryClassifier
# A subclass's own version of any of these would have changed its training.
HOOKS = """fit_loop train_step train_step_single validation_step get_loss infer get_iterator
get_dataset initialize_module initialize_optimizer get_default_callbacks""".split()  # noqa: SIM905
# These only concern speed, or what the estimator does in any case.
HARMLESS = {"shuffle", "drop_last", "pin_memory", "persistent_workers", "batch_size"}


@dataclass(kw_only=True, repr=False, eq=False)
class Settings(NetworkParams):
    """An estimator's parameters, with a plain module and no setting in two places."""

    compiler: Callable[..., Any] | None = None  # of a member, for training
    seen_rows: tuple[int, ...] = ()  # how many a fitted net trained on, and had in all

    def warn_if_seen(self, n_rows: int) -> None:
        """Warn if the module's weights may come from the very rows that are to be held out."""
        if n_rows in self.seen_rows and self.cv is not False:
            warn(
                f"The skorch net was fitted on {n_rows:,} rows, as many as X has. If they are "
                "the same, no row is new to it, so the threshold is biased and expected_score is "
                "too high. Pass an unfitted net, or new rows as X_val.",
                ReliabilityWarning,
            )


def settings_of(params: dict[str, Any]) -> Settings:
    """Resolve an estimator's parameters. Its own take the place of a net's."""
    own = _with_rate(Settings(**params))
    if isinstance(own.module, NeuralNet):
        own = _with_net(own, own.module)
    module, compiler = without_compiler(own.module)
    return replace(own, module=module, compiler=compiler or own.compiler)


def _with_rate(settings: Settings) -> Settings:
    options = dict(settings.optimizer_params or {})
    return replace(settings, lr=options.pop("lr", settings.lr), optimizer_params=options)


def _with_net(own: Settings, net: NeuralNet) -> Settings:
    options, loader = net.get_params_for("optimizer"), net.get_params_for("iterator_train")
    brought = {
        "optimizer": net.optimizer,
        "lr": options.pop("lr", net.lr),
        "batch_size": loader.get("batch_size", net.batch_size),
        "pretrain_epochs": net.max_epochs,
        "callbacks": _callbacks(net),
        "device": net.device or "cpu",
    }
    unset = {k: v for k, v in brought.items() if getattr(own, k) == getattr(NetworkParams, k)}
    options = options if own.optimizer in (None, net.optimizer) else {}
    if lost := _lost(net):
        warn(
            f"These settings of the skorch net do not carry over: {'; '.join(lost)}. Remove them "
            "from the net.",
            ParameterWarning,
        )
    return replace(
        own,
        **unset | _module(net, own.module_params or {}),
        optimizer_params=options | (own.optimizer_params or {}),
        iterator_train_params=loader_options(net, own.iterator_train_params),
        compiler=partial(torch.compile, **net.get_params_for("compile")) if net.compile else None,
    )


def _module(net: NeuralNet, changes: dict[str, Any]) -> dict[str, Any]:
    """Return the module with its weights, unless it is to be built from parameters."""
    if net.initialized_ and not changes:
        sizes = [
            sum(
                batch.get(f"{part}_batch_size", 0)
                for epoch in net.history[-1:]
                for batch in epoch["batches"]
            )
            for part in ("train", "valid")
        ]
        return {"module": net.module_, "seen_rows": (sizes[0], sum(sizes)) if sizes[0] else ()}
    if net.initialized_ and net.history:
        warn(
            f"module_params {[*changes]} builds a new module, so the fitted net's weights are not "
            "used. Pass an unfitted net, or remove them.",
            ParameterWarning,
        )
    params = net.get_params_for("module") | changes
    is_rebuilt = params and isinstance(net.module, nn.Module)  # as in skorch
    return {"module": type(net.module) if is_rebuilt else net.module, "module_params": params}


def _callbacks(net: NeuralNet) -> list[Any] | None:
    callbacks = named_callbacks(None if net.callbacks == "disable" else net.callbacks)
    for key, value in net.get_params_for("callbacks").items():
        if key.partition("__")[0] in dict(callbacks):  # The others are skorch's default ones.
            callbacks = with_callback_param(callbacks, key, value)
    watched = [getattr(each, "monitor", None) for _, each in callbacks]
    if {"valid_acc", "valid_acc_best"} & {*watched}:  # which is one of those
        scoring = EpochScoring("accuracy", lower_is_better=False, name="valid_acc")
        callbacks = [("valid_acc", scoring), *callbacks]
    return callbacks or None


def _lost(net: NeuralNet) -> list[str]:
    """Name the settings that would have changed the net's training, and what replaces them."""
    split, train = net.train_split, net.get_params_for("iterator_train")
    is_usual = not split or (isinstance(split, ValidSplit) and isinstance(split.cv, int | float))
    is_changed = {
        "train_split (set cv, or pass X_val)": not is_usual,
        "dataset (pass a Dataset as X)": net.dataset is not Dataset,
        "iterator_train": net.iterator_train is not DataLoader,
        "iterator_valid": net.iterator_valid is not DataLoader,
        "predict_nonlinearity": net.predict_nonlinearity not in ("auto", None),
        "the criterion's weights (pass sample_weight to fit)": bool(
            isinstance(net.criterion, nn.Module) and [*net.criterion.buffers()]
        ),
        "threshold (it is tuned)": getattr(net, "threshold", 0.5) != 0.5,
    }
    lost = [name for name, flag in is_changed.items() if flag]
    lost += [f"criterion__{k} (the measure sets the loss)" for k in net.get_params_for("criterion")]
    lost += [f"dataset__{name}" for name in net.get_params_for("dataset")]
    lost += [f"iterator_train__{k}" for k in train if k not in {*HARMLESS, *LOADER_OPTIONS}]
    lost += [
        f"iterator_valid__{name} (all rows are read by iterator_train's)"
        for name, value in net.get_params_for("iterator_valid").items()
        if name not in {*HARMLESS, "num_workers"} and value != train.get(name)
    ]
    return lost + [
        f"its own method {name}"
        for name in HOOKS
        if all(getattr(type(net), name) is not getattr(kind, name) for kind in PLAIN_NETS)
    ]
