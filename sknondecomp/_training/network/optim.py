"""Which parameters learn, by which optimizer, and at which rate."""

from fnmatch import fnmatch
from typing import Any

import torch
from skorch.callbacks import LRScheduler
from torch import nn

from sknondecomp._predictors.plan import Plan, StagePlan
from sknondecomp._training.network.muon import TabularOptimizer
from sknondecomp._training.network.params import NetworkParams
from sknondecomp._training.network.prefixes import named_callbacks
from sknondecomp._utils.torch import as_tensors
from sknondecomp.nn import TabularNetwork
from sknondecomp.nn._ensemble import Ensemble

NEW_LAYER_LR_FACTOR = 10  # What lies outside a pretrained model starts blank, so it learns faster.


def is_pretrained(module: Any) -> bool:
    """Tell whether a module holds a Hugging Face model, or is a class that says it will."""
    if isinstance(module, nn.Module):
        return bool(_pretrained_weights(module))
    return hasattr(getattr(module, "func", module), "__sknondecomp_pretrained__")


def has_scheduler(params: NetworkParams) -> bool:
    """Tell whether a callback takes the place of the automatic schedule."""
    return any(isinstance(each, LRScheduler) for _, each in named_callbacks(params.callbacks))


def _pretrained_weights(module: nn.Module) -> set[int]:
    parts = (part for part in module.modules() if hasattr(type(part), "from_pretrained"))
    models: Any = (part.base_model for part in parts if hasattr(part, "base_model"))
    return {id(weight) for model in models for weight in model.parameters()}


def make_optimizer(
    params: NetworkParams,
    module: Ensemble,
    plan: Plan,
    stage: StagePlan,
    state: dict[str, Any] | None,
) -> torch.optim.Optimizer:
    """Return a stage's optimizer, going on from a stream's `state`, with each group's peak rate."""
    options, is_default = dict(params.optimizer_params or {}), params.optimizer is None
    if isinstance(module, TabularNetwork):
        module.sparse_gradient = is_default
        if is_default and "param_groups" in options:
            raise ValueError(
                "The built-in network has its own param_groups. Set optimizer too, if you want "
                "to pass yours."
            )
    if isinstance(module, TabularNetwork) and is_default and stage.head is None:
        kind: Any = TabularOptimizer
        groups = _tabular_groups(module, plan, stage)
        if "weight_decay" in options:
            groups = [group | {"weight_decay": options["weight_decay"]} for group in groups]
    else:
        kind, weights = params.optimizer or torch.optim.AdamW, module.split(stage.head).parameters
        if kind in (torch.optim.Adam, torch.optim.AdamW) and "foreach" not in options:
            options.setdefault("fused", True)
        if kind is torch.optim.LBFGS:  # Without a search, its steps overshoot on the next batch.
            options.setdefault("line_search_fn", "strong_wolfe")
        n_saved = state and sum(len(group["params"]) for group in state["param_groups"])
        # A callback may yet unfreeze a parameter.
        if not (n_saved == len(weights) if state else params.callbacks):
            weights = [weight for weight in weights if weight.requires_grad]
        groups = _module_groups(module, weights, options.pop("param_groups", ()))
    try:
        optimizer = kind(groups, lr=stage.lr, **options)
    except TypeError as error:
        raise ValueError(f"optimizer_params do not fit the optimizer: {error}") from error
    if state is not None:
        optimizer.load_state_dict(as_tensors(state))
    for group in optimizer.param_groups:
        group["lr"] = group.get("own_lr", stage.lr) * group.get("lr_factor", 1)
    return optimizer


def _tabular_groups(module: TabularNetwork, plan: Plan, stage: StagePlan) -> list[dict[str, Any]]:
    """Say how the default optimizer treats each parameter of the built-in network."""
    # A fit trains the frequencies on every second step, and meets each rare level many times.
    frequency_factor, level_decay = (1, 1.0) if plan.stream else (3, 3.0)
    in_pairs = stage.steps_per_epoch is not None and not plan.dropout
    *hidden, last = [*module.weights] or [None]
    output = [*module.biases] if last is None else [last, *module.biases]
    table: dict[str, Any] = {"weight_decay": level_decay}
    if module.sparse:
        output.append(module.table_bias)
        table = {"rule": "rows", "lr_factor": 2 if plan.dropout and stage is plan.pretrain else 1}
    periodic = [module.frequency, module.phase]
    return [
        {"params": hidden, "weight_decay": 0.1, "rule": "muon", "in_pairs": in_pairs},
        {"params": periodic, "weight_decay": 0.0, "lr_factor": frequency_factor},
        {"params": [module.scale, module.mix], "weight_decay": 0.3},
        {"params": output, "weight_decay": 0.01},
        {"params": [module.table], **table},
    ]


def _module_groups(
    module: nn.Module, trained: list[nn.Parameter], asked: Any
) -> list[dict[str, Any]]:
    """Group the trained weights by skorch's `param_groups`: pairs of a pattern and options."""
    members: Any = getattr(module, "members", [module])
    names = {id(weight): name for each in members for name, weight in each.named_parameters()}
    try:
        asked = [(pattern, {**options}) for pattern, options in asked]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f'param_groups must list pairs such as ("head.*", {{"lr": 0.01}}); got {asked!r}.'
        ) from error

    groups = []
    for pattern, options in asked:
        if not any(fnmatch(name, pattern) for name in names.values()):
            known = [*dict.fromkeys(names.values())]
            raise ValueError(
                f"The pattern {pattern!r} of param_groups matches no parameter. The names run "
                f"from {known[0]!r} to {known[-1]!r}."
            )
        own = {"own_lr": options["lr"]} if "lr" in options else {}
        matched = [weight for weight in trained if fnmatch(names[id(weight)], pattern)]
        trained = [weight for weight in trained if not fnmatch(names[id(weight)], pattern)]
        groups.append({"params": matched, **options, **own})

    pretrained = _pretrained_weights(module) & {*map(id, trained)}
    rest = [weight for weight in trained if id(weight) not in pretrained]
    groups.append({"params": [weight for weight in trained if id(weight) in pretrained]})
    groups.append({"params": rest} | ({"lr_factor": NEW_LAYER_LR_FACTOR} if pretrained else {}))
    return [group for group in groups if group["params"]]
