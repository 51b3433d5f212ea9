"""The few parameters that are worth a search, around their defaults."""

from typing import Any

from sknondecomp._utils.nets import is_skorch_net
from sknondecomp.estimators._cross_entropy import CrossEntropyClassifier
from sknondecomp.estimators._network import NetworkEstimator
from sknondecomp.estimators._plugin import PluginFClassifier


def search_space(estimator: Any) -> dict[str, Any]:
    """Return the candidate values for RandomizedSearchCV and the halving searches.

    They cover the learning rate, the length of training and, for the built-in network, its width.
    Each list holds the estimator's present value. A rate or a number of epochs that the estimator
    or its skorch net sets is searched around.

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
    for prefix, part in [*parts.items()]:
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

    module, options = network.module, network.optimizer_params or {}
    lr, length = options.get("lr", network.lr), "pretrain_epochs"
    if network.pretrain_epochs == 0:
        length = "max_epochs"
    epochs = getattr(network, length)
    if is_skorch_net(module):
        lr = module.get_params_for("optimizer").get("lr", module.lr) if lr == "auto" else lr
        epochs = module.max_epochs if epochs == "auto" else epochs
    widths = {"hidden_layer_sizes": [network.hidden_layer_sizes, (96, 48), (192, 96)]}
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
        rates = [lr / 3, lr / 1.7, lr, lr * 1.7, lr * 3]
    if epochs != "auto":
        lengths = sorted({(epochs + 1) // 2, epochs, 2 * epochs})
    space = {"optimizer__lr" if "lr" in options else "lr": rates, length: lengths}
    return space | (widths if module is None else {})
