"""Reading the columns of arrays and frames."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import repeat
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import Series
from scipy import sparse

from sknondecomp._data.labels import is_missing
from sknondecomp._utils.frames import as_frame
from sknondecomp.tables._zones import zone_name

MISSING = {"", "nan", "<NA>", "NaT"}  # `astype(str)` turns a missing value into one of these.
PLACEHOLDERS = {"na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "missing", "unknown"}
_BLANK = re.compile(r"[-?.\u2013\u2014]+|0000[-/]00[-/]00[ T0:.]*|00[-/.]00[-/.]0000[ 0:]*")
MIN_ROWS_TO_STORE_TEXT = 2
FEW_ROWS = 16  # So few rows are quicker to read as objects than column by column.


@dataclass
class Column:
    """A column as floats (a "number", or a "date" in seconds), or as coded levels."""

    name: Any
    kind: str  # This is "number", "date", "category" (if declared so) or "text".
    values: np.ndarray  # These are floats with NaN, or positions in `levels` with -1 for missing.
    levels: list[Any] | None = None
    # Whole numbers are also kept as given, since floats keep only 15 digits.
    integers: np.ndarray | None = None
    zone: str | None = None  # This is the time zone of dates that have one.

    @cached_property
    def texts(self) -> list[str]:
        """The levels as text."""
        return [str(level).strip() for level in self.levels or ()]

    @cached_property
    def level_counts(self) -> np.ndarray:
        """The number of rows of each level."""
        return np.bincount(self.values + 1, minlength=len(self.levels or ()) + 1)[1:]

    @property
    def shared_texts(self) -> set[str]:
        """The texts that several rows have."""
        return {
            text
            for text, count in self.counts(lambda v: str(v).strip()).items()
            if count >= MIN_ROWS_TO_STORE_TEXT
        }

    @property
    def is_key(self) -> bool:
        """Whether each row has a whole number or a single word of its own."""
        if self.levels is not None:
            is_distinct = len(self.levels) == len(self.values)
            return is_distinct and not any(" " in text for text in self.texts)
        with np.errstate(invalid="ignore"):
            return self.kind == "number" and all(
                not np.fmod(part.astype(float), 1).any() and len(np.unique(part)) == len(part)
                for part in (self.values[:200], self.values)  # The first rows mostly settle it.
            )

    def per_row(self, per_level: Any, missing: float) -> np.ndarray:
        """Spread one value per level over the rows."""
        return np.append(np.asarray(per_level, np.float64), missing)[self.values]

    def as_levels(self) -> "Column":
        """Return the column as coded levels, even if it holds numbers."""
        if self.levels is not None:
            return self
        numbers, positions = np.unique(
            self.values if self.integers is None else self.integers, return_inverse=True
        )
        return Column(self.name, "category", positions, numbers.tolist())

    def as_text(self) -> "Column":
        """Return the column as coded levels, with whole numbers spelt without a point."""
        if self.levels is not None:
            return self
        column = self.as_levels()
        return replace(column, levels=[str(v).removesuffix(".0") for v in column.levels or ()])

    def counts(self, naming: Callable[[Any], str]) -> Counter[str]:
        """Count the rows under each name of a level, and the missing ones under ""."""
        names = ["", *map(naming, self.levels or ())]
        counts: Counter[str] = Counter()
        totals = np.bincount(self.values + 1, minlength=len(names)).tolist()
        for name, total in zip(names, totals, strict=True):
            counts["" if name in MISSING else name] += total
        return counts


@dataclass
class ReadColumns:
    """A table whose columns have been read."""

    columns: list[Column]

    @classmethod
    def of(cls, names: list[Any], cells: list[list[Any]], is_category: list[bool]) -> "ReadColumns":
        """Read a list of values for each column."""
        kinds = ("category" if flag else "text" for flag in is_category)
        return cls([*map(_from_objects, names, cells, kinds)])

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.columns[0].values), len(self.columns)


def read_columns(X: Any, kinds: list[str] | None = None) -> Iterator[Column]:
    """Yield the columns of a frame or of a 2-D array; `kinds` are those found in `fit`."""
    if isinstance(X, ReadColumns):
        return iter(X.columns)
    if kinds and "dropped" in kinds:  # A dropped column may hold anything.
        return (
            Column(j, "number", np.full(X.shape[0], np.nan))
            if kind == "dropped"
            else read_column(X, j, kind)
            for j, kind in enumerate(kinds)
        )
    if (frame := as_frame(X)) is None:
        return (_from_numpy(position, values) for position, values in enumerate(X.T))
    if kinds and len(frame) <= FEW_ROWS and frame.implementation.is_pandas():
        declared = ("category" if kind == "category" else "text" for kind in kinds)
        return map(_from_objects, frame.columns, X.to_numpy(object).T.tolist(), declared)
    return map(_from_series, frame.iter_columns(), kinds or repeat(None))


def read_column(X: Any, position: int, kind: str | None = None) -> Column:
    """Return one column of a frame or of a 2-D array."""
    if isinstance(X, ReadColumns):
        return X.columns[position]
    if (frame := as_frame(X)) is not None:
        return _from_series(frame.get_column(frame.columns[position]), kind)
    return _from_numpy(
        position,
        (X.tocsr()[:, [position]].toarray()[:, 0] if sparse.issparse(X) else X[:, position]),
    )


def column_names(X: Any) -> list[Any]:
    """Return the names of a table's columns, or their positions."""
    if isinstance(X, ReadColumns):
        return [column.name for column in X.columns]
    return [*range(X.shape[1])] if (frame := as_frame(X)) is None else frame.columns


