"""partial_fit, update_threshold, memory maps and clusters."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pytest
from helpers import FOUR, NETWORKS, Net, blobs, each, quick, tagged
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from torch.optim import SGD

from sknondecomp import DAMEClassifier, DENIMQuantifier, DUPLEClassifier, PluginFClassifier
from sknondecomp._training.network.batches import Rows
from sknondecomp.extreme import FastXMLClassifier, PLTClassifier
from sknondecomp.metrics import f1_scorer

X_new, y_new = blobs(4000, (0.9, 0.1), gap=2, seed=999)
streaming = each([*NETWORKS, PluginFClassifier])


def feed(model, seeds, n=500, shares=(0.9, 0.1)):
    for seed in seeds:
        model.partial_fit(*blobs(n, shares, gap=2, seed=seed), classes=range(len(shares)))
    return model


@each(FOUR)
def test_a_stream_that_starts_with_one_class_comes_near_fit(kind):
    model = kind(random_state=0).partial_fit(X_new[y_new == 0][:200], [0] * 200, classes=[0, 1])
    assert model.predict_proba(X_new).sum(1) == pytest.approx(1)
    best = {DUPLEClassifier: 0.84, DENIMQuantifier: 0}.get(kind, 0.61)  # of the Bayes rule
    assert feed(model, range(20)).score(X_new, y_new) > best - 0.04


@each(FOUR)
def test_a_stream_of_three_classes(kind):
    shares = 0.7, 0.2, 0.1
    model = feed(kind(random_state=0), range(10), shares=shares)
    assert f1_scorer(model, *blobs(2000, shares, gap=2, seed=99)) > 0.65


@streaming
@pytest.mark.parametrize("module", [None, Net], ids=["built-in", "own"])
def test_pickling_or_a_refused_chunk_changes_nothing(kind, module):
    straight = feed(quick(kind, module=module), range(4), 100)
    resumed = pickle.loads(pickle.dumps(feed(quick(kind, module=module), range(2), 100)))
    for rows, labels, classes in [
        (X_new + np.inf, y_new, None),
        (X_new[:, :2], y_new, None),
        (X_new, 2 * y_new, None),
        (X_new, y_new, [0, 1, 2]),
    ]:
        with pytest.raises(ValueError, match="infinity|features|classes"):
            resumed.partial_fit(rows, labels, classes)
    feed(resumed, range(2, 4), 100)
    np.testing.assert_array_equal(
        resumed.decision_function(X_new), straight.decision_function(X_new)
    )


@each(FOUR)
def test_memory_stays_flat(kind):
    model = quick(kind, batch_size=5000)
    early = len(pickle.dumps(feed(model, range(3), 20_000, (0.6, 0.4))))
    assert len(pickle.dumps(feed(model, range(3, 9), 20_000, (0.6, 0.4)))) < 1.02 * early


@each([DAMEClassifier, DUPLEClassifier, PluginFClassifier])
def test_a_chunk_is_scored_before_it_is_trained_on(kind):
    model = feed(kind(random_state=0), [0])
    X, y = blobs(seed=1)
    expected = model._fitted.predictor.logits(X)
    found = model.partial_fit(X, y)._fitted.rule.held_out.scores
    np.testing.assert_allclose(np.sort(found, 0), np.sort(expected, 0), atol=expected.std() / 128)


@each(FOUR)
def test_a_stream_goes_on_from_fit(kind):
    model = quick(kind).fit(*blobs(1000, (0.9, 0.1), gap=2))
    before = model.score(X_new, y_new)
    assert feed(model, range(1, 4)).score(X_new, y_new) > before - 0.03


def test_small_chunks_after_fit_do_not_wipe_out_its_held_out_rates():
    model = quick(DENIMQuantifier).fit(X_new, y_new)
    before = np.ptp(model.quantify_interval(X_new)[1])
    assert np.ptp(feed(model, range(5), 20).quantify_interval(X_new)[1]) < 1.5 * before


@pytest.mark.parametrize("change", [{"pos_label": 0}, {"module": Net}, {"optimizer": SGD}])
def test_a_changed_design_is_refused_by_name(change):
    with pytest.raises(ValueError, match=f"{next(iter(change))} has changed"):
        feed(feed(quick(DAMEClassifier), [0]).set_params(**change), [1])


def test_a_first_chunk_that_cannot_be_typical_is_announced():
    with pytest.warns(UserWarning, match="has only 2 row"):
        DAMEClassifier().partial_fit(X_new[:2], [0, 1], classes=[0, 1])
    with pytest.warns(UserWarning, match="no rows yet.*Set pos_label"):
        DAMEClassifier().partial_fit(X_new[:20], ["fraud"] * 20, classes=["fraud", "ok"])


def test_the_first_chunk_needs_the_classes():
    with pytest.raises(ValueError, match="classes must be passed"):
        DAMEClassifier().partial_fit(X_new, y_new)


def test_the_plugin_streams_exactly_when_its_model_does():
    assert not hasattr(PluginFClassifier(LogisticRegression()), "partial_fit")
    inner = SGDClassifier("log_loss", alpha=0.01)
    assert feed(PluginFClassifier(inner, random_state=0), range(10)).score(X_new, y_new) > 0.57


@pytest.mark.parametrize("measure", ["f1", "q_mean"])
def test_update_threshold_follows_a_drift_and_leaves_the_probabilities(measure):
    def deployed():
        frozen = FrozenEstimator(LogisticRegression().fit(X_new, y_new))
        return PluginFClassifier(frozen, measure=measure, random_state=0).fit(X_new, y_new)

    X, y = blobs(3000, (0.5, 0.5), gap=2)
    X[:, 0] -= 1
    stale = deployed()
    patient, forgetful = (deployed().update_threshold(X, y, half_life=h) for h in (None, 300))
    assert forgetful.threshold_ < patient.threshold_ < stale.threshold_
    best = PluginFClassifier(LogisticRegression(), measure=measure).fit(X, y).score(X, y)
    assert forgetful.score(X, y) > best - 0.015 > stale.score(X, y)
    np.testing.assert_array_equal(forgetful.predict_proba(X), stale.predict_proba(X))


def test_update_threshold_with_more_classes_or_labels():
    model = PluginFClassifier(LogisticRegression()).fit(*blobs(900, (0.8, 0.1, 0.1), gap=1.5))
    shifted = blobs(3000, (0.1, 0.1, 0.8), gap=1.5)
    before = model.score(*shifted)
    assert model.update_threshold(*shifted, half_life=300).score(*shifted) > before + 0.02

    model = PluginFClassifier(PLTClassifier(), random_state=0).fit(*tagged())
    thresholds, (X, Y) = model.threshold_.copy(), tagged(seed=1)
    assert (model.update_threshold(X, Y).threshold_ != thresholds).all()


@pytest.mark.parametrize("module", [None, Net], ids=["built-in", "own"])
def test_a_memory_map_is_never_copied_whole(module, tmp_path):
    X, y = blobs(200_000, n_features=64)
    np.save(tmp_path / "X.npy", X)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = quick(DAMEClassifier, module=module, cv=0.1, pretrain_epochs=1, batch_size=2048)
    tracemalloc.start()
    score = model.fit(X, y).score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.8
    assert peak < X.nbytes / 2
    assert Rows(X, np.asarray, "cpu").cache is None  # tracemalloc does not see a tensor


def test_a_dask_cluster_gives_the_local_results():
    distributed = pytest.importorskip("distributed")

    def results():
        search = GridSearchCV(quick(DAMEClassifier), {"lr": [0.001, 0.03]}, cv=2, n_jobs=2)
        yield search.fit(*blobs()).cv_results_["mean_test_score"]
        X, Y = tagged()
        for model in (PLTClassifier(max_leaves=3), FastXMLClassifier(n_estimators=4)):
            yield model.set_params(n_jobs=2, random_state=0).fit(X, Y).predict_proba(X).toarray()

    with joblib.parallel_config("threading"):
        local = [*results()]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):
        done = [0]
        for found, expected in zip(results(), local, strict=True):
            np.testing.assert_array_equal(found, expected)
            done.append(
                sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
            )
    assert (np.diff(done) > 0).all()


@pytest.mark.parametrize(
    "rest, level, spread, size",
    [(1013, 1013, 8, 200), (0, 1013, 8, 200), (0, 0, 1e-8, 200), (1013, 1013, 8, 10)],
)
def test_a_sensor_that_starts_at_rest_is_learnt_once_it_moves(rest, level, spread, size):
    X = np.random.default_rng(0).normal(size=(4000, 2))
    X[:200, 1] = 0
    y, X[:, 1] = (X @ [1, 2] > 2.5) * 1, level + spread * X[:, 1]
    X[:200, 1] = rest
    model = DAMEClassifier(random_state=0).partial_fit(X[:200], y[:200], [0, 1])
    for start in range(200, 200 + min(15 * size, 3000) + 60 * size * (size < 30), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    assert model.score(X[3200:], y[3200:]) > 0.8


def test_a_lazy_dask_frame_is_refused_by_name():
    import dask.dataframe as dd
    import pandas as pd

    X, y = blobs()
    lazy = dd.from_pandas(pd.DataFrame(X), npartitions=1)
    for call in (DAMEClassifier().fit, PluginFClassifier(LogisticRegression()).fit):
        with pytest.raises(TypeError, match=r"X.compute\(\)"):
            call(lazy, y)
