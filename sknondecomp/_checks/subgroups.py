"""Subgroups that a fit is to report on, or to train for."""

from dataclasses import replace
from typing import Any

import numpy as np

from sknondecomp._data import FitData
from sknondecomp._data.subgroups import Subgroups
from sknondecomp._distributed import SINGLE_PROCESS
from sknondecomp.measures._subgroups import SubgroupGoal


def with_subgroups(data: FitData, given: Any, goal: SubgroupGoal | None) -> FitData:
    """Add `sensitive_features` to the data, or refuse before any training."""
    if given is None and goal:
        raise ValueError(
            "WorstSubgroup and constraints need each row's subgroup. Call fit(X, y, "
            "sensitive_features=...) on this estimator, not on a wrapper around it; in a "
            "Pipeline, set sklearn.set_config(enable_metadata_routing=True)."
        )
    if given is None:
        return data
    if data.target.is_matrix:
        raise ValueError(
            "Subgroups need one class per row, and y is multi-label. Leave sensitive_features out."
        )
    obstacles = {
        "cv=False": data.splits.cv is False,
        "X_val": data.validation,
        "distributed=True": data.comm is not SINGLE_PROCESS,
    }
    for name in filter(obstacles.get, obstacles):
        raise ValueError(
            f"Training for subgroups needs held-out folds and a single process. Drop {name}."
        )
    subgroups = Subgroups.of(given, len(data.weight))
    if goal:
        _require_every_class(subgroups, data)
    return replace(data, subgroups=subgroups)


def _require_every_class(subgroups: Subgroups, data: FitData) -> None:
    if len(subgroups.names) < 2:
        raise ValueError("sensitive_features has only one value, so there is nothing to compare.")
    empty = np.argwhere(subgroups.totals(data.y, data.weight, len(data.target.classes)) == 0)
    if len(empty):
        name, label = subgroups.names[empty[0, 0]], data.target.ordered.tolist()[empty[0, 1]]
        raise ValueError(
            f"The subgroup {name!r} has no rows of the class {label!r}, so its rates are unknown. "
            "Merge it with another subgroup. Cut a numeric column, such as age, into bands."
        )
