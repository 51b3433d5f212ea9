"""What each method does to each part of the fitted state."""

from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from sklearn.naive_bayes import GaussianNB

from sknondecomp import PluginFClassifier
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.exceptions import ShiftWarning

METHODS = {
    "fit": lambda model: model.fit(*rows(600, 0, seed=1)),
    "partial_fit": lambda model: model.partial_fit(*rows(300, 600, seed=1)),
    "with labels": lambda model: model.update_threshold(*rows(300, 0, seed=1)),
    "without labels": lambda model: model.update_threshold(),
    "expected_score": lambda model: model.expected_score(),
}
# After each of those, in turn, a field is the same (=), new (+) or gone (-).
FATES = {
    "columns": "+====",
    "predictor": "++===",
    "rule": "++++=",
    "rows_seen": "=+===",
    "weight_unit": "=====",
    "last_dates": "=+===",
    "order": "-+---",
    "out_of_fold_proba": "+-===",
    "profile": "+====",
    "subgroup_rates": "----=",
    "seen": "+====",
}


def rows(n, first_day, seed=0):
    X, y = blobs(n, seed=seed)
    early = np.argsort(y * (np.arange(n) % 3 > 0), stable=True) if not first_day else np.arange(n)
    return pd.DataFrame({"x": X[early, 0], "z": X[early, 1], "day": first_day + np.arange(n)}), y[
        early
    ]


def test_every_field_has_a_fate():
    assert [*FATES] == [field.name for field in fields(FittedState)]


@pytest.mark.parametrize("place, method", [*enumerate(METHODS)])
def test_what_each_field_becomes(place, method):
    model = PluginFClassifier(GaussianNB(), random_state=0).fit(*rows(600, 0))
    vars(before := model._fitted)["subgroup_rates"] = {}  # which only a network would have
    METHODS[method](model)
    for name, fates in FATES.items():
        old, new = getattr(before, name), getattr(model._fitted, name)
        is_same = old is new or (isinstance(old, int | float | tuple) and old == new)
        assert ("-" if new is None else "=" if is_same else "+") == fates[place], name


def test_a_stream_after_fit_still_knows_which_times_are_new():
    model = PluginFClassifier(GaussianNB(), random_state=0).fit(*rows(600, 0))
    model.partial_fit(*rows(300, 600, seed=1)).predict(rows(100, 700)[0])
    with pytest.warns(ShiftWarning, match="beyond its training times"):
        model.predict(rows(100, 2000)[0])
