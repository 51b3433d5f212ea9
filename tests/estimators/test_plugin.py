import numpy as np
import pandas as pd
import pytest
import torch
from helpers import Net, blobs, quick, reviews, tagged
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import f1_score, precision_score, recall_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import Callback

from sknondecomp import AdjustedQuantifier, DAMEClassifier, PluginFClassifier
from sknondecomp._training.network.loop import StageNet
from sknondecomp.baselines import CrossEntropyClassifier
from sknondecomp.extreme import FastXMLClassifier, PLTClassifier
from sknondecomp.measures import FBeta, PrecisionAtRecall, RecallAtPrecision, TPRAtFPR
from sknondecomp.metrics import macro_f1_scorer

X, y = blobs(3000, (0.9, 0.1), gap=1.5)
X_new, y_new = blobs(20_000, (0.9, 0.1), gap=1.5, seed=1)


def plugin(inner=None, **params):
    return PluginFClassifier(
        LogisticRegression() if inner is None else inner, **{"random_state": 0} | params
    )


@pytest.mark.parametrize("tuner", ["auto", "ofo", "sto", "fta"])
@pytest.mark.parametrize("beta", [1, 2])
def test_each_tuner_finds_the_bayes_threshold(tuner, beta):
    model = plugin(tuner=tuner, measure=FBeta(beta)).fit(X_new, y_new)
    assert model.threshold_ == pytest.approx(model.score(X_new, y_new) / (1 + beta**2), abs=0.04)


@pytest.mark.parametrize(
    "inner",
    [
        GaussianNB(),
        LogisticRegression(class_weight="balanced"),
        KNeighborsClassifier(50),
        FrozenEstimator(LogisticRegression().fit(X_new, y_new)),
        NeuralNetBinaryClassifier(Net(4, 1), lr=0.3, verbose=0),
        NeuralNetClassifier(Net(4, 2), criterion=torch.nn.CrossEntropyLoss, lr=0.3, verbose=0),
    ],
    ids=lambda inner: type(inner).__name__,
)
def test_any_probabilistic_classifier_is_calibrated_and_beats_one_half(inner):
    model = plugin(inner, cv="auto" if isinstance(inner, FrozenEstimator) else 2).fit(X, y)
    at_half = f1_score(y_new, LogisticRegression().fit(X, y).predict(X_new))
    assert model.score(X_new, y_new) > at_half + 0.05
    assert model.predict_proba(X_new)[:, 1].mean() == pytest.approx(0.1, abs=0.015)


def test_the_threshold_is_not_tuned_on_rows_that_were_learnt_by_heart():
    forest = RandomForestClassifier(20)
    held_out, by_heart = (plugin(forest, tuner="sto", cv=cv).fit(X, y) for cv in (2, False))
    assert held_out.score(X_new, y_new) > by_heart.score(X_new, y_new) + 0.01
    assert forest.random_state is None is not held_out.estimator_.random_state


@pytest.mark.parametrize("kind", [PluginFClassifier, AdjustedQuantifier])
@pytest.mark.parametrize("cv, fits", [(3, 1), (False, 5)])
def test_a_networks_out_of_fold_scores_are_reused_if_it_has_any(kind, cv, fits, monkeypatch):
    stages, run = [], StageNet.run
    monkeypatch.setattr(StageNet, "run", lambda net: stages.append(net) or run(net))
    kind(quick(CrossEntropyClassifier, cv=cv)).fit(*blobs())
    assert len(stages) == fits + (kind is PluginFClassifier and not cv)


def test_the_plugin_and_the_networks_share_one_default_rule():
    inner = quick(CrossEntropyClassifier, max_epochs=0)
    alone = quick(DAMEClassifier, max_epochs=0).fit(X, y)
    assert plugin(inner).fit(X, y).threshold_ == pytest.approx(alone.threshold_)


@pytest.mark.filterwarnings("ignore::sknondecomp.exceptions.ReliabilityWarning")  # of a tiny rate
def test_the_inner_models_parameters_can_be_searched():
    search = GridSearchCV(quick(PluginFClassifier), {"estimator__lr": [1e-9, 0.02]}, cv=2)
    assert search.fit(*blobs()).best_params_ == {"estimator__lr": 0.02}


