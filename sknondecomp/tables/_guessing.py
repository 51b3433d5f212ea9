"""Choosing a column's kind, from the user's word or from all of its values."""

import re
from typing import Any

import numpy as np

from sknondecomp._utils.warnings import muted, warn
from sknondecomp.exceptions import DataWarning, ShiftWarning
from sknondecomp.tables._categories import Category, NumberAndCode
from sknondecomp.tables._columns import Column, is_gap
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._dates import NEARLY_ALL, date_orders, parse_dates
from sknondecomp.tables._kinds import Date, Dropped, Empty, Kind, Number, zone_of
from sknondecomp.tables._numbers import DURATION, STYLES, Survey
from sknondecomp.tables._scalers import ONE_HOT_LEVELS
from sknondecomp.tables._texts import Text

OPTIONS = "number", "category", "date", "text", "drop", *STYLES, DURATION
SURVEYED_TEXTS = 300  # are enough to rule a style out, before all are read in it
MAX_STRAY_WORDS = 5  # More words than these, as "refused" or "not asked", make it no measurement.
MAX_WORDS = 4  # of a measurement with its unit
MIN_CODES = 12  # The periodic embedding tells fewer values apart by itself.
ID_SPAN = 10  # Row numbers span at most so many times the rows, after a split or a filter.
SORTED_RUNS = 0.05  # of the runs of equal labels that a random order would give
_MEASUREMENT = re.compile(r"\W{0,3}\d[^.]*(\.[^.]*){0,2}")  # and no address or version

Fitted = tuple[Kind, np.ndarray]  # a kind, and the training rows as it reads them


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
        with muted(ShiftWarning):  # of strays, which have been named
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


def _date(column: Column, asked: str | None) -> Date | None:
    if column.kind == "date" and asked in (None, "date"):
        return Date(zone=column.zone)
    if asked is not None and "%" in asked:
        if column.kind == "date":
            return Date(asked, zone=column.zone)
        orders, column = [asked], column.as_text()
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
        return Date(orders[0], True, zone_of(column), _strays(column, is_read, "dates"))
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


def _strays(column: Column, is_read: np.ndarray, what: str) -> list[str]:
    """Name the texts that have no value and do not mark a gap; return those that repeat."""
    unread = [i for i in np.flatnonzero(~is_read) if not is_gap(column.texts[i])]
    strays = sorted(column.texts[i] for i in unread)
    if strays:
        warn(
            f"Column {column.name!r} is read as {what}, but {column.level_counts[unread].sum():,} "
            f"of its rows hold other text, such as {strays[:3]}, which counts as missing. Correct "
            "or empty those cells, or set its kind in column_kinds.",
            DataWarning,
        )
    return sorted(column.shared_texts.intersection(strays)) if strays else []


def _number(
    column: Column,
    asked: str | None,
    cross_fit: CrossFitTargets | None,
    codes: bool,
    has_company: bool,
) -> Kind | None:
    """Recognise numbers, and among whole ones the times, the row numbers and the codes."""
    number, looks_coded = Number(asked if asked in (*STYLES, DURATION) else Number.style), False
    if column.kind == "date":
        raise ValueError(f"Column {column.name!r} holds dates, and cannot be read as {asked!r}.")
    if column.levels is not None:
        if not (asked or column.kind == "text") or not (found := _written(column, asked)):
            return None
        number, looks_coded = found
    with muted(ShiftWarning):
        values = number.read(column)[:, 0]
    known = values[np.isfinite(values)]
    if asked or (known % 1).any():
        return number
    distinct, counts = np.unique(known, return_counts=True)
    if column.integers is not None and len(np.unique(column.integers)) > len(distinct):
        # These are too long for floats.
        return None if counts.max() > 1 and len(distinct) < len(known) / 2 else number
    repeats = counts[counts >= 5].sum() > len(known) / 4
    if looks_coded and len(distinct) <= ONE_HOT_LEVELS:
        return None
    if cross_fit is None:
        return None if looks_coded and (repeats or counts.max() == 1) else number
    if has_company and _gives_labels_away(values, distinct, cross_fit):
        warn(
            f"Column {column.name!r} only numbers the rows, and the rows are sorted by class, so "
            f"it would give the labels away. It is left out; to use it, set "
            f'column_kinds={{{column.name!r}: "number"}}.',
            DataWarning,
        )
        return Dropped("it numbers the rows, which are sorted by class")
    if not looks_coded and (len(distinct) < MIN_CODES or not (repeats and codes)):
        by_order = by_level = False
    else:
        by_order, by_level = cross_fit.level_effects(values)
    if looks_coded:
        # "USD 120" is an amount unless its values act as codes; "c120" only if it would be lost.
        is_spaced, is_key = " " in max(column.texts), counts.max() == 1
        if repeats:
            return number if is_spaced and by_order and not by_level else None
        return number if by_order or (is_spaced and not is_key) else None
    return NumberAndCode.fit(number, Column(column.name, "number", values)) if by_level else number


