import gzip
import io
import pickle
import re

import joblib
import numpy as np
import pytest
from helpers import ROOT, blobs, quick, run_python
from sklearn.model_selection import GridSearchCV
from stored_models import FOLDER, frame_of, make_models, outputs

from sknondecomp import DAMEClassifier, _storage, metrics
from sknondecomp.nn import DAMECriterion


def test_round_trips_in_a_new_process_and_public_paths(tmp_path):
    cases = make_models()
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


@pytest.mark.parametrize("number", range(1, _storage.FORMAT + 1))
def test_models_of_every_format_open_whole(number):
    stored = pickle.loads(gzip.decompress((FOLDER / f"format-{number}.pickle.gz").read_bytes()))
    for name, (model, data, labels, expected) in stored.items():
        found = outputs(model, data)
        assert found.get("predict") == expected.pop("predict", None), name
        for method, values in expected.items():
            np.testing.assert_allclose(found[method], values, atol=1e-5, err_msg=name)
        if labels is not None:  # and they can go on learning
            before = model.score(frame_of(data), labels)
            for method in ("partial_fit", "update_threshold"):
                if hasattr(model, method):
                    getattr(model, method)(frame_of(data), labels)
            assert model.score(frame_of(data), labels) > before - 0.3, name


def test_a_newer_format_is_refused_before_its_contents_are_read(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_storage, "FORMAT", _storage.FORMAT + 1)
        newer = pickle.dumps(quick(DAMEClassifier).fit(*blobs()))
    with pytest.raises(ValueError, match="stored in format.*Upgrade sknondecomp"):
        pickle.loads(newer.replace(b"FBeta", b"Later"))
