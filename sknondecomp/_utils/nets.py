"""Reading and changing a skorch net's settings, without importing skorch."""

import sys
from typing import Any


def is_skorch_net(module: Any) -> bool:
    """Tell whether this is a skorch net."""
    return "skorch" in sys.modules and isinstance(module, sys.modules["skorch"].NeuralNet)


def has_setting(net: Any, name: str) -> bool:
    """Tell whether a name, such as "lr" or "optimizer__momentum", is one of the net's own."""
    return name.partition("__")[0] in vars(net)


def with_setting(net: Any, name: str, value: Any) -> Any:
    """Return a twin that shares the net's parts, since only its settings are ever read."""
    twin = object.__new__(type(net))
    vars(twin).update(vars(net) | {name: value})
    if name.partition("__")[0] == "module" and vars(net).get(name, twin) is not value:
        vars(twin)["initialized_"] = False  # As in skorch, the module is built anew.
    return twin
