import dataclasses
import io
import json
import os
import pickle
import re
import warnings
from pkgutil import resolve_name

import joblib
import numpy as np
import pytest
import skops.io
import torch
from helpers import ROOT, blobs, quick, run_python
from public_interface import fitted_attributes
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.validation import check_is_fitted
from stored_models import (
    FOLDER,
    answer_of_part,
    answers,
    frame_of,
    leaves,
    make_estimators,
    opened,
    outputs,
)
from threadpoolctl import threadpool_info

from sknondecomp import AdjustedQuantifier, DAMEClassifier, PluginFClassifier, _storage, metrics
from sknondecomp._storage import schema
from sknondecomp.measures import FBeta, Measure, RateGap
from sknondecomp.nn import DAMECriterion

LATER_FORMATS = [path.name.split(".")[0] for path in sorted(FOLDER.glob("format-[2-9].pickle.gz"))]
FILES = pytest.mark.parametrize("file", ["format-1-more", *LATER_FORMATS])


def is_readable(stored):
    """Tell whether a pickle holds no scikit-learn model of another version, which may not work."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        pickle.loads(stored)
    return not any(warning.category is InconsistentVersionWarning for warning in heard)


def assert_same(found, expected, message, atol=1e-5):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_same(found[key], value, f"{message}: {key}", atol)
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(found, expected, atol=atol, err_msg=message)
    else:
        assert found == expected, message


def assert_goes_on_as_stored(name, stored, data, labels, expected):
    found = answers(pickle.loads(stored), data, labels)
    if name == "DENIM, hdy" and b"_tables" in stored:  # format 1, with too many bins for its rows
        assert found["partial_fit"].pop("quantify") == pytest.approx([0.5, 0.5], abs=0.06)
        del expected["partial_fit"]["quantify"], expected["partial_fit"]["quantify_interval"]
    if name in ("LSTM", "attention") and torch.__version__ < "2.5":  # whose dropout draws differ
        del expected["partial_fit"]
    for moment, values in expected.items():
        # Training magnifies another machine's rounding.
        assert_same(found[moment], values, f"{name}, {moment}", 1e-5 if moment == "now" else 2e-3)


def test_the_first_file_of_format_1():
    for name, (model, data, _, expected) in opened("format-1").items():
        assert_same(outputs(model, data), expected, name)


@FILES
def test_stored_estimators_predict_stream_on_and_clone(file):
    for name, case in opened(file)["estimators"].items():
        if is_readable(case[0]):
            assert_goes_on_as_stored(name, *case)
            assert repr(clone(model := pickle.loads(case[0]))) == repr(model)


@FILES
def test_stored_parts_and_unfitted_estimators(file):
    for name, (stored, expected) in opened(file)["parts"].items():
        assert_same(answer_of_part(pickle.loads(stored)), expected, name)
    for stored, expected in (case for case in opened(file)["unfitted"] if is_readable(case[0])):
        model = pickle.loads(stored)
        found = {name: repr(value) for name, value in clone(model).get_params(deep=False).items()}
        assert_same(*({k: v.split(".")[-1] for k, v in p.items()} for p in (found, expected)), "")
        with pytest.raises(NotFittedError):
            check_is_fitted(model)


@pytest.mark.parametrize(
    "name, lose",
    [
        ("stream of DAMEClassifier", lambda state: state.update(_stream=None)),
        ("stream of own module", lambda state: state["_stream"].update(optimizer=None)),
        ("stream of DUPLEClassifier", lambda state: state["_stream"].update(criterion=None)),
        ("DAMEClassifier, kept stage", lambda state: state.update(measure_stage_kept_=False)),
        ("DENIM, pacc", lambda state: state.update(_recent=None)),
        ("plug-in, network", lambda state: state.update(_recent=None)),
        ("stream of labels, plug-in PLT", lambda state: state["_counts"][1].fill(10)),
    ],
)
def test_the_guard_fails_if_a_part_of_the_running_state_is_lost(name, lose, monkeypatch):
    def load(model, state):
        if "classes_" in state and "_tree" not in state:
            lose(state)
        whole(model, state)

    case, whole = opened("format-1-more")["estimators"][name], _storage.VersionedState.__setstate__
    monkeypatch.setattr(_storage.VersionedState, "__setstate__", load)
    with pytest.raises(AssertionError, match="partial_fit|update_threshold"):
        assert_goes_on_as_stored(name, *case)


# The models are tiny, and their further rows are shifted on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def cases():
    return make_estimators()


def is_built_in(name):
    return not re.search("own module|kept stage|LSTM|attention", name)


def test_the_fitted_attributes_of_each_release_stay(cases):
    for path in FOLDER.glob("*.json"):
        for name, attributes in json.loads(path.read_text())["fitted"].items():
            assert attributes.items() <= fitted_attributes(cases[name][0]).items(), (path, name)


def test_a_state_is_declared_and_holds_arrays_and_plain_values(cases):
    plain = np.ndarray | np.generic | int | float | str | Measure | RateGap | None
    for name, (model, *_) in cases.items():
        state = model.__getstate__()
        assert not state["other"], name
        if is_built_in(name):
            assert not {type(leaf) for leaf in leaves(state) if not isinstance(leaf, plain)}, name
    for kind, (path, _) in schema.SCHEMA.items():
        if dataclasses.is_dataclass(cls := resolve_name(f"sknondecomp.{path}")):
            assert {*schema.attributes(kind).values()} == {
                field.name for field in dataclasses.fields(cls)
            }, kind


def test_skops_round_trips_and_needs_trust_in_public_classes_alone(cases):
    for name, (model, data, labels) in cases.items():
        if is_built_in(name):
            untrusted = skops.io.get_untrusted_types(data=(stored := skops.io.dumps(model)))
            assert {*map(resolve_name, untrusted)} <= {*schema.PUBLIC_CLASSES}, name
            loaded = skops.io.loads(stored, trusted=untrusted)
            assert_same(outputs(loaded, data), outputs(model, data), name, 0)
            if "stream" in name:
                assert_same(answers(loaded, data, labels), answers(model, data, labels), name, 0)


def test_mlflow_needs_the_same_trusted_types(tmp_path):
    import mlflow.sklearn

    X, y = blobs()
    model, path = quick(DAMEClassifier).fit(X, y), tmp_path / "model"
    types = skops.io.get_untrusted_types(data=skops.io.dumps(model))
    mlflow.sklearn.save_model(model, path, skops_trusted_types=types, pip_requirements=[])
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(path).predict(X), model.predict(X))


def test_public_classes_stay_where_skops_files_name_them():
    for path in (line for file in FOLDER.glob("homes*.txt") for line in file.read_text().split()):
        assert resolve_name(path) in schema.PUBLIC_CLASSES


def test_the_built_in_network_loads_and_predicts_without_torch(cases, tmp_path):
    built_in = {name: case for name, case in cases.items() if is_built_in(name)}
    (tmp_path / "models").write_bytes(pickle.dumps(built_in))
    code = """
