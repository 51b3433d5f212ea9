"""What in a table would make a comparison's figures mislead."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_selection import chi2

from sknondecomp._checks.leaks import DECISIVE, disagreement
from sknondecomp._data import FitData
from sknondecomp._data.splits import Split
from sknondecomp._training.splitting import go_forward
from sknondecomp.model_selection._task import Task
from sknondecomp.tables._columns import Column, read_column

# An ID has at least so many values, and none of them has more than this fraction of the rows.
MIN_IDS, MAX_SHARE_OF_ID = 20, 0.1
# The rows of one ID differ in class at most this often, relative to random rows.
TELLING = 0.5


def notes(task: Task, splits: list[Split]) -> Iterator[str]:
    """Yield one sentence for each cause, with its remedy."""
    data = task.data
    if task.copies and task.copies.may_be_resampled:
        yield (
            f"{task.copies}; if they come from resampling, drop them, since the scores hold only "
            "for the resampled class rates."
        )
    if data.groups is not None and _is_shared(data.group_codes(), splits, 0):
        yield (
            "These folds test on groups that they also train on, which flatters the models; set cv "
            "to a number, or to a splitter that keeps groups whole."
        )
    if len(getattr(data.X, "shape", ())) > 2:  # An image's pixels are no columns.
        return
    columns = _likeliest_leaks(data) if sparse.issparse(data.X) else [*task.columns.values()]
    dated = {date.name for date in task.dates}
    ids = {c.name: c for c in columns if c.name not in dated and _is_telling_id(c, data.y)}
    if decisive := [c for c in columns if c.name not in ids and _is_decisive(c, data.y)]:
        yield (
            f"The label is all but decided by {_listed(decisive)}, as it is by a target that was "
            "left in X; drop any column that will not be known when you predict."
        )
    learnt = [c for c in ids.values() if _is_shared(_known(c), splits, 1 / 3)]
    if learnt := [c for c in learnt if data.groups is None or _is_decisive(c, data.y)]:
        yield (
            f"Rows with the same value of {_listed(learnt)} mostly share their label and lie in "
            "several folds, so the models can learn it by heart; if new rows will bring new "
            f"values, pass {_argument('groups', learnt[0].name)}."
        )
    moving = [d for d in task.dates if d.trend.moves and not go_forward(splits, d.times)]
    if moving and task.times is None:
        earliest = min(moving, key=lambda date: np.nanmean(date.times))
        yield (
            f"The class rates move along {_listed(moving)}, and these folds mix the periods; if "
            f"you will predict later rows, pass their time, as in time={earliest.name!r}."
        )


def _likeliest_leaks(data: FitData) -> list[Column]:
    """Return the few columns of a sparse matrix whose presence follows the label most closely."""
    ranking = np.nan_to_num(chi2(data.X != 0, data.y)[0]).argsort()[::-1]
    return [read_column(sparse.csr_array(data.X), j) for j in ranking[:3].tolist()]


def _is_decisive(column: Column, y: np.ndarray) -> bool:
    values = column.values.astype(float)
    if len(np.unique(values)) == y.max() + 1:  # An exact copy shows with however few rare rows.
        codes = np.unique(values, return_inverse=True)[1]
        if np.unique([codes, y], axis=1).shape[1] == y.max() + 1:
            return True
    return disagreement(values, y, is_ordered=column.levels is None) < DECISIVE


def _known(column: Column) -> np.ndarray:
    """Return a column's numbers or codes, with NaN where they are missing."""
    values = column.values.astype(float)
    return values if column.levels is None else np.where(values < 0, np.nan, values)


def _is_telling_id(column: Column, y: np.ndarray) -> bool:
    """Tell whether a column has many repeated values, each of which tells the label."""
    is_known = np.isfinite(values := _known(column))
    values, y = values[is_known], y[is_known]
    if (values % 1).any():
        return False
    _, first, counts = np.unique(values, return_index=True, return_counts=True)
    if len(counts) < MIN_IDS or counts.max() > MAX_SHARE_OF_ID * counts.sum():
        return False
    # Neighbouring values of a real quantity have like labels, and those of an ID do not.
    chance = 1 - ((np.bincount(y[first]) / len(first)) ** 2).sum()
    is_quantity = column.levels is None and np.mean(np.diff(y[first]) != 0) <= 0.7 * chance
    return not is_quantity and disagreement(values, y, is_ordered=False) < TELLING


def _is_shared(values: np.ndarray, splits: list[Split], fraction: float) -> bool:
    """Tell whether more than a fraction of the test rows have a value that was trained on."""
    seen = [np.isin(values[test], values[train]) for train, test in splits]
    return bool(np.concatenate(seen).mean() > fraction)


def _listed(columns: list[Any]) -> str:
    names = [repr(column.name) for column in columns[:3]]
    *first, last = names + [f"{len(columns) - 3} more"] * (len(columns) > 3)
    return f"the columns {', '.join(first)} and {last}" if first else f"the column {last}"


def _argument(name: str, column: Any) -> str:
    return f"{name}={column!r}" if isinstance(column, str) else f"that column as {name}"
