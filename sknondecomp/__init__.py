"""scikit-learn estimators that train networks for non-decomposable measures."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sknondecomp._storage import old_paths as _old_paths

if TYPE_CHECKING:
    from sknondecomp.estimators._adjusted import AdjustedQuantifier
    from sknondecomp.estimators._blend import BlendClassifier
    from sknondecomp.estimators._dame import DAMEClassifier
    from sknondecomp.estimators._denim import DENIMQuantifier
    from sknondecomp.estimators._duple import DUPLEClassifier
    from sknondecomp.estimators._plugin import PluginFClassifier
    from sknondecomp.prevalence import quantify, quantify_interval

__version__ = "0.5.0"

_old_paths.register()

__all__ = [
    "AdjustedQuantifier",
    "BlendClassifier",
    "DAMEClassifier",
    "DENIMQuantifier",
    "DUPLEClassifier",
    "PluginFClassifier",
    "quantify",
    "quantify_interval",
]

# Loaded on first use, so that the modules that need no torch do not import it.
_HOMES = {
    "AdjustedQuantifier": "estimators._adjusted",
    "BlendClassifier": "estimators._blend",
    "DAMEClassifier": "estimators._dame",
    "DENIMQuantifier": "estimators._denim",
    "DUPLEClassifier": "estimators._duple",
    "PluginFClassifier": "estimators._plugin",
    "quantify": "prevalence",
    "quantify_interval": "prevalence",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
