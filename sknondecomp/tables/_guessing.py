"""Choosing a column's kind, from the user's word or from all of its values."""

from typing import Any

import numpy as np

from sknondecomp._data.folds import period_codes
from sknondecomp._utils.warnings import muted, warn
from sknondecomp.exceptions import DataWarning, ShiftWarning
from sknondecomp.tables._categories import Category, NumberAndCode
from sknondecomp.tables._columns import Column, is_gap
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._dates import date_orders, numeric_order, parse_dates
from sknondecomp.tables._kinds import Date, Dropped, Empty, Kind, Number, are_times, zone_of
from sknondecomp.tables._numbers import DURATIONS, STYLES
from sknondecomp.tables._scalers import ONE_HOT_LEVELS
from sknondecomp.tables._styles import look_like_codes, strays, written_number
from sknondecomp.tables._texts import Text
from sknondecomp.tables._time_range import direction

TIME_INDEX = "time index"  # `columns_` gives this kind to a number that only counts time.
OPTIONS = (
    "number",
    "category",
    "date",
    "text",
    "drop",
    NumberAndCode.name,
    TIME_INDEX,
    *STYLES,
    *DURATIONS,
)
MIN_CODES = 12  # The periodic embedding tells fewer values apart by itself.
FEW_REPEATS = 4  # IDs repeat at least so many times less often than measurements would.
TELLING = 0.15  # Row numbers that explain this part of the labels' variance get a warning.
Fitted = tuple[Kind, np.ndarray]  # This pairs a kind with the training rows as it reads them.


def asked_kinds(column_kinds: dict[Any, str] | None, names: list[Any]) -> list[str | None]:
    """Validate `column_kinds`, and return each column's."""
    if not isinstance(column_kinds, dict | None):
        raise ValueError(
            f"column_kinds must be a dict from columns to kinds; got {column_kinds!r}."
        )
    asked: list[str | None] = [None] * len(names)
    for key, kind in (column_kinds or {}).items():
        if not isinstance(kind, str) or (kind not in OPTIONS and "%" not in kind):
            raise ValueError(
                f"column_kinds[{key!r}] must be one of {[*OPTIONS]}, or a date format such as "
                f'"%d/%m/%Y"; got {kind!r}.'
            )
        if key not in names and key not in range(len(names)):
            raise ValueError(
                f"column_kinds names the column {key!r}, which X lacks. Use a position, or one of "
                f"{names[:20]}."
            )
        asked[names.index(key) if key in names else key] = kind
    return asked


def fit_column(
    column: Column,
    asked: str | None,
    cross_fit: CrossFitTargets | None,
    codes: bool,
    has_company: bool,
) -> Fitted:
    """Fit a column's kind; `codes` tells whether the model can embed levels.

    A column that has no company is all that the model has, and is never left out as a leak.
    """
    kind: Kind | None
    asked = None if asked == TIME_INDEX else asked
    class_samples = cross_fit.class_samples if cross_fit else ()
    if asked == "drop":
        kind = Dropped("column_kinds drops it")
    elif asked == "category":
        kind = Category.fit(column := column.as_levels(), class_samples)
    elif column.levels is None and np.isnan(column.values).all():
        kind = Empty()
    elif asked == "text":
        text = Text.fit(column.as_levels(), cross_fit, is_declared=True)
        assert text is not None
        return text
    elif date := _date(column, asked):
        with muted(ShiftWarning):  # The stray values have been named already.
            times = date.times(column)
        if cross_fit is not None and codes:
            date = date.with_periods(times, cross_fit)
        return date, date.parts(times)
    elif not (kind := _number(column, asked, cross_fit, codes, has_company)):
        if text := Text.fit(column, cross_fit):
            return text
        kind = Category.fit(column := column.as_levels(), class_samples)
    with muted(ShiftWarning):
        return kind, kind.read(column)


def read_times(column: Column, asked: str | None) -> tuple[np.ndarray, str | None] | None:
    """Return a column's times and the form of any text, if it holds dates or numbers like them."""
    if asked in (None, "date", TIME_INDEX) or "%" in str(asked):
        with muted(Warning):  # Reading the table names whatever is odd.
            if date := _date(column, None if asked == TIME_INDEX else asked):
                return date.times(column), date.order
        if column.kind == "number" and are_times(column.values):
            return column.values.astype(float), None
    return None


