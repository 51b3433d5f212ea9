"""Shapley values of a fitted classifier's log-odds."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils import gen_batches
from tqdm.auto import tqdm

from sknondecomp._storage import stored_as
from sknondecomp._utils.frames import as_frame, as_rows, count_rows, take_rows
from sknondecomp._utils.validation import check_verbose, find_label
from sknondecomp._utils.warnings import muted
from sknondecomp._utils.wrappers import fitted_positive, unwrap
from sknondecomp.exceptions import DataWarning, ShiftWarning
from sknondecomp.inspection._coalitions import coalitions
from sknondecomp.inspection._explanation import Explanation
from sknondecomp.inspection._mixing import Scorer, against_background, against_typical_row

MAX_BACKGROUND, MAX_COLUMNS = 100, 2000
BATCH_CELLS = 2**20  # The model gets so many cells of mixed rows at a time.
COLUMN_BY_COLUMN = (
    SimpleImputer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)
COARSEST_PROBABILITY = 0.01  # A model that gives 0 is taken to tell this probability from it.
SECONDS_BEFORE_PROGRESS_BAR = 3


@stored_as("sknondecomp.inspection")
def explain(model: Any, X: Any, *, background: Any = None, verbose: int = 1) -> Explanation:
    """Say how much each column adds to each row's log-odds.

    The values are Shapley values. They are exact for up to 8 columns, or 6 with a background of 100
    rows. With more columns they come from a fixed sample of the columns' orders. They always add up
    to the model's log-odds, are the same on every call, and do not depend on the other rows of X.

    Parameters
    ----------
    model : fitted classifier, Pipeline or search
        Anything with `predict_proba` and one class per row.
    X : frame or array-like of shape (n_samples, n_features)
        The rows to explain, as `predict` takes them.
    background : frame or array-like, default=None
        Rows to compare with, such as some training rows; at most 100 are used. Without it, the
        built-in network and the default blend compare with a typical row, which has each column's
        median or commonest category, and a missing value where most rows have one. Other models
        require a background.
    verbose : int, default=1
        Above 0, show a progress bar once the work has taken three seconds.

    Returns
    -------
    Explanation

    Notes
    -----
    The values are exact for up to 8 columns, or up to 6 with a background of 100 rows. With more
    columns, they come from a fixed sample of the orders in which columns can be added. They are the
    same on every call, and a row's values do not depend on the other rows of X. They describe the
    model, and not the causes of the outcome.

    A probability of exactly 0, as a forest gives, has no log-odds. It is replaced by half the least
    other probability that the model gives while it explains that row, or by 0.005 if that is
    smaller.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> model = LogisticRegression().fit([[0, 0], [1, 0], [0, 1], [1, 1]], [0, 1, 0, 1])
    >>> explain(model, [[1, 1]], background=[[0, 0]]).values.round(1) + 0
    array([[0.8, 0. ]])
    """
    check_verbose(verbose)
    if not hasattr(model, "predict_proba"):
        raise ValueError(f"explain needs predict_proba, which {type(model).__name__} lacks.")
    X, frame = _table(X, "X"), as_frame(X)
    names = [f"x{j}" for j in range(X.shape[1])] if frame is None else frame.columns
    proba = model.predict_proba(X)  # This also checks X, and warns of anything odd in it.
    inner = unwrap(model)[0]
    if hasattr(inner, "__sknondecomp_fitted__"):
        inner.__sknondecomp_fitted__().class_rule("explain")
    classes = np.asarray(model.classes_)
    shown = np.arange(proba.shape[1])
    if len(classes) == 2:
        positive = fitted_positive(model)
        positive = getattr(inner, "pos_label", None) if positive is None else positive
        shown = shown[[1 if positive is None else find_label(classes, positive)]]

    if background is None:
        score, n_references = _with_own_reference(model, X), 1
    else:
        background = _background(background, X)
        score = against_background(model.predict_proba, X, background)
        n_references = len(background)
    masks, references, to_values = coalitions(len(names), n_references)
    none = np.zeros((n_references, len(names)), bool)
    of_references = score(np.zeros(n_references, int), np.arange(n_references), none)
    values, base = np.empty((len(X), len(names), len(shown))), np.empty((len(X), len(shown)))
    with tqdm(
        total=len(X), unit="row", delay=SECONDS_BEFORE_PROGRESS_BAR, disable=not verbose
    ) as bar:
        for batch in gen_batches(len(X), 1 + BATCH_CELLS // masks.size):
            rows = np.arange(batch.start, batch.stop)
            mixed = (
                rows.repeat(len(masks)),
                np.tile(references, len(rows)),
                np.tile(masks, (len(rows), 1)),
            )
            for row, each in zip(rows, np.split(score(*mixed), len(rows)), strict=True):
                log_odds = _log_odds(np.r_[of_references, each], shown)
                base[row] = log_odds[:n_references].mean(0)
                values[row] = to_values @ log_odds[n_references:]
            bar.update(len(rows))
    if len(classes) == 2:
        values, base = values[..., 0], base[:, 0]
    data = np.array(X) if frame is None else _cells(frame)
    predicted = None
    if len(classes) > 2 and hasattr(model, "predict"):
        with muted(DataWarning, ShiftWarning):  # X has had these warnings already.
            predicted = np.ravel(model.predict(X))
    return Explanation(
        values, base, data, names, classes[shown].tolist(), classes.tolist(), predicted
    )


def _table(X: Any, name: str) -> Any:
    X = as_rows(X)
    X = (
        np.array(X, object if np.asarray(X).dtype.kind == "U" else None)
        if isinstance(X, list | tuple)
        else X
    )
    if (
        len(shape := [*getattr(X, "shape", ())]) != 2
        or not 0 < shape[1] <= MAX_COLUMNS
        or not count_rows(X)
    ):
        raise ValueError(
            f"{name} must be a table with at least one row and at most {MAX_COLUMNS:,} columns; "
            f"got shape {shape}. Pass texts as one column of a frame."
        )
    return X.toarray() if sparse.issparse(X) else X


def _background(background: Any, X: Any) -> Any:
    background = _table(background, "background")
    frames = as_frame(X), as_frame(background)
    layouts = [None if each is None else (each.implementation, each.columns) for each in frames]
    if background.shape[1] != X.shape[1] or layouts[0] != layouts[1]:
        raise ValueError("background must be the same kind of table as X, with the same columns.")
    if len(background) <= MAX_BACKGROUND:
        return background
    return take_rows(
        background, np.random.default_rng(0).permutation(len(background))[:MAX_BACKGROUND]
    )


def _with_own_reference(model: Any, X: Any) -> Scorer:
    inner, rows = unwrap(model, X)
    if hasattr(inner, "__sknondecomp_fitted__") and _keeps_columns(model):
        fitted = inner.__sknondecomp_fitted__()
        if logits := against_typical_row(fitted.predictor, rows):
            return lambda *mixed: fitted.target.public(fitted.rule.calibration(logits(*mixed)))
    raise ValueError(
        "This model has no typical row to compare with, so explain needs a background. Pass "
        "some training rows, as in explain(model, X, background=X_train)."
    )


def _keeps_columns(model: Any) -> bool:
    """Tell whether every step before the model turns each column into one, by itself."""
    if not isinstance(model, Pipeline):
        outer = vars(model).get("best_estimator_", getattr(model, "estimator", None))
        return unwrap(model)[0] is model or _keeps_columns(outer)
    steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
    return _keeps_columns(model[-1]) and all(
        type(step) in COLUMN_BY_COLUMN and len(step.get_feature_names_out()) == step.n_features_in_
        for step in steps
    )


def _log_odds(proba: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Sum the other classes' probabilities, since 1 - p would lose the digits of a sure one."""
    sides = np.stack([proba[:, shown], proba @ (1 - np.eye(proba.shape[1])[:, shown])])
    # A forest's 0 says only that the probability is below the least that its trees can give.
    least = proba.min(where=proba > 0, initial=COARSEST_PROBABILITY)
    own, others = np.log(np.where(sides > 0, sides, max(least / 2, np.finfo(float).tiny)))
    return own - others


def _cells(frame: nw.DataFrame[Any]) -> np.ndarray:
    if len(kinds := {*frame.schema.values()}) == 1 and kinds.pop().is_numeric():
        return frame.to_numpy()
    return np.array([np.fromiter(column.to_list(), object) for column in frame.iter_columns()]).T
