"""Columns that give the labels away."""

import numpy as np

from sknondecomp._data import FitData
from sknondecomp._data.copies import CHANCE, REPEATED
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.tables._columns import Column
from sknondecomp.tables._numbers import read_number
from sknondecomp.tables._texts import words_per_text

# A column all but decides the label if it leaves this part of the disagreement between random rows.
DECISIVE = 0.05
MAX_ROWS_PER_ID, MIN_ROWS, PROBED_ROWS = 10, 200, 1000
# Texts of so many words seldom agree by accident.
LONG_TEXT = 7


def disagreement(values: np.ndarray, y: np.ndarray, *, is_ordered: bool) -> float:
    """Return how often neighbours along a column differ in class, relative to random rows.

    Where the values have no order, only rows of one value are neighbours.
    """
    rows = np.lexsort((np.random.default_rng(0).random(len(y)), values))
    values, differs = values[rows], np.diff(y[rows]) != 0
    is_pair = (
        np.full(len(differs), True)
        if is_ordered
        else (np.diff(values) == 0) | np.isnan(values[:-1])
    )
    by_chance = 1 - ((np.bincount(y) / len(y)) ** 2).sum()
    if is_pair.sum() < len(y) / 3 or is_pair.sum() * by_chance < 1 / DECISIVE:
        return 1.0
    return float(differs[is_pair].mean() / by_chance)


def warn_of_telling_ids(data: FitData, columns: list[Column]) -> None:
    """Name the columns of nearly unique whole numbers, codes or dates that decide the label."""
    if names := [column.name for column in columns if _is_telling_id(column, data)]:
        warn(
            f"The column(s) {names[:5]} all but decide the label, and each value has only a row or "
            "a few. If that is an ID, the held-out scores are far too good: drop it with "
            "column_kinds, and pass it as groups. If it is a real feature, declare it a number.",
            ReliabilityWarning,
        )


def _is_telling_id(column: Column, data: FitData) -> bool:
    values, is_ordered = column.values, column.levels is None
    if data.kind_of(column.name, -1) or len(values) < MIN_ROWS or words_per_text(column) > 1:
        return False
    with np.errstate(invalid="ignore"):
        if (values[:PROBED_ROWS] % 1 > 0).any() or len(np.unique(values)) * MAX_ROWS_PER_ID < len(
            values
        ):
            return False
    if not is_ordered and not np.isnan(read_number(column.texts[0], "decimal point").value):
        numbers = [read_number(text, "decimal point").value for text in column.texts]
        values, is_ordered = column.per_row(numbers, np.nan), not (np.array(numbers) % 1 > 0).any()
    return disagreement(values.astype(float), data.y, is_ordered=is_ordered) < DECISIVE


def warn_of_repeated_texts(data: FitData, columns: list[Column]) -> None:
    """Warn if long texts come in several rows of one class, which folds then split."""
    for column in (column for column in columns if words_per_text(column) >= LONG_TEXT):
        rows = np.flatnonzero(column.values >= 0)
        counts = np.bincount(column.values[rows])
        pairs = np.unique([column.values[rows], data.y[rows]], axis=1)
        n_mixed = pairs.shape[1] - np.count_nonzero(counts)
        if np.mean(counts > 1) > REPEATED and n_mixed < CHANCE * np.count_nonzero(counts > 1):
            warn(
                f"{np.mean(counts > 1):.0%} of the texts in column {column.name!r} come in "
                "several rows with the same label. That biases the held-out scores, unless new "
                "rows will repeat the same texts. Pass the column as groups.",
                ReliabilityWarning,
            )