def test_a_pipeline_of_raw_text_with_weights():
    texts, labels = reviews()
    model = plugin(make_pipeline(CountVectorizer(), LogisticRegression()))
    assert model.fit(pd.Series(texts), labels, np.arange(300)).score(texts, labels) == 1


def test_ctrl_c_in_a_plain_skorch_net_is_not_swallowed():
    class Interrupt(Callback):
        def on_batch_end(self, net, **kwargs):
            if len(net.history) == 2:
                raise KeyboardInterrupt

    net = NeuralNetBinaryClassifier(Net(4, 1), max_epochs=2, callbacks=[Interrupt()], verbose=0)
    with pytest.raises(KeyboardInterrupt):
        plugin(net).fit(X, y)


@pytest.mark.parametrize(
    "measure, bounded, bound",
    [
        (RecallAtPrecision(0.6), precision_score, 0.6),
        (PrecisionAtRecall(0.9), recall_score, 0.9),
        (TPRAtFPR(0.05), lambda y, predicted: predicted[y == 0].mean(), 0.05),
    ],
)
def test_an_operating_point_sits_at_its_bound(measure, bounded, bound):
    model = plugin(measure=measure).fit(X_new[::2], y_new[::2])
    assert bounded(y_new[1::2], model.predict(X_new[1::2])) == pytest.approx(bound, rel=0.15)


def test_a_constraint_that_cannot_be_met_is_announced():
    with pytest.warns(UserWarning, match="cannot be met"):
        plugin(measure=RecallAtPrecision(0.9)).fit(X[:, :1] > 0, y)


@pytest.mark.parametrize(
    "params, message",
    [
        ({"tuner": "ofo", "measure": "q_mean"}, "for F-measures"),
        ({"tuner": "best"}, "tuner must be one of"),
        ({"grid": [0.5]}, 'only by tuner="fta"'),
        ({"inner": LinearSVC()}, "CalibratedClassifierCV"),
    ],
)
def test_errors_name_the_cause(params, message):
    with pytest.raises(ValueError, match=message):
        plugin(**params).fit(X, y)


@pytest.mark.filterwarnings("ignore:The model predicts one class")
def test_the_inner_models_positive_class_is_kept():
    inner = quick(CrossEntropyClassifier, pos_label=0)
    for model in (make_pipeline(inner), FrozenEstimator(clone(inner).fit(*blobs()))):
        assert plugin(model).fit(*blobs()).pos_label_ == 0


def test_a_skorch_net_behind_a_scaler_or_on_ids():
    X, y = blobs()
    names = np.array(["ok", "fraud"])[y]
    net = NeuralNetBinaryClassifier(Net(4, 1), lr=0.5, verbose=0)
    assert plugin(make_pipeline(StandardScaler(), net), cv=2).fit(X, names).score(X, names) > 0.7
    net = NeuralNetBinaryClassifier(torch.nn.EmbeddingBag(2, 1), lr=5, verbose=0)
    assert plugin(net, cv=2).fit(y[:, None], y).score(y[:, None], y) == 1


def test_lists_of_words_vary_in_length():
    texts, labels = reviews()
    words = [text.split() for text in texts]
    model = plugin(make_pipeline(CountVectorizer(analyzer=list), LogisticRegression()))
    assert model.fit(words, labels).predict([["dull"]]).tolist() == ["bad"]


@pytest.mark.filterwarnings("ignore:sample_weight balances")
def test_weights_and_groups_reach_wrapped_models():
    search = GridSearchCV(GaussianNB(), {}, cv=2)
    weighted = plugin(search, cv=2).fit(X, y, 1 + 8 * y).estimator_.best_estimator_
    assert weighted.class_prior_ == pytest.approx([0.5, 0.5])
    inner = make_pipeline(quick(CrossEntropyClassifier, cv=LeaveOneGroupOut()))
    model = plugin(inner, cv=2).fit(*blobs(), groups=np.arange(300) % 4)
    assert model.estimator_[-1].module_.n_members == 4


def test_a_calibrator_can_use_the_decision_function():
    model = plugin().fit(X, y)
    again = CalibratedClassifierCV(FrozenEstimator(model)).fit(X, y)
    np.testing.assert_allclose(again.predict_proba(X_new), model.predict_proba(X_new), atol=0.02)


# Many labels