def is_gap(text: str) -> bool:
    """Tell whether a text stands for a missing value."""
    return text in MISSING or text.lower() in PLACEHOLDERS or bool(_BLANK.fullmatch(text))


def seconds(moment: datetime.date | np.datetime64) -> float:
    """Return the time since 1970, reading a time with no zone as UTC."""
    if isinstance(moment, np.datetime64):
        return float((moment - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment, datetime.time())
    return (moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).timestamp()


def _from_numpy(name: Any, values: np.ndarray) -> Column:
    kind = values.dtype.kind
    if kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}.")
    if kind in "biuf":
        return Column(
            name,
            "number",
            values.astype(np.float64, copy=False),
            None,
            values if kind in "iu" else None,
        )
    if kind in "Mm":
        span = values - np.datetime64(0, "s") if kind == "M" else values
        return Column(name, "date" if kind == "M" else "number", span / np.timedelta64(1, "s"))
    return _from_objects(name, values.tolist(), "text")


def _from_series(series: Series[Any], kind: str | None = None) -> Column:
    dtype = series.dtype
    is_lossy = dtype in (nw.Object, nw.Unknown) or (dtype.is_integer() and series.null_count())
    if dtype in (nw.Categorical, nw.Enum) or (kind == "category" and is_lossy):
        return _from_objects(series.name, series.to_list(), "category")
    if dtype == nw.String and hasattr(native := series.to_native(), "factorize"):
        with suppress(TypeError):  # pandas does this far sooner, unless a cell is a list.
            positions, distinct = native.factorize(use_na_sentinel=False)
            column = _from_objects(series.name, distinct.tolist(), "text")
            return replace(column, values=column.values[positions])
    column = _from_numpy(series.name, series.to_numpy())
    if getattr(dtype, "time_zone", None) and len(known := series.drop_nulls()):
        column.zone = zone_name(known.head(1).to_list()[0])
    return column


def _from_objects(name: Any, cells: list[Any], kind: str) -> Column:
    try:
        distinct = np.fromiter(dict.fromkeys(cells), object)
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} holds lists or dicts. Each argument must be a string, a "
            "number or a date: expand the column into several, or drop it."
        ) from error
    missing = is_missing(distinct)
    levels = distinct[~missing].tolist()
    code = dict.fromkeys(distinct[missing].tolist(), -1) | {v: i for i, v in enumerate(levels)}
    column = Column(name, kind, np.fromiter(map(code.get, cells), np.intp), levels)
    if kind == "text":
        # A pandas period counts by its start.
        levels = [getattr(level, "start_time", level) for level in levels]
        for types, new_kind, convert in _OBJECT_KINDS:
            if all(isinstance(level, types) for level in levels):
                values = column.per_row([*map(convert, levels)], np.nan)
                return Column(name, new_kind, values, zone=zone_name(levels[0]) if levels else None)
    return column


_OBJECT_KINDS: list[tuple[Any, str, Any]] = [
    (Real | Decimal | np.bool_, "number", float),
    (datetime.date | np.datetime64, "date", seconds),
    (datetime.timedelta, "number", datetime.timedelta.total_seconds),
    (datetime.time, "number", lambda t: 3600 * t.hour + 60 * t.minute + t.second),
]
