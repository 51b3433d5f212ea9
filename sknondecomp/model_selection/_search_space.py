"""The few parameters that are worth a search, around their defaults."""

from fnmatch import fnmatch
from typing import Any

from sklearn.frozen import FrozenEstimator

from sknondecomp._utils.nets import is_skorch_net
from sknondecomp.estimators._cross_entropy import CrossEntropyClassifier
from sknondecomp.estimators._network import NetworkEstimator
from sknondecomp.estimators._plugin import PluginFClassifier

FACTORS = 1 / 3, 1 / 1.7, 1, 1.7, 3


def search_space(estimator: Any) -> dict[str, Any]:
    """Return the candidate values for RandomizedSearchCV and the halving searches.

    They cover the learning rate, the length of training and, for the built-in network, its width.
    Each list holds the estimator's present value. A rate or a number of epochs that the estimator
    or its skorch net sets is searched around, and so are the rates in `param_groups`. A parameter
    that would do nothing is left out, as `lr` is where those groups or a scheduler set every rate.

    Parameters
    ----------
    estimator : estimator
        One of this library's networks, or a Pipeline or wrapper that holds one.

    Returns
    -------
    dict
        The `param_distributions` of a search over `estimator`.

    Examples
    --------
    >>> from sknondecomp import DAMEClassifier
    >>> sorted(search_space(DAMEClassifier()))
    ['hidden_layer_sizes', 'lr', 'pretrain_epochs']
    """
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise ValueError(
            f"estimator must be an instance, as DAMEClassifier() is; got {estimator!r}."
        )
    parts = {"": estimator} | {f"{name}__": each for name, each in estimator.get_params().items()}
    space: dict[str, Any] = {}
    frozen = tuple(prefix for prefix, part in parts.items() if isinstance(part, FrozenEstimator))
    for prefix, part in parts.items():
        if prefix.startswith(frozen):
            continue
        if isinstance(part, PluginFClassifier) and part.estimator is None:
            part = CrossEntropyClassifier(measure=part.measure)
            space[f"{prefix}estimator"], prefix = [part], f"{prefix}estimator__"
        if isinstance(part, NetworkEstimator):
            space |= {prefix + name: values for name, values in _of_network(part).items()}
    if not space:
        raise ValueError(
            f"{type(estimator).__name__} holds none of this library's networks. In a blend, pass "
            'them by name, or use BlendClassifier("thorough"), which needs no search.'
        )
    return space


def _of_network(network: NetworkEstimator) -> dict[str, Any]:
    from sknondecomp._training.network.optim import is_pretrained
    from sknondecomp._training.network.prefixes import named_callbacks

    module, options = network.module, network.optimizer_params or {}
    lr, length = options.get("lr", network.lr), "pretrain_epochs"
    if network.pretrain_epochs == 0:
        length = "max_epochs"
    epochs = getattr(network, length)
    groups, callbacks = options.get("param_groups", ()), network.callbacks
    if is_skorch_net(module):
        groups = groups or module.get_params_for("optimizer").get("param_groups", ())
        callbacks = module.callbacks if callbacks is None else callbacks
        lr = module.get_params_for("optimizer").get("lr", module.lr) if lr == "auto" else lr
        epochs = module.max_epochs if epochs == "auto" else epochs
    others = (each for each in [(96, 48), (192, 96)] if each != network.hidden_layer_sizes)
    widths = {"hidden_layer_sizes": [network.hidden_layer_sizes, *others]}
    # The automatic values depend on the data, so "auto" is itself a candidate.
    rates: list[Any]
    lengths: list[Any]
    if module is None and network.optimizer is None:
        rates, lengths = ["auto", 0.01, 0.02, 0.045], ["auto", 7, 15]
    elif is_pretrained(module):
        rates, lengths = ["auto", 2e-5, 5e-5, 2e-4], ["auto", 2, 5]
    else:
        rates, lengths = ["auto", 0.001, 0.003, 0.01, 0.03], ["auto", 10, 40]
    if lr != "auto":
        rates = [lr * factor for factor in FACTORS]
    if epochs != "auto":
        lengths = sorted({(epochs + 1) // 2, epochs, 2 * epochs})
    space = {length: lengths} | (widths if module is None else {})
    if any(hasattr(each, "max_lr") for _, each in named_callbacks(callbacks)):
        return space  # A cyclic schedule sets the rates itself.
    if _uses_own_rate(module, groups):
        space["optimizer__lr" if "lr" in options else "lr"] = rates
    if any("lr" in own for _, own in groups):
        space["optimizer__param_groups"] = [
            [(name, own | {"lr": own["lr"] * by} if "lr" in own else own) for name, own in groups]
            for by in FACTORS
        ]
    return space


def _uses_own_rate(module: Any, groups: Any) -> bool:
    """Tell whether some weight is known to get its rate from no parameter group."""
    if not any("lr" in own for _, own in groups):
        return True
    if is_skorch_net(module):
        module = getattr(module, "module_", module.module)
    if isinstance(module, type) or not hasattr(module, "named_parameters"):
        return False
    return any(
        "lr" not in next((own for pattern, own in groups if fnmatch(name, pattern)), {})
        for name, weight in module.named_parameters()
        if weight.requires_grad
    )