def _gives_labels_away(
    values: np.ndarray, distinct: np.ndarray, cross_fit: CrossFitTargets
) -> bool:
    y = cross_fit.y
    is_id = MIN_CODES <= len(distinct) == len(values) and np.ptp(values) < ID_SPAN * len(values)
    if not is_id or y.ndim > 1 or y.dtype.kind == "f":
        return False
    changes = np.count_nonzero(np.diff(y[values.argsort()]))
    by_chance = len(y) * (1 - ((np.bincount(y) / len(y)) ** 2).sum())
    return bool(changes <= max(SORTED_RUNS * by_chance, y.max()) < by_chance / 4)


def _written(column: Column, asked: str | None) -> tuple[Number, bool] | None:
    """Find the style of numbers in text, and tell whether they look like codes, as "c12" does."""
    rows = sorted((text, i) for i, text in enumerate(column.texts) if not is_gap(text))
    texts, counts = [text for text, _ in rows], column.level_counts[[i for _, i in rows]]
    if not asked and not any(map(str.isdigit, "".join(texts))):
        return None
    step, styles = 1 + len(texts) // SURVEYED_TEXTS, [*STYLES, DURATION]
    styles = [asked] if asked in styles else styles
    trials = [Survey.of(texts[::step], counts[::step], str(style)) for style in styles]
    # Only reading all texts tells a point from a comma, since either may group thousands.
    likely = (
        [trial.style for trial in trials if trial.is_read.mean() > 0.25 or asked] if texts else []
    )
    surveys = [Survey.of(texts, counts, style) for style in likely]
    best = max(surveys, key=lambda survey: counts @ survey.is_read, default=None)
    if best is None or not (best.is_read.any() if asked else _is_measured(texts, counts, best)):
        if asked:
            raise ValueError(
                f"Column {column.name!r} cannot be read as {asked!r}; it holds {texts[:3]}."
            )
        _warn_if_unreadable(column, texts[::step], trials[0])
        return None
    read = [
        (t, r) for t, r, is_read in zip(texts, best.readings, best.is_read, strict=True) if is_read
    ]
    is_named = len(best.unit) > 0 and all(
        r.prefix[:1].isalpha() and not r.suffix and t[-1].isdigit() and "," not in t
        for t, r in read
    )
    looks_coded = is_named or any(re.fullmatch(r"0\d+", text) for text, _ in read)
    if (
        looks_coded
        and not asked
        and not best.is_read.all()
        and not any(r.value % 1 for _, r in read)
    ):
        return None
    tied = [s.style for s in surveys if (s.is_read == best.is_read).all()]
    if {*STYLES} <= {*tied} and (example := next((t for t, _ in read if "," in t), None)):
        warn(
            f"Column {column.name!r} holds numbers such as {example!r}, in which the comma is "
            f'taken to group thousands. Set column_kinds={{{column.name!r}: "decimal point"}} to '
            'confirm that, or "decimal comma".',
            DataWarning,
        )
    is_read = np.isin(
        np.arange(len(column.texts)),
        [i for (_, i), ok in zip(rows, best.is_read, strict=True) if ok],
    )
    return Number(best.style, True, best.unit, _strays(column, is_read, "numbers")), looks_coded


def _is_measured(texts: list[str], counts: np.ndarray, survey: Survey) -> bool:
    """Tell whether nearly all rows are numbers, or many numbers stand beside a few words."""
    if counts @ survey.is_read >= NEARLY_ALL * counts.sum():
        return True
    n_strays = np.count_nonzero(~survey.is_read)
    return bool(n_strays <= MAX_STRAY_WORDS and survey.is_read.sum() > ONE_HOT_LEVELS)


def _warn_if_unreadable(column: Column, texts: list[str], survey: Survey) -> None:
    """Name a column that looks like measurements, of which categories would lose most."""
    if len(column.texts) <= ONE_HOT_LEVELS or date_orders(column, 0.5):
        return
    if np.median([len(text.split()) for text in texts] or [0]) > MAX_WORDS:  # as in a sentence
        return
    is_number = np.isfinite([reading.value for reading in survey.readings])
    units = {reading.unit for reading in survey.readings}
    has_few_units = is_number.mean() > 0.5 and len(units) <= MAX_STRAY_WORDS
    counts = column.level_counts
    is_lost = counts[counts < 5].sum() > counts.sum() / 2
    is_key = counts.max() == 1 and not any("." in text or " " in text for text in texts)
    like = [
        text for text in texts if _MEASUREMENT.fullmatch(text) and len(text.split()) <= MAX_WORDS
    ]
    is_short = len(like) > 0.8 * len(texts) and is_lost and not is_key
    if is_short or (has_few_units and any(r.suffix or r.value % 1 > 0 for r in survey.readings)):
        warn(
            f"Column {column.name!r} looks like measurements, such as {[texts[0], texts[-1]]}, but "
            "they cannot be read as numbers in one unit, so their size is lost. Convert them to "
            f'numbers or, if they are codes, set column_kinds={{{column.name!r}: "category"}}.',
            DataWarning,
        )
