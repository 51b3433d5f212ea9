"""Targets that list each row's tags, or name their label columns."""

from itertools import chain
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sknondecomp._utils.frames import as_frame
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning

COLLECTIONS = list, tuple, set, frozenset, np.ndarray
AS_SETS = "For tags, pass sets: [set(row) for row in y]."


def rows_of(y: Any) -> list[Any] | None:
    """Return the rows of a sequence or a column that holds collections; else None."""
    if not isinstance(y, list | tuple):
        if len(getattr(y, "shape", ())) != 1 and not hasattr(y, "to_pylist"):
            return None
        if as_frame(y) is not None or getattr(getattr(y, "dtype", None), "kind", "O") != "O":
            return None
        y = (
            y.to_pylist()
            if hasattr(y, "to_pylist")
            else y.to_list()
            if hasattr(y, "to_list")
            else y
        )
    return [*y] if any(issubclass(kind, COLLECTIONS) for kind in {*map(type, y)}) else None


def is_tags(y: Any) -> bool:
    """Tell whether y lists tags. Lists that are all of one length may mean something else."""
    if (rows := rows_of(y)) is None:
        return False
    if not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return True
    values, lengths = {*chain.from_iterable(rows)}, {*map(len, rows)}
    are_flags = values <= {0, 1} or any(value != value or value is None for value in values)
    if len(lengths) > 1:
        if are_flags and any(len({*row}) < len(row) for row in rows):
            raise ValueError(
                "y could be lists of tags, or a matrix of 0 and 1 whose rows differ in length. "
                f"Give the matrix a column for every label. {AS_SETS}"
            )
        return True
    if are_flags:
        return not isinstance(y, list | tuple) and not values
    if lengths == {1}:
        warn(
            f"Each row of y lists one value, which is read as its class and not as a tag. For "
            f"classes, pass a flat list. {AS_SETS}",
            DataWarning,
        )
        return False
    # In a table of several targets, each column has values of its own, or numbers.
    by_column = sum(len({*column}) for column in zip(*rows, strict=True))
    are_words = all(isinstance(value, str) for value in values)
    if are_words and by_column > len(values) and all(len({*row}) == len(row) for row in rows):
        return True
    raise ValueError(
        f"Every row of y has {len(rows[0])} values, so it could be lists of tags, or a table of "
        f"several targets. Several targets must be a matrix of 0 and 1. {AS_SETS}"
    )


def read_tags(y: Any) -> list[set[Any]]:
    """Return each row's tags, which are all strings or all integers."""
    if (rows := rows_of(y)) is None:
        raise ValueError("y must hold a list or a set of tags for each row, as it did in fit.")
    for position, row in enumerate(rows):
        if not isinstance(row, COLLECTIONS):
            raise ValueError(
                f"y holds lists of tags, but row {position} is {row!r}. Write one tag as [tag], "
                "and none as []; drop rows whose tags are not known."
            )
    tags = [{*(row.tolist() if isinstance(row, np.ndarray) else row)} for row in rows]
    kinds = {*map(type, chain.from_iterable(tags))}
    if not any(all(issubclass(kind, wanted) for kind in kinds) for wanted in (str, Integral)):
        found = sorted(kind.__name__ for kind in kinds)
        raise ValueError(
            f"Tags must be all strings or all integers, and none missing; got {found}."
        )
    return tags


def distinct_tags(*collections: Any) -> np.ndarray:
    """Return the sorted tags of several collections."""
    tags = sorted({*chain.from_iterable(collections)}, key=lambda tag: (isinstance(tag, str), tag))
    if tags and isinstance(tags[0], str) != isinstance(tags[-1], str):
        raise ValueError(f"The tags mix numbers and strings, such as {tags[0]} and {tags[-1]!r}.")
    return np.array(tags, object if tags and isinstance(tags[0], str) else int)


def as_matrix(rows: list[set[Any]], tags: np.ndarray) -> sparse.csr_array:
    """Return a column for each of these tags; others are left out."""
    position = {tag: i for i, tag in enumerate(tags.tolist())}
    known = [sorted(position[tag] for tag in row if tag in position) for row in rows]
    columns = np.fromiter(chain.from_iterable(known), np.int32)
    ends = np.cumsum([0, *map(len, known)])
    return sparse.csr_array((np.ones(len(columns), np.int8), columns, ends), (len(rows), len(tags)))


def as_lists(matrix: sparse.csr_array, tags: np.ndarray) -> list[list[Any]]:
    """Return the tags of each row's positive entries, the greatest first."""
    rows = zip(
        *(np.split(part, matrix.indptr[1:-1]) for part in (matrix.indices, matrix.data)),
        strict=True,
    )
    ranked = (
        columns[np.argsort(-values, stable=True)[: (values > 0).sum()]] for columns, values in rows
    )
    return [tags[columns].tolist() for columns in ranked]


def unambiguous(predicted: Any) -> Any:
    """Return a model's predictions, with lists of tags as sets."""
    return (
        [*map(set, predicted)] if isinstance(predicted, list) and rows_of(predicted) else predicted
    )


def column_names(Y: Any) -> np.ndarray | None:
    """Return the names of a frame's label columns, if they are strings."""
    names = [] if (frame := as_frame(Y)) is None else frame.columns
    return np.array(names, object) if names and all(isinstance(n, str) for n in names) else None


def in_order(Y: Any, names: Any) -> Any:
    """Put a frame's label columns into the fitted order, if both have names."""
    given, names = column_names(Y), [] if names is None else [*names]
    if given is None or not names or not isinstance(names[0], str):
        return Y
    if odd := sorted({*given} ^ {*names}):
        raise ValueError(f"The label columns differ from those of fit, by {odd[:5]}. Rename them.")
    return nw.from_native(Y)[:, names].to_native()
