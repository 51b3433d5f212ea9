"""skorch's prefixes, such as `module__width`. Setting one never changes an object of the user's."""

import copy
from collections import Counter
from typing import Any

from sknondecomp._utils.nets import has_setting, is_skorch_net, with_setting

# Each of these has its values in a dict, such as `module_params`.
HELD_IN_DICTS = "module", "optimizer", "iterator_train", "iterator_valid"
# Those of a DataLoader that leave the choice of each batch's rows to the estimator.
LOADER_OPTIONS = """collate_fn num_workers worker_init_fn prefetch_factor multiprocessing_context
timeout""".split()  # noqa: SIM905
# What takes the place of each argument of skorch's that the estimators lack.
INSTEAD = {
    "train_split": "Set cv, or pass X_val and y_val to fit",
    "criterion": "The loss follows from measure. To weigh rows, pass sample_weight to fit",
    "iterator_train": "Set the DataLoader's options, as in iterator_train__collate_fn",
    "iterator_valid": "Set the DataLoader's options, as in iterator_valid__collate_fn",
    "dataset": "Pass the Dataset as X",
    "compile": "Pass torch.compile(module) as module",
    "predict_nonlinearity": "The module's ending is recognised, and plan_ shows it",
    "classes": "The classes come from y, or from the argument of partial_fit",
}


def loader_options(module: Any, part: str, own: dict[str, Any] | None) -> dict[str, Any]:
    """Return the arguments of the "train" or "valid" DataLoader, from any net and the estimator."""
    of_net = module.get_params_for(f"iterator_{part}") if is_skorch_net(module) else {}
    given = of_net | (own or {})
    return {name: given[name] for name in LOADER_OPTIONS if name in given}


def refuse_skorch_arguments(names: Any, owner: str, error: type[Exception]) -> None:
    """Say what replaces an argument that only skorch has."""
    for name in names:
        prefix, _, rest = name.partition("__")
        if prefix in INSTEAD and not (rest and prefix in HELD_IN_DICTS):
            raise error(f"{owner} does not take skorch's {name}. {INSTEAD[prefix]}.")


def unfolded(params: dict[str, Any]) -> dict[str, Any]:
    """Return what the dicts and the callbacks among these parameters hold, with prefixes."""
    found: dict[str, Any] = {}
    for prefix in HELD_IN_DICTS:
        if isinstance(held := params[f"{prefix}_params"], dict):
            found |= {f"{prefix}__{name}": value for name, value in held.items()}
    callbacks = params["callbacks"] if isinstance(params["callbacks"], list | tuple) else None
    for name, callback in named_callbacks(callbacks):
        own: dict[str, Any] = getattr(callback, "get_params", dict)()
        found[f"callbacks__{name}"] = callback
        found |= {f"callbacks__{name}__{key}": value for key, value in own.items()}
    return found


def folded(current: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return changes to the `current` parameters, with each prefixed one inside its holder."""
    plain = {key: value for key, value in changes.items() if "__" not in key}
    for key in sorted(changes.keys() - plain.keys()):  # A part comes before its parameters.
        (prefix, _, name), value, now = key.partition("__"), changes[key], current | plain
        if prefix == "callbacks":
            plain[prefix] = with_callback_param(named_callbacks(now[prefix]), name, value)
        elif prefix == "module" and is_skorch_net(net := now[prefix]) and has_setting(net, name):
            plain[prefix] = with_setting(net, name, value)
        elif prefix in HELD_IN_DICTS:
            plain[f"{prefix}_params"] = {**(now[f"{prefix}_params"] or {}), name: value}
        else:
            plain[key] = value
    return plain


def named_callbacks(callbacks: Any) -> list[tuple[str, Any]]:
    """Return instances with their names, which default to their classes' as in skorch."""
    pairs = [each if isinstance(each, tuple | list) else (None, each) for each in callbacks or ()]
    pairs = [(name, each() if isinstance(each, type) else each) for name, each in pairs]
    totals = Counter(type(each).__name__ for name, each in pairs if name is None)
    named: list[tuple[str, Any]] = []
    for name, each in pairs:
        if name is None and totals[name := type(each).__name__] > 1:
            name = f"{name}_{1 + sum(other.startswith(f'{name}_') for other, _ in named)}"
        named.append((name, each))
    return [pair for pair in named if pair[1] is not None]


def with_callback_param(named: list[tuple[str, Any]], key: str, value: Any) -> list[Any]:
    """Return callbacks in which "name" is replaced, or "name__parameter" is set on a copy."""
    (name, _, parameter), known = key.partition("__"), dict(named)
    if name not in known:
        raise ValueError(
            f"No callback is named {name!r}. The names are {[*known]}. A skorch net's own "
            f"callbacks are reached as module__callbacks__{name}."
        )
    if parameter:
        twin = copy.copy(known[name])
        twin.set_params(**{parameter: value})
        value = twin
    return [(other, value if other == name else each) for other, each in named]
