"""What in a table would make a comparison's figures mislead."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sknondecomp._checks.leaks import DECISIVE, disagreement
from sknondecomp._data.splits import Split
from sknondecomp._training.splitting import go_forward
from sknondecomp.model_selection._task import Task
from sknondecomp.tables._columns import Column

# An ID has at least so many values, and none of them has more than this fraction of the rows.
MIN_IDS, MAX_SHARE_OF_ID = 20, 0.1
# The rows of one ID differ in class at most this often, relative to random rows.
TELLING = 0.5


def notes(task: Task, splits: list[Split]) -> Iterator[str]:
    """Yield one sentence for each cause, with its remedy."""
    data = task.data
    if task.copies and task.copies.may_be_resampled:
        yield (
            f"{task.copies} and share their fold; if they come from resampling, drop them, since "
            "the scores hold only for the resampled class rates."
        )
    if len(getattr(data.X, "shape", ())) != 2:
        return
    decisive = [c for c in task.columns.values() if _disagreement(c, data.y) < DECISIVE]
    if decisive:
        yield (
            f"The label is all but decided by {_listed(decisive)}, as it is by a target that was "
            "left in X; drop any column that will not be known when you predict."
        )
    if data.groups is None:
        named = {column.name for column in decisive} | {date.name for date in task.dates}
        others = (c for c in task.columns.values() if c.name not in named)
        if ids := [column for column in others if _is_learnt_id(column, data.y, splits)]:
            yield (
                f"Rows with the same value of {_listed(ids)} mostly share their label and lie in "
                f"several folds, so the models can learn it by heart; if new rows will bring new "
                f"values, pass {_argument('groups', ids[0].name)}."
            )
    moving = [d for d in task.dates if d.trend.moves and not go_forward(splits, d.times)]
    if moving and task.times is None:
        earliest = min(moving, key=lambda date: np.nanmean(date.times))
        yield (
            f"The class rates move along {_listed(moving)}, and these folds mix the periods; if "
            f"you will predict later rows, pass their time, as in time={earliest.name!r}."
        )


def _disagreement(column: Column, y: np.ndarray) -> float:
    return disagreement(column.values.astype(float), y, is_ordered=column.levels is None)


def _is_learnt_id(column: Column, y: np.ndarray, splits: list[Split]) -> bool:
    """Tell whether single values of a column, which the folds share, tell the label."""
    values = column.values.astype(float)
    is_known = np.isfinite(values) if column.levels is None else values >= 0
    if (values[is_known] % 1).any():
        return False
    _, first, counts = np.unique(values[is_known], return_index=True, return_counts=True)
    if len(counts) < MIN_IDS or counts.max() > MAX_SHARE_OF_ID * counts.sum():
        return False
    within = disagreement(values[is_known], y[is_known], is_ordered=False)
    # Neighbouring values of a real quantity have like labels, and those of an ID do not.
    neighbours = y[is_known][first]
    chance = 1 - ((np.bincount(neighbours) / len(first)) ** 2).sum()
    is_quantity = column.levels is None and np.mean(np.diff(neighbours) != 0) <= 0.7 * chance
    shared = (np.isin(values[test], values[train[is_known[train]]]) for train, test in splits)
    return within < TELLING and not is_quantity and bool(np.concatenate([*shared]).mean() > 1 / 3)


def _listed(columns: list[Any]) -> str:
    names = [repr(column.name) for column in columns[:3]]
    *first, last = names + [f"{len(columns) - 3} more"] * (len(columns) > 3)
    return f"the columns {', '.join(first)} and {last}" if first else f"the column {last}"


def _argument(name: str, column: Any) -> str:
    return f"{name}={column!r}" if isinstance(column, str) else f"that column as {name}"
