"""Cross-validating several models on the same folds."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import precision_recall_fscore_support
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter
from tqdm.auto import tqdm

from sknondecomp._data import Target
from sknondecomp._data.labels import check_labels
from sknondecomp._utils.frames import count_rows
from sknondecomp._utils.validation import check_n_jobs, check_number, draw_seed
from sknondecomp._utils.wrappers import last_step
from sknondecomp.measures import Measure, WorstSubgroup, get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.metrics import make_measure_scorer
from sknondecomp.model_selection._comparison import Comparison, Outcome
from sknondecomp.model_selection._peers import default_models

INNER_FOLDS = 5


def compare(
    X: Any,
    y: Any,
    estimators: Any = None,
    measure: MeasureLike = "f1",
    cv: Any = 5,
    groups: Any = None,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> Comparison:
    """Cross-validate several models on the same folds, and say which differ.

    Parameters
    ----------
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        A raw table.
    y : array-like of shape (n_samples,)
        Class labels. Of two classes, the positive one is 1 for the labels {0, 1}, {-1, 1} or
        booleans, and otherwise the rarer one. To choose another, pass `y == label`, or estimators
        with a `pos_label`.
    estimators : list, list of (name, estimator) pairs, or dict, default=None
        Your own models, which are fitted as they are. The default is the best constant guess,
        logistic regression, scikit-learn's boosted trees and this library's network. The
        threshold of each is tuned for the measure within each training fold.
    measure : str, Measure or callable, default="f1"
        What to score by; greater is better. See `sknondecomp.measures`.
    cv : int, splitter or list of splits, default=5
        A number gives shuffled folds with equal class rates. To predict later rows, pass rows in
        time order and a `TimeSeriesSplit`.
    groups : array-like of shape (n_samples,), default=None
        Rows of one group stay in one fold. Models that take `groups` in `fit` get them too.
    n_jobs : int, default=None
        The number of folds to fit in parallel; -1 uses all processors.
    random_state : int or RandomState, default=None
        Seeds the folds and the default models.

    Returns
    -------
    Comparison
        It prints as a table, has an HTML view, and draws itself with `plot(ax=None)`. Its `table`
        is a dict of columns, with the best model first. `score`, `low` and `high` are the mean over
        the folds and its 95% interval. `difference`, `difference_low` and `difference_high` are the
        same for the paired difference from the best. The others are `name`, the `seconds` to fit
        and score one fold, the `error` of a model that failed, and `precision` and `recall` where
        there are two classes.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = make_classification(random_state=0)
    >>> compare(X, y, [DummyClassifier(), GaussianNB()]).table["name"].tolist()
    ['GaussianNB', 'DummyClassifier']
    """
    check_n_jobs(n_jobs)
    found, seed, y = get_measure(measure), draw_seed(random_state), check_labels(y, "y")
    if isinstance(found, WorstSubgroup):
        raise ValueError(
            "compare has no subgroups. Use cross_validate with metrics.make_subgroup_scorer."
        )
    if count_rows(X) != len(y):
        raise ValueError(f"X has {count_rows(X)} rows, and y has {len(y)}. They must match.")
    given = {} if estimators is None else _named(estimators)
    target = Target.of_classes(y, np.ones(len(y)), None, _pos_label(given), found)
    splits = _splits(X, y, cv, groups, seed)
    # Their own folds would tune the peers of a dated table for later rows, whatever is scored here.
    is_forward = all(max(train) < min(test) for train, test in splits)
    inner_cv = "auto" if is_forward else _shuffled(INNER_FOLDS, groups, seed)
    models = given or default_models(found, target, inner_cv, seed)
    outcomes = {}
    for name, model in (bar := tqdm(models.items(), unit="model", leave=False)):
        bar.set_description(name)
        try:
            scores = cross_validate(
                model,
                X,
                y,
                cv=splits,
                scoring=Scores(found, target.positive),
                params={} if groups is None else dict.fromkeys(_names_of_groups(model), groups),
                n_jobs=n_jobs,
                error_score="raise",
            )
            outcomes[name] = Outcome.of(scores)
        except Exception as error:  # whatever a user's model may raise
            outcomes[name] = Outcome(error=f"{type(error).__name__}: {error}")
    overlap = float(np.mean([len(test) / len(train) for train, test in splits]))
    return Comparison.of(outcomes, found.name, len(splits), overlap, _limits(found, y))


@dataclass(frozen=True)
class Scores:
    """The scorer of a fold."""

    measure: Measure
    positive: Any

    def __call__(self, model: Any, X: Any, y: np.ndarray) -> dict[str, float]:
        scores = {"score": make_measure_scorer(self.measure, pos_label=self.positive)(model, X, y)}
        if self.positive is None or self.measure.family == "nested concave":
            return scores
        precision, recall, *_ = precision_recall_fscore_support(
            y, model.predict(X), labels=[self.positive], zero_division=0
        )
        return scores | {"precision": precision[0], "recall": recall[0]}


def _pos_label(models: dict[str, Any]) -> Any:
    """Return the positive class that some model names, if any does."""
    named = {getattr(last_step(model), "pos_label", None) for model in models.values()} - {None}
    if len(named) > 1:
        raise ValueError(f"The estimators must agree on pos_label; got {named}.")
    return next(iter(named), None)


def _limits(measure: Measure, y: np.ndarray) -> tuple[float, float]:
    """Return 0 and 1 for a measure that scores those when all rows are wrong, and all right."""
    right = np.diag(np.unique(y, return_counts=True)[1]).astype(float)
    ends = [float(measure.value(each, len(y))) for each in (np.roll(right, 1, 1), right)]
    return (0, 1) if np.allclose(ends, [0, 1]) else (-np.inf, np.inf)


def _shuffled(n_folds: int, groups: Any, seed: int) -> Any:
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    return kind(n_folds, shuffle=True, random_state=seed)


def _splits(X: Any, y: np.ndarray, cv: Any, groups: Any, seed: int) -> list[Any]:
    if isinstance(cv, Integral | float):
        check_number("cv", cv, 2, integer=True)
        cv = _shuffled(int(cv), groups, seed)
    return [*check_cv(cv).split(np.empty((len(y), 0)) if isinstance(X, Mapping) else X, y, groups)]


def _names_of_groups(model: Any) -> list[str]:
    """Return the argument of `fit`, if any, by which groups reach a model's own folds."""
    if get_config()["enable_metadata_routing"]:
        return [*get_routing_for_object(model).consumes("fit", ["groups"])]
    if isinstance(model, Pipeline):
        return [f"{model.steps[-1][0]}__{name}" for name in _names_of_groups(model[-1])]
    splits_groups = get_routing_for_object(getattr(model, "cv", None)).consumes("split", ["groups"])
    return ["groups"] if splits_groups or has_fit_parameter(model, "groups") else []


def _named(estimators: Any) -> dict[str, Any]:
    items = estimators.items() if isinstance(estimators, Mapping) else estimators
    if hasattr(items, "fit") or not items:
        raise ValueError(f"estimators must be a list or a dict of models; got {estimators!r}.")
    named, seen = {}, Counter[str]()
    for item in items:
        name, model = item if isinstance(item, tuple) else (type(last_step(item)).__name__, item)
        seen[name := str(name)] += 1
        named[name if seen[name] == 1 else f"{name} ({seen[name]})"] = model
    return named