ROWS, TAGS = tagged(800)
NEW_ROWS, NEW_TAGS = tagged(2000, seed=1)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("as_given", [sparse.csr_matrix, dense], ids=["sparse", "dense"])
@pytest.mark.parametrize(
    "inner",
    [
        PLTClassifier(C=1),
        FastXMLClassifier(n_estimators=10),
        quick(CrossEntropyClassifier, pretrain_epochs=5),
        OneVsRestClassifier(LogisticRegression(C=0.3)),
        KNeighborsClassifier(20),
    ],
    ids=lambda inner: type(inner).__name__,
)
def test_label_thresholds_raise_macro_f(inner, as_given):
    model = plugin(inner, cv=2).fit(ROWS, as_given(TAGS))
    predicted = model.predict(NEW_ROWS)
    assert sparse.issparse(predicted) == (as_given is not dense)
    assert model.threshold_.shape == (24,)
    np.testing.assert_array_equal(
        dense(predicted), dense(model.predict_proba(NEW_ROWS)) >= model.threshold_
    )
    np.testing.assert_array_equal(dense(predicted), dense(model.decision_function(NEW_ROWS)) > 0)
    tuned, at_half = (
        f1_score(NEW_TAGS, m.predict(NEW_ROWS), average="macro") for m in (model, model.estimator_)
    )
    assert model.score(NEW_ROWS, NEW_TAGS) == pytest.approx(tuned)
    assert tuned > at_half + 0.02


def test_the_tuned_model_has_seen_all_rows_and_micro_f_shares_one_threshold():
    inner = PLTClassifier(random_state=0)
    model = plugin(inner, measure="micro_f1").fit(ROWS, TAGS)
    assert not (model.estimator_.coef_ != inner.fit(ROWS, TAGS).coef_).nnz
    assert len(set(model.threshold_)) == 1
    assert model.score(ROWS, TAGS) == pytest.approx(
        f1_score(TAGS, model.predict(ROWS), average="micro")
    )


def test_a_search_over_tuners_with_sparse_labels():
    grid = {"tuner": ["ofo", "sto", "fta"]}
    search = GridSearchCV(plugin(PLTClassifier()), grid, scoring=macro_f1_scorer, cv=2)
    assert search.fit(ROWS, TAGS).cv_results_["mean_test_score"].min() > 0.45


@pytest.mark.parametrize("inner", [PLTClassifier(), CrossEntropyClassifier()], ids=str)
def test_a_stream_of_label_matrices(inner):
    model = plugin(inner)
    for start in range(0, 2000, 200):
        model.partial_fit(NEW_ROWS[start : start + 200], NEW_TAGS[start : start + 200])
    assert model.score(ROWS, TAGS) > max(0.4, model.estimator_.score(ROWS, TAGS))


def test_a_multi_label_skorch_net_and_a_multi_output_stream():
    options = {"optimizer": torch.optim.Adam, "lr": 0.03, "train_split": None, "verbose": 0}
    net = NeuralNet(Net(72, 24, width=64), torch.nn.BCEWithLogitsLoss, **options)
    assert plugin(net, cv=2).fit(ROWS.toarray(), TAGS).score(NEW_ROWS.toarray(), NEW_TAGS) > 0.35
    model = plugin(MultiOutputClassifier(SGDClassifier("log_loss", alpha=0.01)))
    assert model.partial_fit(ROWS, TAGS).partial_fit(NEW_ROWS, NEW_TAGS).score(ROWS, TAGS) > 0.35


@pytest.mark.parametrize(
    "model, shown",
    [
        (plugin(PLTClassifier(), verbose=1), "6/6"),
        (PLTClassifier(verbose=True), "part/s"),
        (FastXMLClassifier(n_estimators=3, verbose=1), "3/3"),
        (quick(PluginFClassifier).set_params(verbose=1), "held-out f1"),
    ],
)
def test_progress(model, shown, capsys):
    model.fit(ROWS, TAGS)
    assert shown in capsys.readouterr().err


def test_a_model_that_has_probabilities_only_once_it_is_fitted():
    X, y = blobs()
    stack = StackingClassifier([("bayes", GaussianNB())], cv=2)
    assert PluginFClassifier(stack, cv=2).fit(X, y).score(X, y) > 0.8
    with pytest.raises(ValueError, match="with predict_proba"):
        PluginFClassifier(make_pipeline(StandardScaler(), LinearSVC())).fit(X, y)
