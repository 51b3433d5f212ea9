import ast
import inspect
import re
from graphlib import TopologicalSorter
from importlib import import_module

import pytest
from helpers import ALL, LAYERS, NETWORKS, PUBLIC, ROOT, run_python


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{a.name}".strip(".") for a in node.names)


def layer_of(path):
    return path.relative_to(ROOT).parts[1].removesuffix(".py")


SOURCES = [*(ROOT / "sknondecomp").rglob("*.py")]


def test_imports_go_one_way_and_take_nothing_private_from_others():
    for path in SOURCES:
        layer = layer_of(path)
        allowed = LAYERS if layer == "__init__" else LAYERS[: LAYERS.index(layer) + 1]
        for name in imports(path):
            if not name.startswith("sknondecomp."):
                assert "._" not in name or name == "sklearn.utils._safe_indexing", path
            else:
                assert name.split(".")[1] in allowed, path


def test_no_import_circle_and_no_diamond():
    files = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in SOURCES}
    needs = {
        module: {name.rpartition(".")[0] for name in imports(path)} & {*files}
        for module, path in files.items()
    }
    TopologicalSorter(needs).prepare()
    for kind in ALL:
        ours = [base for base in kind.__mro__ if base.__module__.startswith("sknondecomp")]
        parents = [parent for base in ours for parent in base.__bases__ if parent in ours]
        assert len(parents) == len({*parents})


def test_the_seams_reach_into_no_private_members():
    documented = "_init_callback_context", "_for_classes", "_is_symmetric", "_with_order"
    documented += "_indices", "_values"  # torch's, for a sparse tensor that is not coalesced
    seams = "_data", "_checks", "_predictors", "_decision", "_training", "estimators"
    for path in (path for path in SOURCES if layer_of(path) in seams):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                owner = ast.unparse(node.value)
                assert owner in ("self", "super()", "estimator") or node.attr in (
                    *documented,
                    "_replace",
                ), (
                    path,
                    node.attr,
                )
            if path.name != "lost_settings.py":  # skorch keeps a net's settings as attributes.
                assert not (isinstance(node, ast.Name) and node.id == "vars"), path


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
def test_every_public_name_has_its_source_and_documents_its_parameters(name):
    module = import_module(name)
    for thing in (getattr(module, public) for public in module.__all__):
        is_class = inspect.isclass(thing)
        if is_class:
            assert f"class {thing.__name__}" in inspect.getsource(thing)
        if not issubclass(thing, Warning) if is_class else inspect.isfunction(thing):
            for parameter in inspect.signature(thing).parameters:
                pattern = rf"^(\w+, )*{parameter}\b[\w, ]*( :|$)"
                assert re.search(pattern, inspect.getdoc(thing), re.MULTILINE), (thing, parameter)


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_measure_comes_first(kind):
    assert next(iter(inspect.signature(kind).parameters)) == "measure"
    assert "Parameters\n----------\nmeasure :" in inspect.getdoc(kind).partition("Other")[0]


def test_wrapping_a_scikit_learn_model_imports_no_torch():
    code = """
import pickle, sys
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB
from sknondecomp import AdjustedQuantifier, PluginFClassifier
X, y = make_classification(random_state=0)
for kind in AdjustedQuantifier, PluginFClassifier:
    print(pickle.loads(pickle.dumps(kind(GaussianNB()).fit(X, y))).predict(X).shape)
print({"torch", "skorch"} & {*sys.modules})
"""
    assert run_python("-c", code) == "(100,)\n(100,)\nset()\n"
