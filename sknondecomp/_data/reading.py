"""From the arguments of `fit` to `FitData`."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from sknondecomp._data.fit_data import FitData
from sknondecomp._data.labels import check_labels, declared_order, is_multilabel
from sknondecomp._data.subgroups import Subgroups
from sknondecomp._data.tags import distinct_tags
from sknondecomp._data.target import Target, read_labels, read_matrix
from sknondecomp._distributed import SINGLE_PROCESS, Communicator
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import Columns, count_rows
from sknondecomp._utils.validation import typical_weights
from sknondecomp.measures import Measure
from sknondecomp.measures._subgroups import SubgroupGoal


def labels_of(X: Any, y: Any) -> Any:
    """Return y or, if there is none, the labels in a Dataset's items."""
    return X.labels() if y is None and isinstance(X, DatasetRows) else y


def read_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    *,
    target: Target | None,
    weight_unit: float | None,
    takes_labels: bool,
    pos_label: Any,
    measure: Measure,
    classes: Any = None,
    comm: Communicator = SINGLE_PROCESS,
) -> FitData:
    """Validate labels and weights, against the `target` and the unit of an earlier fit if any."""
    is_given, y = y is not None, labels_of(X, y)
    if takes_labels:
        target, y = read_matrix(y, target, classes, partial(_shared_labels, comm))
    as_matrix = (
        takes_labels and y is not None and (is_multilabel(y) or bool(target and target.is_tags))
    )
    labels, weight = read_labels(y, sample_weight, count_rows(X), as_matrix=as_matrix)
    if target is None:
        target = Target.of_classes(*_pooled(comm, labels, weight), classes, pos_label, measure)
        target = replace(target, order=declared_order(y) or declared_order(classes))
    codes = target.encode(labels)
    if is_given and isinstance(X, DatasetRows):
        X.require_no_second_input(codes)
    # Weights are relative: a typical row of the lightest class counts as one. Later rows
    # keep that unit, and weigh as much as that row if they have no weights.
    if is_weighted := any(comm.gather(sample_weight is not None)):
        weight_unit = weight_unit or float(
            min(comm.gather(np.nanmin(typical_weights(weight, codes))))
        )
        weight = weight / weight_unit
    return FitData(X, target, codes, weight, weight_unit or 1.0, is_weighted, 0, comm=comm)


def read_validation(data: FitData, X: Any, y: Any, sample_weight: Any, owner: str) -> FitData:
    """Validate rows that are to take the place of the folds."""
    if X is None or (y is None and not isinstance(X, DatasetRows)):
        raise ValueError("X_val and y_val go together. Pass both, or neither.")
    if not isinstance(data.splits.cv, str | Integral):
        raise ValueError(
            f'X_val takes the place of cv={data.splits.cv!r}. Set cv="auto", or leave X_val out.'
        )
    try:
        Columns.of(data.X).check(X, owner)
        labels, weight = read_labels(
            data.target.tabulated(labels_of(X, y)),
            sample_weight,
            count_rows(X),
            as_matrix=data.y.ndim == 2,
        )
        codes = data.target.encode(labels)
    except ValueError as error:
        raise ValueError(f"X_val and y_val do not suit X and y. {error}") from error
    if codes.ndim == 1:
        absent = np.setdiff1d(data.y[data.weight > 0], codes[weight > 0])
        if len(absent):
            raise ValueError(
                f"y_val has no rows of {data.target.decode(absent).tolist()[:5]}, so the tuned "
                "model would never predict those classes. Add such rows, or leave X_val out."
            )
    weight /= np.nanmin(typical_weights(weight, codes))
    return FitData(X, data.target, codes, weight, 1.0, sample_weight is not None, data.seed)


def _shared_labels(comm: Communicator, own: Target | None) -> Target | None:
    """Return the label columns of all processes; None where each row has one class."""
    is_tags = own is not None and own.is_tags
    comm.require_same("kind of y", own and ("tags" if is_tags else own.classes.tolist()))
    if own is not None and is_tags:
        own = replace(own, classes=distinct_tags(*comm.gather(own.classes.tolist())))
    return comm.first(own)


def _pooled(comm: Communicator, y: Any, weight: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the labels and the weights of all processes."""
    labels, weight = comm.concatenate(y, weight)
    return labels if labels is y else check_labels(labels.tolist()), weight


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
