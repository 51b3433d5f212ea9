"""Cross-validating several models on the same folds."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from sknondecomp._data.splits import Split
from sknondecomp._training.splitting import go_forward
from sknondecomp._utils.validation import check_n_jobs, draw_seed
from sknondecomp._utils.wrappers import last_step
from sknondecomp.measures import WorstSubgroup, get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.model_selection._comparison import Comparison, Outcome
from sknondecomp.model_selection._fitting import (
    fit_fold,
    is_defined,
    refitted,
    with_positive,
    with_time,
    with_undefined_pooled,
)
from sknondecomp.model_selection._notes import notes
from sknondecomp.model_selection._peers import CONSTANT, default_models
from sknondecomp.model_selection._task import Task


def compare(
    X: Any,
    y: Any,
    estimators: Any = None,
    measure: MeasureLike = "f1",
    cv: Any = 5,
    groups: Any = None,
    n_jobs: int | None = None,
    random_state: Any = None,
    *,
    time: Any = None,
    refit: bool = False,
) -> Comparison:
    """Cross-validate several models on the same folds, and say which differ.

    Parameters
    ----------
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        A raw table.
    y : str or array-like of shape (n_samples,)
        Class labels, or the name of their column, which is then no feature. Of two classes, the
        positive one is 1 for the labels {0, 1}, {-1, 1} or booleans, and otherwise the rarer one.
        To choose another, pass `y == label`, or estimators with a `pos_label`.
    estimators : list, list of (name, estimator) pairs, or dict, default=None
        Your own models, which are fitted as they are. The default is the best constant guess,
        logistic regression, scikit-learn's boosted trees and this library's network. The
        threshold of each is tuned for the measure within each training fold.
    measure : str, Measure or callable, default="f1"
        What to score by; greater is better. See `sknondecomp.measures`.
    cv : int, splitter or list of splits, default=5
        A number gives shuffled folds with equal class rates or, with `time`, forward folds. Copies
        of a row stay in one fold; your own splits are changed for that only if copies are many.
    groups : str or array-like of shape (n_samples,), default=None
        Each row's group, or the name of that column, which is then no feature. With a number as
        `cv`, no group is both trained and tested on. Models that take `groups` get them too.
    n_jobs : int, default=None
        The number of folds to fit in parallel; -1 uses all processors.
    random_state : int or RandomState, default=None
        Seeds the folds and the default models.
    time : str, int or array-like of shape (n_samples,), default=None
        The column that says when each row happened, or those times. Each fold then trains on
        earlier rows and tests on the next ones, and models that take `time` run backtests. With
        `groups`, half of the groups that span a cut are trained on, and the others are tested. So
        leave `groups` out if later rows will come from the same groups. A named column stays a
        feature, so pass its values and drop it if your own models cannot read it.
    refit : bool, default=False
        Whether to fit the best model on all rows, as `best_estimator`.

    Returns
    -------
    Comparison
        It prints as a table, draws itself with `plot(ax=None)`, and gives a self-contained page
        with `to_html()`. It has these attributes.

        - `table`: a dict of columns, with the best model first. `score`, `low` and `high` are the
          mean over the folds and its 95% interval. `difference`, `difference_low` and
          `difference_high` are the same for the paired difference from the best. The others are
          `name`, the `seconds` to fit and score one fold, the `error` of a model that failed, and
          `precision` and `recall` where there are two classes.
        - `fold_scores`: each model's score in each fold, by its name. It is NaN where the measure
          is undefined, as F1 is with no positive row. Its rows then count in another fold.
        - `notes`: a sentence for each reason to doubt the figures, with its remedy.
        - `best_estimator`: the winner, with `refit=True`. If `y` or `groups` named a column, it is
          a Pipeline that ignores those columns, and its last step is the model.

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
    if isinstance(found := get_measure(measure), WorstSubgroup):
        raise ValueError(
            "compare has no subgroups. Use cross_validate with metrics.make_subgroup_scorer."
        )
    given = {} if estimators is None else _named(estimators)
    task = Task.read(X, y, groups, time, found, _pos_label(given), draw_seed(random_state))
    splits = task.splits(cv)
    is_run = np.array([len(b) > 0 and len(np.unique(task.data.y[a])) > 1 for a, b in splits], bool)
    is_scored = is_run & [is_defined(task, test) for _, test in splits]
    if not is_scored.any():
        raise ValueError(
            f"{found.name} is undefined in every fold, since its training rows or its test rows "
            "lack a class. Use fewer folds, or add rows of the rare class."
        )
    run = [splits[k] for k in np.flatnonzero(is_run)]
    is_forward = len(run) > 1 and go_forward(run, np.arange(len(task.data.y), dtype=float))
    models = given or default_models(task, is_forward=is_forward or time is not None)
    models = {name: with_positive(each, task.data.target.positive) for name, each in models.items()}
    if time is not None or (is_forward and not given):
        models = {name: with_time(model, task.time_column) for name, model in models.items()}
    outcomes = {}
    for name, model in (bar := tqdm(models.items(), unit="model", leave=False)):
        bar.set_description(name)
        outcomes[name] = _cross_validate(model, task, run, n_jobs)
    result = Comparison.of(outcomes, task, run, is_run, [*notes(task, run)])
    if not is_scored.all():
        result.notes.append(
            f"{np.count_nonzero(~is_scored)} of the {len(splits)} folds lack a class, so "
            f"{found.name} is undefined there, and any test rows count in the other folds; use "
            "fewer folds."
        )
    errors = [each.error for name, each in outcomes.items() if given or name != CONSTANT]
    if refit and all(errors):
        raise ValueError(
            f"Every model failed, so none can be refitted. The first said: {errors[0]}"
        )
    if refit:
        result._refitted = refitted(models[result.table["name"][0]], task)
    return result


def _cross_validate(model: Any, task: Task, splits: list[Split], n_jobs: int | None) -> Outcome:
    try:
        folds = Parallel(n_jobs)(delayed(fit_fold)(model, task, *each) for each in splits)
        return Outcome(with_undefined_pooled(folds, task))
    except Exception as error:  # A user's model may raise anything.
        return Outcome([], f"{type(error).__name__}: {error}")


def _pos_label(models: dict[str, Any]) -> Any:
    """Return the positive class that some model names, if any does."""
    parts = [last_step(model) for model in models.values()]
    parts += [last_step(getattr(part, "estimator", None)) for part in parts]
    named = {getattr(part, "pos_label", None) for part in parts} - {None}
    if len(named) > 1:
        raise ValueError(f"The estimators must agree on pos_label; got {named}.")
    return next(iter(named), None)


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
