"""With default parameters, each estimator runs the algorithm that it is named for."""

import dataclasses
import warnings
from functools import cache
from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import TRAINERS, Net, blobs, each, quick, tagged
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback

from sknondecomp import DAMEClassifier, DENIMQuantifier, DUPLEClassifier, PluginFClassifier
from sknondecomp._data import OutOfFoldScores, Target
from sknondecomp._decision import RuleConfig, fit_rule
from sknondecomp._decision.comparison import is_clearly_worse
from sknondecomp.baselines import CrossEntropyClassifier
from sknondecomp.exceptions import ReliabilityWarning

X, y = blobs(600, gap=2)
X_new, y_new = blobs(2000, gap=2, seed=1)
STATE = {DAMEClassifier: "level", DUPLEClassifier: "duals", DENIMQuantifier: "duals"}


@cache
def default(kind, max_epochs="auto"):
    return kind(max_epochs=max_epochs, random_state=0).fit(X, y)


@each(TRAINERS)
def test_a_default_fit_runs_and_keeps_its_stage(kind):
    model, plain = default(kind), default(DAMEClassifier, 0)
    assert STATE[kind] in model.history_[-1]
    assert model.measure_stage_kept_
    assert (model.module_.weights[-1] - plain.module_.weights[-1]).abs().max() > 1e-3
    assert np.mean(model.predict_proba(X_new).argmax(1) == y_new) > 0.86  # 0.888 is attainable


def test_the_three_algorithms_give_three_models():
    """Each stage moves the weights its own way, and not merely to another rounding."""
    start = default(DAMEClassifier, 0).module_.weights[-1]
    moves = [(default(kind).module_.weights[-1] - start).detach().ravel() for kind in TRAINERS]
    for first, second in combinations(moves, 2):
        assert (first - second).norm() > 0.25 * max(first.norm(), second.norm()) > 0.01


@each(TRAINERS)
@pytest.mark.parametrize("module", [None, Net], ids=["built-in", "own"])
def test_the_stage_runs_with_more_classes_and_any_module(kind, module):
    model = quick(kind, module=module, max_epochs="auto").fit(*blobs(300, (0.6, 0.2, 0.2)))
    assert STATE[kind] in model.history_[-1]


def test_the_plan_shows_what_auto_came_to():
    model = default(DAMEClassifier)
    plan, stages = model.plan_, [record["stage"] for record in model.history_]
    assert (plan.n_members, plan.hidden_layer_sizes) == (8, (48, 32))
    assert stages.count("measure") == plan.measure.epochs
    assert model.history_[0]["steps"] == plan.pretrain.steps_per_epoch
    assert (plan.measure.head, default(DUPLEClassifier).plan_.measure.head) == ("last layer", None)
    assert "'auto'" not in repr(plan)
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.n_members = 1


def test_a_search_sees_the_number_of_epochs():
    search = GridSearchCV(quick(DUPLEClassifier, lr=0.05), {"max_epochs": [0, 1, 4]}, cv=2)
    search.set_params(scoring="neg_log_loss").fit(X, y)
    assert len({*search.cv_results_["mean_test_score"]}) == 3


def test_only_a_loss_beyond_the_noise_undoes_the_stage():
    rng, config = np.random.default_rng(0), RuleConfig(Target(np.arange(2), 1), "f1", "expected", 0)

    def judged(scores):
        held_out = OutOfFoldScores(scores[:, None], y_new, np.ones(2000), groups=np.arange(2000))
        return fit_rule(config, held_out), held_out

    def rate(noise):
        noisy = (X_new[:, 0] + noise * rng.normal(size=2000) for _ in range(20))
        return np.mean([is_clearly_worse(judged(each), judged(X_new[:, 0])) for each in noisy])

    assert rate(0.02) <= 0.2
    assert rate(1.0) == 1


class Rates(Callback):
    def __init__(self, note):
        self.note = note

    def on_epoch_end(self, net, **kwargs):
        self.note([group["lr"] for group in net.optimizer_.param_groups])


@pytest.mark.parametrize("lr", ["auto", 0.01])
@pytest.mark.parametrize("streams", [False, True])
def test_a_groups_rate_factor_acts_at_any_rate_and_in_streams(lr, streams):
    seen, groups = [], {"param_groups": [("head.*", {"lr_factor": 4})]}
    callbacks = [Rates(lambda rates: seen.append(rates))]
    model = quick(DUPLEClassifier, module=Net, lr=lr, optimizer_params=groups, callbacks=callbacks)
    model.partial_fit(X, y, [0, 1]).partial_fit(X, y) if streams else model.fit(X, y)
    assert [head / body for head, body in seen] == pytest.approx([4] * len(seen))


def test_a_cold_start_that_predicts_one_class_says_so():
    stuck = torch.nn.Linear(4, 1)
    torch.nn.init.constant_(stuck.bias, -50)
    model = DUPLEClassifier(module=stuck, cv=False, pretrain_epochs=0, max_epochs=2, decay=1)
    with pytest.warns(ReliabilityWarning, match="predicts one class for every training row"):
        assert model.fit(X, y).score(X, y) == 0


def test_a_model_that_predicts_no_label_says_so():
    with pytest.warns(ReliabilityWarning, match="predicts no label"):
        quick(CrossEntropyClassifier, lr=1e-9).fit(*tagged())


def test_new_rows_move_the_threshold_alike_inside_the_plugin():
    with warnings.catch_warnings(action="error"):
        alone = quick(DAMEClassifier, max_epochs=0).fit(X, y)
        inside = PluginFClassifier(quick(CrossEntropyClassifier, max_epochs=0)).fit(X, y)
    before, found = (
        alone.threshold_,
        [m.update_threshold(X_new, y_new).threshold_ for m in (alone, inside)],
    )
    assert found[0] == pytest.approx(found[1]) != before
