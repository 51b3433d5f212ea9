import pickle

import numpy as np
import pytest
import sklearn
from helpers import blobs, tagged
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_curve
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline

from sknondecomp import AdjustedQuantifier, PluginFClassifier, metrics
from sknondecomp.measures import TPRAtFPR
from sknondecomp.metrics import f1_scorer, kld_scorer, make_measure_scorer, q_mean_scorer

X, y = blobs(400, gap=1.5)
NAMES = np.array(["ok", "fraud"])[y]
SCORERS = {name: getattr(metrics, name) for name in metrics.__all__ if name.endswith("_scorer")}
SCORERS = {name: scorer for name, scorer in SCORERS.items() if not name.startswith("make")}
HALVES = [(np.arange(200), np.arange(200, 400))]


def test_all_scorers_work_together_after_pickling():
    scoring = pickle.loads(pickle.dumps(SCORERS))
    scores = cross_validate(LogisticRegression(), X, y, scoring=scoring, cv=HALVES)
    model = LogisticRegression().fit(X[:200], y[:200])
    for name, scorer in SCORERS.items():
        assert scores[f"test_{name}"] == scorer(model, X[200:], y[200:])
    assert scores["test_f1_scorer"] == pytest.approx(f1_score(y[200:], model.predict(X[200:])))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("scorer", [f1_scorer, kld_scorer], ids=str)
def test_a_search_hands_weights_to_the_scorer(scorer, routing):
    weight = np.where(X[:, 0] > 0.5, 5.0, 1.0)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = LogisticRegression()
        model = model.set_fit_request(sample_weight=True) if routing else model
        search = GridSearchCV(model, {}, scoring=scorer, cv=HALVES).fit(X, y, sample_weight=weight)
    model = LogisticRegression().fit(X[:200], y[:200], weight[:200])
    weighted = scorer(model, X[200:], y[200:], weight[200:])
    assert weighted != pytest.approx(scorer(model, X[200:], y[200:]))
    if routing or not sklearn.__version__.startswith("1.6"):  # 1.6 passes them only by routing
        assert search.best_score_ == pytest.approx(weighted)


def test_scorers_tune_scikit_learns_threshold():
    def tuned(scoring, labels=y):
        model = TunedThresholdClassifierCV(LogisticRegression(), scoring=scoring, cv=3)
        return model.fit(X, labels)

    assert tuned(f1_scorer).best_threshold_ == tuned("f1").best_threshold_
    assert tuned(q_mean_scorer).best_threshold_ == pytest.approx(0.2, abs=0.08)
    named = tuned(make_measure_scorer("f1", pos_label="fraud"), NAMES)
    assert named.best_score_ == pytest.approx(tuned("f1").best_score_, abs=0.01)
    with pytest.raises(ValueError, match="cannot tune a threshold"):
        tuned(kld_scorer)


def test_the_positive_class_is_the_scorers_then_the_models_and_never_guessed():
    search = GridSearchCV(make_pipeline(PluginFClassifier(GaussianNB())), {}, scoring=f1_scorer)
    predicted = search.fit(X, NAMES).predict(X)
    for scorer, positive in [
        (f1_scorer, "fraud"),
        (make_measure_scorer("f1", pos_label="ok"), "ok"),
    ]:
        expected = f1_score(NAMES, predicted, pos_label=positive)
        assert scorer(search, X, NAMES) == pytest.approx(expected)
    with pytest.raises(ValueError, match="pos_label"):
        f1_scorer(GaussianNB().fit(X, NAMES), X, NAMES)


def test_kld_scorer_ranks_a_constant_predictor_last():
    class TrainingShares(DummyClassifier):
        def quantify(self, X):
            return self.class_prior_

    X, y = blobs(1000, gap=2.5)
    models = [AdjustedQuantifier(GaussianNB()), GaussianNB(), TrainingShares(), DummyClassifier()]
    search = GridSearchCV(Pipeline([("model", None)]), {"model": models}, scoring=kld_scorer, cv=2)
    assert search.fit(X, y).cv_results_["rank_test_score"].tolist() == [1, 2, 3, 4]
    natural = metrics.make_quantification_scorer("kld", protocol="natural")
    assert natural(TrainingShares().fit(X, y), X, y) > -0.002


def test_an_operating_point_at_the_best_threshold_is_a_point_of_the_roc_curve():
    model = LogisticRegression().fit(X, y)
    fpr, tpr, _ = roc_curve(y, model.decision_function(X), drop_intermediate=False)
    scorer = make_measure_scorer(TPRAtFPR(0.1), at_best_threshold=True)
    assert scorer(model, X, y) == pytest.approx(tpr[fpr <= 0.1].max())


def test_ranking_scorer_takes_a_multi_output_model():
    X, Y = tagged(100)
    model = RandomForestClassifier(3, random_state=0).fit(X, Y.toarray())
    proba = np.stack([1 - each[:, 0] for each in model.predict_proba(X)], 1)
    score = metrics.make_ranking_scorer("precision", k=2)(model, X, Y)
    assert score == pytest.approx(metrics.precision_at_k(Y, proba.round(9), k=2))


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_averages_of_two_classes_are_scikit_learns(average):
    model = PluginFClassifier(GaussianNB(), measure=f"{average}_f1").fit(X, NAMES)
    expected = f1_score(NAMES, model.predict(X), average=average)
    assert (
        model.score(X, NAMES)
        == SCORERS[f"{average}_f1_scorer"](model, X, NAMES)
        == pytest.approx(expected)
    )


def test_the_positive_class_is_found_inside_a_calibrator():
    model = CalibratedClassifierCV(PluginFClassifier(GaussianNB(), pos_label=0), cv=2).fit(X, y)
    assert f1_scorer(model, X, y) == pytest.approx(f1_score(y, model.predict(X), pos_label=0))


def test_labels_that_the_model_never_saw_are_refused():
    with pytest.raises(ValueError, match="None of the true labels"):
        q_mean_scorer(GaussianNB().fit(X, NAMES), X, np.char.upper(NAMES))
