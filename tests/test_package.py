import ast
import inspect
import re
from importlib import import_module

import pytest
from helpers import LAYERS, PUBLIC, ROOT, run_python


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{a.name}".strip(".") for a in node.names)


def test_imports_go_one_way_and_take_nothing_private_from_others():
    for path in (ROOT / "sknondecomp").rglob("*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        allowed = LAYERS[: LAYERS.index(layer) + 1] if layer in LAYERS else []
        for name in imports(path):
            if not name.startswith("sknondecomp."):
                assert "._" not in name, path
            elif layer != "__init__":
                assert name.split(".")[1] in allowed or name.startswith("sknondecomp._"), path


def test_light_modules_leave_torch_alone_and_extras_are_optional():
    code = """
import sys
import sknondecomp.metrics, sknondecomp.extreme, sknondecomp.thresholds, sknondecomp.plotting
assert "torch" not in sys.modules and "matplotlib" not in sys.modules
"""
    run_python("-c", code)
    code = """
from importlib.machinery import PathFinder
find, absent = PathFinder.find_spec, {"numba", "pandas", "polars", "matplotlib", "dask"}
PathFinder.find_spec = lambda name, *args: None if name in absent else find(name, *args)
import numpy as np
from sknondecomp import PluginFClassifier
X = np.arange(100.0)[:, None]
print(PluginFClassifier(random_state=0).fit(X, X[:, 0] > 70).predict([[0], [99]]))
try:
    import sknondecomp.extreme
except ImportError as error:
    print(error)
"""
    assert re.match(r"\[False  True\]\n.*extra `extreme`", run_python("-c", code))


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_parameter_is_documented(name):
    module = import_module(name)
    for thing in (getattr(module, public) for public in module.__all__):
        if inspect.isclass(thing) or inspect.isfunction(thing):
            for parameter in inspect.signature(thing).parameters:
                pattern = rf"^(\w+, )*{parameter}\b[\w, ]*( :|$)"
                assert re.search(pattern, inspect.getdoc(thing), re.MULTILINE), (thing, parameter)
