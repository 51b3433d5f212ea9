"""The built-in network follows the size of the data, and finds faint linear rules."""

import pickle

import numpy as np
import pytest
from helpers import blobs
from sklearn.linear_model import LogisticRegression

from sknondecomp import DAMEClassifier, PluginFClassifier
from sknondecomp.inspection import explain


def correlated(n, n_columns, seed):
    """Return columns that share one skewed factor, and labels that follow their differences."""
    rng = np.random.default_rng(seed)
    own = rng.normal(size=(n, n_columns))
    signs = np.resize([1, -1], n_columns) / n_columns**0.5
    y = (own @ signs + rng.normal(0, 0.3, n) > 1.5) * 1
    return 1000 + 100 * (rng.lognormal(0, 0.5, (n, 1)) + 0.05 * own), y


@pytest.mark.parametrize("n_columns", [2, 32])
def test_a_linear_rule_on_correlated_columns(n_columns):
    (X, y), new = correlated(3000, n_columns, 0), correlated(20_000, n_columns, 1)
    linear = PluginFClassifier(LogisticRegression(), random_state=0)
    best = linear.fit(X - X.mean(1, keepdims=True), y).score(
        new[0] - new[0].mean(1)[:, None], new[1]
    )
    model = pickle.loads(pickle.dumps(DAMEClassifier(random_state=0).fit(X, y)))
    assert model.score(*new) > best - 0.05
    assert model.expected_score().value == pytest.approx(model.score(*new), abs=0.06)
    flagged = new[0][model.predict(new[0]) == 1][:5]
    found, proba = explain(model, flagged), model.predict_proba(flagged)
    np.testing.assert_allclose(
        found.base_values + found.values.sum(1), np.log(proba[:, 1] / proba[:, 0])
    )


def test_correlated_columns_whose_difference_is_noise_get_no_score():
    X, _ = correlated(3000, 8, 0)
    assert DAMEClassifier(cv=2).fit(X, X[:, 0] > 1200).encoder_.n_outputs == 8


def test_the_network_grows_with_the_rows_and_stays_an_ensemble():
    plans = [
        DAMEClassifier(pretrain_epochs=1, max_epochs=0, batch_size=2000).fit(*blobs(n, gap=6)).plan_
        for n in (20_000, 60_000, 210_000)
    ]
    assert [plan.n_members for plan in plans] == [8, 5, 3]
    assert [plan.hidden_layer_sizes for plan in plans] == [(48, 32), (64, 40), (88, 56)]
