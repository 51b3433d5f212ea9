"""The settings of a skorch net that was given as `module`, as the estimator's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import EpochScoring
from torch import nn

from sknondecomp._training.network.lost_settings import lost_settings
from sknondecomp._training.network.params import NetworkParams
from sknondecomp._training.network.prefixes import (
    loader_options,
    named_callbacks,
    with_callback_param,
)
from sknondecomp._utils.torch import without_compiler
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ParameterWarning


@dataclass(kw_only=True, repr=False, eq=False)
class Settings(NetworkParams):
    """An estimator's parameters, with a plain module and no setting in two places."""

    compiler: Callable[..., Any] | None = None  # This compiles a member for training.
    is_fitted_net: bool = False  # A fitted net's outputs are for the classes in sorted order.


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
    if lost := lost_settings(net):
        warn(
            f"These settings of the skorch net do not carry over: {'; '.join(lost)}. Remove them "
            "from the net.",
            ParameterWarning,
        )
    return replace(
        own,
        **unset | _module(net, own.module_params or {}),
        optimizer_params=options | (own.optimizer_params or {}),
        iterator_train_params=loader_options(net, "train", own.iterator_train_params),
        iterator_valid_params=loader_options(net, "valid", own.iterator_valid_params),
        compiler=partial(torch.compile, **net.get_params_for("compile")) if net.compile else None,
    )


def _module(net: NeuralNet, changes: dict[str, Any]) -> dict[str, Any]:
    """Return the module with its weights, unless it is to be built from parameters."""
    if net.initialized_ and not changes:
        return {"module": net.module_, "is_fitted_net": bool(net.history)}
    if net.initialized_ and net.history:
        warn(
            f"module_params {[*changes]} builds a new module, so the fitted net's weights are not "
            "used. Pass an unfitted net, or remove them.",
            ParameterWarning,
        )
    params = net.get_params_for("module") | changes
    is_rebuilt = params and isinstance(net.module, nn.Module)  # skorch also rebuilds such a module.
    return {"module": type(net.module) if is_rebuilt else net.module, "module_params": params}


def _callbacks(net: NeuralNet) -> list[Any] | None:
    callbacks = named_callbacks(None if net.callbacks == "disable" else net.callbacks)
    for key, value in net.get_params_for("callbacks").items():
        if key.partition("__")[0] in dict(callbacks):  # The others are skorch's default ones.
            callbacks = with_callback_param(callbacks, key, value)
    watched = [getattr(each, "monitor", None) for _, each in callbacks]
    if {"valid_acc", "valid_acc_best"} & {*watched}:
        scoring = EpochScoring("accuracy", lower_is_better=False, name="valid_acc")
        callbacks = [("valid_acc", scoring), *callbacks]
    return callbacks or None