import pandas, pickle, sys
for model, rows, _ in pickle.load(open("models", "rb")).values():
    model.predict(pandas.DataFrame(rows) if isinstance(rows, dict) else rows)
    repr(model), hasattr(model, "history_")
print("torch" in sys.modules)
"""
    assert run_python("-c", code, cwd=tmp_path) == "False\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_predicts_after_torch_has_used_two_threads():
    if any(pool.get("threading_layer") in ("gnu", "intel", "openmp") for pool in threadpool_info()):
        pytest.skip("NumPy's own products hang after a fork where its BLAS runs on OpenMP")
    code = """
import os, signal, torch
from helpers import blobs
from sknondecomp import DAMEClassifier
torch.set_num_threads(2)
X, y = blobs(1000, n_features=20)
expected = (model := DAMEClassifier(pretrain_epochs=1).fit(X, y)).predict(X)
if not os.fork():
    signal.alarm(60)
    os._exit(int((model.predict(X) != expected).any()))
print(os.wait()[1])
"""
    assert run_python("-c", code, cwd=ROOT / "tests") == "0\n"


def test_numpy_and_torch_give_the_same_logits(cases):
    for name in ("DAMEClassifier", "wide sparse", "no hidden layer", "DENIM, BAKLD"):
        model, data, _ = cases[name]
        rows = model.encoder_.transform(data := frame_of(data))
        rows = torch.tensor(rows.toarray()).to_sparse() if "sparse" in name else torch.tensor(rows)
        expected = model.module_(rows).detach()
        np.testing.assert_allclose(model._fitted.predictor.logits(data), expected, atol=1e-7)


def test_fitted_attributes_are_live_and_survive_storage(tmp_path):
    X, y = blobs()
    model = quick(DAMEClassifier).fit(X, y)
    model.threshold_, model.note = 0.9, "mine"
    before = model.predict_proba(X)[:, 1]
    assert model.module_ is model.module_
    model.module_.offset += 1
    assert (model.predict_proba(X)[:, 1] > before).all()
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert (loaded.threshold_, loaded.note) == (0.9, "mine")
    np.testing.assert_array_equal(loaded.predict(X), model.predict_proba(X)[:, 1] >= 0.9)
    assert loaded.partial_fit(X, y).score(X, y) > 0.7


def test_new_tensors_models_and_names_can_be_assigned():
    X, y = blobs()
    model = quick(DAMEClassifier).fit(X, y)
    for weight in model.module_.parameters():
        weight.data = weight.data * 0
    for each in (pickle.loads(pickle.dumps(model)), model):
        assert np.ptp(each.predict_proba(X)[:, 1]) == 0
    model.feature_names_in_ = np.array([*"abcd"], object)
    del model.feature_names_in_
    assert not hasattr(model, "feature_names_in_")
    plugin = PluginFClassifier(GaussianNB()).fit(X, y)
    plugin.estimator_ = GaussianNB().fit(X, 1 - y)
    assert plugin.score(X, y) < 0.2
    quantifier = AdjustedQuantifier(GaussianNB()).fit(X, y)
    quantifier.estimators_ = quantifier.estimators_[:2]
    assert len(quantifier.estimators_) == 2


class Subclass(PluginFClassifier):
    def __init__(self, estimator=None, *, colour="red"):
        super().__init__(estimator, cv=2)
        self.colour = colour


def test_a_users_subclass_is_stored_as_itself():
    X, y = blobs()
    model = Subclass(GaussianNB(), colour="blue").fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    assert (type(loaded), loaded.colour, loaded.cv) == (Subclass, "blue", 2)
    assert loaded.threshold_ == model.threshold_


def test_round_trips_in_a_new_process_and_public_paths(cases, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(cases))
    joblib.dump(cases, tmp_path / "joblib")
    code = f"""
