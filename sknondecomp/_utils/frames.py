"""The rows and the column names of whatever holds X."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning

Matrix: TypeAlias = np.ndarray | sparse.csr_array


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    """Return a view of a pandas, polars or pyarrow table; None for anything else."""
    if isinstance(X, np.ndarray | list):  # narwhals is slow to turn these down.
        return None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def is_named(X: Any) -> bool:
    """Tell whether X holds a module's inputs by name: a dict, a SliceDict or a BatchEncoding."""
    return isinstance(X, Mapping) and not sparse.issparse(X)


def refuse_lazy(X: Any) -> None:
    """Refuse a table whose rows have not been computed, and so cannot be counted."""
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a lazy frame. Call X.collect() first.")
    if hasattr(X, "__dask_graph__") and not all(isinstance(size, int) for size in X.shape):
        raise TypeError(
            "X is a lazy Dask collection. Call X.compute() first, or pass each computed partition "
            "to partial_fit."
        )


def as_rows(X: Any) -> Any:
    """Return X as something that has rows; the predictor checks its values."""
    if (dataset := DatasetRows.of(X)) is not None:
        return dataset
    refuse_lazy(X)
    has_rows = hasattr(X, "shape") or isinstance(X, list | tuple) or is_named(X)
    return X if has_rows else np.asarray(X)


def count_rows(X: Any) -> int:
    """Return the number of rows of an array, frame, sparse matrix, list or dict of arrays."""
    refuse_lazy(X)
    if is_named(X):
        return len(next(iter(X.values()), ()))
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Select rows by position, keeping the kind of container."""
    if isinstance(X, DatasetRows):
        return X.subset(rows)
    if is_named(X) and not hasattr(X, "shape"):  # A SliceDict cuts itself.
        return {name: take_rows(values, rows) for name, values in X.items()}
    if nw.dependencies.is_pyarrow_table(X) or nw.dependencies.is_pyarrow_chunked_array(X):
        return X.take(rows)  # scikit-learn does this only from 1.7 on.
    return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, rows)


def stack_rows(first: Any, second: Any) -> Any:
    """Join two arrays or sparse matrices, one below the other."""
    if isinstance(first, DatasetRows) or isinstance(second, DatasetRows):
        return DatasetRows.joined(first, second)
    if sparse.issparse(first) or sparse.issparse(second):
        return sparse.vstack([*map(sparse.csr_array, (first, second))], "csr")
    return np.concatenate([first, second])


def stack_frames(first: nw.DataFrame[Any], second: nw.DataFrame[Any]) -> nw.DataFrame[Any]:
    """Stack two frames whose types may differ, as a single row's often do from a table's."""
    pairs = (
        _in_one_type(first.get_column(name), second.get_column(name)) for name in first.columns
    )
    sides = zip((first, second), zip(*pairs, strict=True), strict=True)
    both = nw.concat([frame.with_columns(columns) for frame, columns in sides])
    # pandas drops the type of a categorical column whose two sides have different levels.
    for name, kind in first.schema.items():
        if kind != both.schema[name] and kind in (nw.Categorical, nw.Enum):
            levels = [
                *getattr(second.schema[name], "categories", ()),
                *getattr(kind, "categories", ()),
            ]
            kind = nw.Enum(dict.fromkeys(levels)) if kind == nw.Enum else kind
            both = both.with_columns(both.get_column(name).cast(kind))
    return both


def _in_one_type(first: nw.Series[Any], second: nw.Series[Any]) -> tuple[Any, Any]:
    if (kind := first.dtype) == (other := second.dtype):
        return first, second
    common: Any = nw.String
    if kind.is_numeric() and other.is_numeric():
        common = nw.Float64
    elif kind == nw.Datetime and other == nw.Datetime and kind.time_zone and other.time_zone:  # type: ignore[attr-defined]
        second, common = second.dt.convert_time_zone(kind.time_zone), kind  # type: ignore[attr-defined]
    elif first.implementation.is_pandas_like():  # pandas has a type for any mixture.
        return first, second
    elif all(each.is_numeric() or each == nw.Boolean for each in (kind, other)):
        common = nw.Float64
    elif kind.is_temporal() and other.is_temporal():
        common = other if kind == nw.Date else kind
    elif second.is_null().all() and kind not in (nw.Categorical, nw.Enum, nw.Unknown):
        return first, nw.new_series(
            second.name, [None] * len(second), kind, backend=first.implementation
        )
    return first.cast(common), second.cast(common)


def take_columns(X: Any, columns: np.ndarray) -> Any:
    """Select columns of pairwise input by position."""
    return (X.tocsr() if sparse.issparse(X) else np.asarray(X))[:, columns]


def cut(arguments: dict[str, Any], rows: np.ndarray, n_rows: int) -> dict[str, Any]:
    """Select rows of those arguments of `fit` that have a value for each training row."""

    def is_aligned(value: Any) -> bool:
        is_sequence = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
        return is_sequence and hasattr(value, "__getitem__") and count_rows(value) == n_rows

    return {k: take_rows(v, rows) if is_aligned(v) else v for k, v in arguments.items()}


@dataclass(frozen=True, eq=False)
class Columns:
    """How many columns a table has, and their names; None where it has no such thing."""

    count: int | None
    names: np.ndarray | None

    @classmethod
    def of(cls, X: Any) -> Self:
        """Describe X. A list is a table only if it holds numbers: lists of words vary in length."""
        if is_named(X):
            return cls(None, np.array(sorted(X, key=str), object))
        if (frame := as_frame(X)) is not None:
            is_text = {isinstance(name, str) for name in frame.columns}
            if len(is_text) > 1:
                raise TypeError(
                    "Only some of the column names are strings, so they cannot be checked. "
                    "Convert them with X.columns = X.columns.astype(str)."
                )
            return cls(frame.shape[1], np.array(frame.columns, object) if any(is_text) else None)
        if isinstance(X, DatasetRows) and not X.has_one_shape:
            return cls(None, None)
        if isinstance(X, list | tuple) and (X := np.asarray(X[:1])).dtype.kind not in "biuf":
            return cls(None, None)
        return cls(X.shape[1] if len(X.shape) > 1 else None, None)

    def check(self, X: Any, owner: str) -> None:
        """Require these columns of X, in the words of scikit-learn, whose checks expect them."""
        given = self.of(X)
        if self.names is not None and given.names is not None:
            _check_names(self.names.tolist(), given.names.tolist())
        elif self.names is not None:
            had = f"{owner} was fitted with feature names"
            warn(f"X does not have valid feature names, but {had}", DataWarning)
        elif given.names is not None:
            warn(f"X has feature names, but {owner} was fitted without feature names", DataWarning)
        if None not in (self.count, given.count) and given.count != self.count:
            raise ValueError(
                f"X has {given.count} features, but {owner} is expecting {self.count} features "
                "as input."
            )


def _check_names(fitted: list[str], given: list[str]) -> None:
    if given == fitted:
        return
    odd = {
        "unseen at fit time": sorted({*given} - {*fitted}),
        "seen at fit time, yet now missing": sorted({*fitted} - {*given}),
    }
    details = "".join(
        f"Feature names {problem}:\n" + "".join(f"- {name}\n" for name in names[:5])
        for problem, names in odd.items()
        if names
    )
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + (details or "Feature names must be in the same order as they were in fit.\n")
    )
