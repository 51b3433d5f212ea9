"""Reading any input as columns, to check it."""

from typing import Any

import numpy as np

from sknondecomp._data import FitData
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import as_frame, is_named
from sknondecomp.tables._columns import Column, read_columns


def columns_of(X: Any) -> list[Column] | None:
    """Read dense input of any kind as columns. What cannot be read is left to the model."""
    if isinstance(X, DatasetRows):
        return None
    try:
        if as_frame(X) is not None:
            columns = [*read_columns(X)]
            return columns if all(column.values.ndim == 1 for column in columns) else None
        if is_named(X):
            X = np.hstack([np.asarray(each).reshape(len(each), -1) for each in X.values()])
        X = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
        # The columns are views, since X may be huge.
        if (X := X.reshape(len(X), -1)).dtype.kind in "biuf":
            return [Column(j, "number", values) for j, values in enumerate(X.T)]
        return [*read_columns(X)]
    except (TypeError, ValueError, OverflowError):
        return None


def used_columns(data: FitData) -> dict[int, Column]:
    """Return the columns by their positions, without those that `column_kinds` drops."""
    columns = enumerate(columns_of(data.X) or [])
    return {j: column for j, column in columns if data.kind_of(column.name, j) != "drop"}