import joblib, pickle
from stored_models import outputs
folder = {str(tmp_path)!r}
for cases in pickle.load(open(folder + "/pickle", "rb")), joblib.load(folder + "/joblib"):
    print([outputs(*case[:2]) for case in cases.values()])
"""
    expected = str([outputs(*case[:2]) for case in cases.values()])
    assert run_python("-c", code, cwd=ROOT / "tests").splitlines() == [expected] * 2

    class Spy(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    modules = set()
    scoring = {"f1": metrics.f1_scorer, "kld": metrics.kld_scorer}
    search = GridSearchCV(quick(DAMEClassifier), {}, scoring=scoring, refit="f1", cv=2).fit(
        *blobs()
    )
    others = search, metrics.q_mean_score, metrics.make_ranking_scorer("ndcg", k=1), DAMECriterion()
    Spy(io.BytesIO(pickle.dumps((cases, others)))).load()
    assert "sknondecomp.nn" in modules
    assert not [name for name in modules if re.match(r"skorch|sknondecomp.*\._", name)]


def test_a_newer_format_is_refused_before_its_contents_are_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_storage, "FORMAT", _storage.FORMAT + 1)
        newer = pickle.dumps(quick(DAMEClassifier, measure=FBeta(3)).fit(*blobs()))
    with pytest.raises(ValueError, match="stored in format.*Upgrade sknondecomp"):
        pickle.loads(newer.replace(b"FBeta", b"Later"))