def _date(column: Column, asked: str | None) -> Date | None:
    if column.kind == "date" and asked in (None, "date"):
        return Date(zone=column.zone)
    if asked is not None and "%" in asked:
        if column.kind == "date":
            return Date(asked, zone=column.zone)
        orders, column = [asked], column.as_text()
    elif asked == "date" and (unit := numeric_order(column)):
        return Date(unit, column.levels is not None)
    elif asked == "date":
        orders = date_orders(column := column.as_text(), min_fraction=0.5)
    elif asked is None and column.kind == "text":
        orders = date_orders(column, min_fraction=0.5)
    else:
        return None
    example = min((text for text in column.texts if not is_gap(text)), default="")
    fix = f'Give its format, as in column_kinds={{{column.name!r}: "%d/%m/%Y"}}.'
    is_read = np.isfinite(parse_dates(column.texts, orders[0])) if len(orders) == 1 else None
    if is_read is not None and is_read.any():
        return Date(orders[0], True, zone_of(column), strays(column, is_read, "dates"))
    if asked is not None:
        raise ValueError(
            f"Column {column.name!r} cannot be read as {asked!r}; it holds {example!r}. {fix}"
        )
    if orders:
        warn(
            f"Column {column.name!r} looks like dates, such as {example!r}, but the order of "
            f"day, month and year is ambiguous, so it is read as categories. {fix}",
            DataWarning,
        )
    return None


def _number(
    column: Column,
    asked: str | None,
    cross_fit: CrossFitTargets | None,
    codes: bool,
    has_company: bool,
) -> Kind | None:
    """Recognise numbers, and among them the row numbers and the codes."""
    number = Number(asked if asked in (*STYLES, *DURATIONS) else Number.style)
    texts: list[str] = []
    if column.kind == "date":
        raise ValueError(f"Column {column.name!r} holds dates, and cannot be read as {asked!r}.")
    if column.levels is not None:
        if not (asked or column.kind == "text") or not (found := written_number(column, asked)):
            return None
        number, texts = found
    with muted(ShiftWarning):
        values = number.read(column)[:, 0]
    if asked:
        is_coded = asked == NumberAndCode.name and codes
        return NumberAndCode.fit(number, column, values) if is_coded else number
    known = values[np.isfinite(values)]
    (distinct, counts), is_whole = np.unique(known, return_counts=True), not (known % 1).any()
    if column.integers is not None and len(np.unique(column.integers)) > len(distinct):
        # These are too long for floats.
        return None if counts.max() > 1 and len(distinct) < len(known) / 2 else number
    repeats = counts[counts >= 5].sum() > len(known) / 4
    if is_whole and has_company and cross_fit and _are_row_numbers(known, distinct):
        splits = cross_fit.splits
        if not (
            splits.is_declared and splits.times is not None and direction(values, splits.times)
        ):
            return _left_out(column.name, values, cross_fit)
    is_spaced = all(" " in text for text in texts)
    if look_like_codes(texts) and (is_whole or (repeats and not is_spaced)):
        # "USD 120" is an amount unless its values act as codes; "c120" only if it would be lost.
        if len(distinct) <= ONE_HOT_LEVELS or (repeats and not is_spaced):
            return None
        if cross_fit is None:
            return None if repeats or counts.max() == 1 else number
        by_order, by_level = cross_fit.level_effects(values)
        if repeats:
            return number if by_order and not by_level else None
        return number if by_order or (is_spaced and counts.max() > 1) else None
    # Ratios of small counts repeat too, but most of their values are rare.
    if not (cross_fit and codes and repeats and (is_whole or len(distinct) < len(known) / 4)):
        return number
    both = NumberAndCode.fit(number, column, values) if len(texts) > len(distinct) else None
    if both and both.spellings:  # Those of one value become neighbouring levels.
        order = np.lexsort((column.per_row(np.argsort(column.texts).argsort(), -1), values))
        values[order] = 0 * values[order] + np.cumsum(
            np.diff(column.values[order], prepend=-1) != 0
        )
    elif len(distinct) < MIN_CODES:
        return number
    if not cross_fit.level_effects(values)[1]:
        return number
    return both or NumberAndCode.fit(number, column, values)


def _are_row_numbers(known: np.ndarray, distinct: np.ndarray) -> bool:
    """Tell whether whole numbers repeat far less often than measurements of their density would."""
    if len(distinct) < MIN_CODES:
        return False
    by_chance = len(known) * np.log(2) / 2 / np.median(np.diff(distinct))
    return by_chance > FEW_REPEATS * (len(known) - len(distinct) + FEW_REPEATS)


def _left_out(name: Any, values: np.ndarray, cross_fit: CrossFitTargets) -> Dropped:
    """Drop row numbers, and say so if the labels follow them, since they may be a real ranking."""
    rows = np.flatnonzero(np.isfinite(values))
    blocks = period_codes(values[rows], max(len(rows) // 50, 2))
    targets = cross_fit.targets[rows] - cross_fit.targets[rows].mean(0)
    explained = sum(
        np.bincount(blocks, each) ** 2 @ (1 / np.bincount(blocks)) for each in targets.T
    )
    if explained > max(TELLING, 20 / len(rows)) * (targets**2).sum():
        warn(
            f"Column {name!r} only numbers the rows, so it is left out, although the labels follow "
            f'it. If it is a feature, such as a rank, set column_kinds={{{name!r}: "number"}}.',
            DataWarning,
        )
    return Dropped("it only numbers the rows")
