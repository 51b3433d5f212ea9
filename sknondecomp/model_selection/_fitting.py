"""Fitting one of `compare`'s models to some rows, and scoring it on others."""

from itertools import cycle
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sknondecomp._data.labels import count_confusion, encode
from sknondecomp._training.splitting import AUTO_BACKTESTS
from sknondecomp._utils.frames import take_columns, take_rows
from sknondecomp._utils.wrappers import last_step, tags_of
from sknondecomp.measures._concave import MeanOfRecalls
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.metrics import make_measure_scorer
from sknondecomp.model_selection._task import Task, _without_columns


class FoldResult(NamedTuple):
    """What a model did on one fold's test rows. A quantifier has no confusion matrix."""

    score: float
    seconds: float
    confusion: np.ndarray | None = None
    ranking: np.ndarray | None = None  # Of two classes, this is each row's score for the positive.


def is_defined(task: Task, test: np.ndarray) -> bool:
    """Tell whether the measure can tell good predictions from bad ones on these rows."""
    data, measure = task.data, task.measure
    counts = np.bincount(data.y[test], minlength=len(data.target.classes))
    if counts.all() or not counts.any():
        return bool(counts.any())
    if isinstance(measure, MeanOfRecalls | OperatingPoint):
        return bool(np.count_nonzero(counts) > 1)
    here, overall = (perfect_score(task, each) for each in (counts, np.bincount(data.y)))
    return bool(np.isfinite(here) and (here != 0 or overall != 1))


def perfect_score(task: Task, counts: np.ndarray, shift: int = 0) -> float:
    """Return the score of right predictions for these class counts or, shifted, of wrong ones."""
    confusion = np.roll(np.diag(counts.astype(float)), shift, 1)
    measure = task.measure._for_classes(task.data.target.ordered)
    return round(float(measure.value(confusion, counts.sum())), 9)


def with_positive(model: Any, positive: Any) -> Any:
    """Tell a model which class is scored, since it would guess anew in each fold."""
    params, prefix = _innermost(model)
    if positive is None or params.get(f"{prefix}pos_label", False) is not None:
        return model
    return clone(model).set_params(**{f"{prefix}pos_label": positive})


def _innermost(model: Any) -> tuple[dict[str, Any], str]:
    """Return all parameters, and the prefix of the model inside any Pipelines and searches."""
    params: dict[str, Any] = getattr(model, "get_params", dict)()
    inner = last_step(model)
    return params, next((f"{name}__" for name, part in params.items() if part is inner), "")


def with_time(model: Any, column: Any) -> Any:
    """Ask a model for backtests, if it takes `time`. Its rows will come in time order."""
    params, prefix = _innermost(model)
    if params.get(f"{prefix}time", False) is not None or (cv := params.get(f"{prefix}cv")) is False:
        return model
    around = [model, *(part for name, part in params.items() if prefix.startswith(f"{name}__"))]
    pipelines = (part for part in around if isinstance(part, Pipeline))
    earlier = [step for pipeline in pipelines for _, step in pipeline.steps[:-1]]
    if column is not None and not earlier:
        return clone(model).set_params(**{f"{prefix}time": column})
    # A transformer may not pass the column on, but only a sampler changes the order of the rows.
    if isinstance(cv, str) and not any(hasattr(step, "fit_resample") for step in earlier):
        return clone(model).set_params(**{f"{prefix}cv": TimeSeriesSplit(AUTO_BACKTESTS)})
    return model


def fit_fold(model: Any, task: Task, train: np.ndarray, test: np.ndarray) -> FoldResult:
    """Fit a clone, and score it. The score is NaN where the measure is undefined."""
    start, target, y = perf_counter(), task.data.target, take_rows(task.y, test)
    model, X = _fitted(model, task, train), _features(model, task, test, train)
    score = np.nan
    if is_defined(task, test):
        score = make_measure_scorer(task.measure, pos_label=target.positive)(model, X, y)
        if not np.isfinite(score):
            raise ValueError("Its score in some fold is not a finite number.")
    result = FoldResult(score, perf_counter() - start)
    if task.measure.family == "nested concave":
        return result
    predicted = encode(np.ravel(model.predict(X)), target.ordered)
    cells = task.data.y[test], predicted, len(target.classes), np.ones(len(test))
    ranking = None
    if target.positive is not None and hasattr(model, "predict_proba"):
        ranking = target.public(np.asarray(model.predict_proba(X)))[:, -1]
    elif target.positive is not None and hasattr(model, "decision_function"):
        ranking = np.ravel(model.decision_function(X)) * (-1 if target.is_flipped else 1)
    return result._replace(confusion=count_confusion(*cells), ranking=ranking)


def with_undefined_pooled(folds: list[FoldResult], task: Task) -> list[FoldResult]:
    """Count the rows of each fold that has no score in a fold that has one, in turn.

    Leaving them out would forgive every false alarm in a fold that has no positive row.
    """
    folds, is_scored = [*folds], np.isfinite([fold.score for fold in folds])
    measure = task.measure._for_classes(task.data.target.ordered)
    for k, host in zip(np.flatnonzero(~is_scored), cycle(np.flatnonzero(is_scored))):
        if (own := folds[k].confusion) is not None:
            pooled = folds[host].confusion + own
            score = float(measure.value(pooled, pooled.sum()))
            folds[host] = folds[host]._replace(score=score, confusion=pooled)
            folds[k] = folds[k]._replace(confusion=0 * own)
    return folds


def refitted(model: Any, task: Task) -> Any:
    """Fit a clone on all rows. It then ignores the columns that are not features."""
    times = np.zeros(len(task.data.y)) if task.times is None else task.times
    model = _fitted(model, task, times.argsort(stable=True))
    if not task.dropped:
        return model
    features = FunctionTransformer(_without_columns, kw_args={"names": task.dropped})
    return Pipeline([("features", features), ("model", model)])


def _fitted(model: Any, task: Task, rows: np.ndarray) -> Any:
    data, params = task.data, {}
    if data.groups is not None:
        pairs = np.unique([data.y[rows], data.group_codes()[rows]], axis=1)
        # A model can only hold out groups if two classes lie in more than one.
        if np.count_nonzero(np.bincount(pairs[0]) > 1) > 1 or not hasattr(last_step(model), "cv"):
            params = dict.fromkeys(_names_of_groups(model), data.groups[rows])
    model = clone(model)
    model.fit(_features(model, task, rows, rows), take_rows(task.y, rows), **params)
    return model


def _features(model: Any, task: Task, rows: np.ndarray, train: np.ndarray) -> Any:
    X, tags = take_rows(task.data.X, rows), tags_of(model)
    return take_columns(X, train) if tags and tags.input_tags.pairwise else X


def _names_of_groups(model: Any) -> list[str]:
    """Return the argument of `fit`, if any, by which groups reach a model's own folds."""
    if get_config()["enable_metadata_routing"]:
        return [*get_routing_for_object(model).consumes("fit", ["groups"])]
    if isinstance(model, Pipeline):
        return [f"{model.steps[-1][0]}__{name}" for name in _names_of_groups(model[-1])]
    splits_groups = get_routing_for_object(getattr(model, "cv", None)).consumes("split", ["groups"])
    return ["groups"] if splits_groups or has_fit_parameter(model, "groups") else []
