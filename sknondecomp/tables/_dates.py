"""Dates written as text, in any spelling that only one order of their parts fits."""

import datetime
import re
from contextlib import suppress
from functools import lru_cache

import numpy as np

from sknondecomp.tables._columns import Column, is_gap, seconds

NEARLY_ALL = 0.9
TRIED_LEVELS = 50  # A format is tried on so many levels before it is tried on all.

# The letters stand for year, month, day and quarter. Every order accepts ISO dates too.
ORDERS = "iso", "ymd", "dmy", "mdy", "ym", "my", "yq", "qy"
# Numbers that are declared as dates count in one of these units, which are given in seconds.
SINCE_1970 = {
    "days": 86_400,
    "seconds": 1,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
}
MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(MONTHS.split(), 1) for length in (3, 4, 9)
}
_TIME = re.compile(
    r"[ ,t]+(?:at )?(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|gmt)?"
    r"(?:([-+])(\d\d):?(\d\d))?$"
)
_NOISE = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? |(?<=\d)(st|nd|rd|th)\b( of)?")
_PLAIN = re.compile(r"[12]\d{3}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?", re.ASCII)
_SPAN = re.compile(r"\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d")  # pandas writes a week in this way.
# These dates need no respelling.
_DIGITS_ONLY = re.compile(r"([\d/.-]{1,10})( \d\d?:\d\d(?::\d\d)?|)")
_RESPELT = [
    (re.compile(r"^(\d\d?)([a-z]{3})(\d{4}|\d\d)\b"), r"\1 \2 \3"),  # SAS writes 01jan2020.
    (re.compile(r"^(\d{4})m(\d\d?)$"), r"\1-\2"),  # Stata writes 2020m1.
    # SAS and web servers put a colon before the time.
    (re.compile(r"(?<=[ /]\d{4}):(?=\d\d:)"), " "),
    # C writes the year last.
    (re.compile(r"^([a-z]{3}) +(\d+) (\d\d:[\d:]+)(?: utc| gmt)? (\d{4})$"), r"\1 \2 \4 \3"),
]
_PART = re.compile(r"q?\d+|[a-z]+")
_SHAPE = re.compile(
    r"(?!\d+\.\d+$)[a-z\d]{1,9}([-/., ]{1,2}[a-z\d]{1,9}){1,2}\.?|\d{4}q\d", re.ASCII
)


def parse_date(text: str, order: str | None = "iso") -> float:
    """Read a date or a time as seconds since 1970; NaN if it is not one."""
    if order in SINCE_1970:
        with suppress(ValueError):
            return float(text) * SINCE_1970[order]
        order = "iso"
    if order and "%" in order:
        with suppress(ValueError):
            return seconds(datetime.datetime.strptime(text, order))
        order = "iso"
    if order not in (None, "iso") and _SPAN.fullmatch(text):
        text = text[:10]
    try:
        if text[4:5] in ("-", "/") and text[:4].isdigit():
            return seconds(datetime.datetime.fromisoformat(text.replace("/", "-", 2)))
    except ValueError:
        pass
    return np.nan if order in (None, "iso") else _parse_in_order(text.lower(), str(order))


def parse_dates(texts: list[str], order: str | None) -> np.ndarray:
    """Apply `parse_date` to many texts, all at once if they are plain ISO dates."""
    if "%" not in str(order) and all(map(_PLAIN.fullmatch, texts)):
        with suppress(ValueError):  # The day may not exist, as February 30 does not.
            return np.array(texts, "datetime64[s]").astype(float)
    return np.array([parse_date(text, order) for text in texts])


def _parse_in_order(text: str, order: str) -> float:
    if plain := _DIGITS_ONLY.fullmatch(text):
        return _parse_day(plain[1], order) + _parse_time(plain[2])
    text = _NOISE.sub("", text[:60])
    for pattern, usual in _RESPELT:
        text = pattern.sub(usual, text)
    end = time.start() if (time := _TIME.search(text)) else len(text)
    return _parse_day(text[:end], order) + _parse_time(text[end:])


@lru_cache(4096)  # Many times share a day.
def _parse_day(text: str, order: str) -> float:
    try:
        return _day_in_order(text, order)
    except (ValueError, KeyError):
        return np.nan


def _day_in_order(text: str, order: str) -> float:
    if not _SHAPE.fullmatch(text):
        return np.nan
    parts = dict(zip(order, _PART.findall(text), strict=True))
    year, month, day = parts["y"], parts.get("m", "1"), parts.get("d", "1")
    # Beside a month's name a short year comes last, and beside no day it could be one.
    may_be_short = "d" in order and (order[-1] == "y" or month.isdigit())
    if len(day) > 2 or len(year) not in (4, 2 * may_be_short):
        return np.nan
    is_unpadded = len(year) == 2 and month.isdigit() and len(month + day) < 4
    if is_unpadded and not ("/" in text and order[-1] == "y"):
        return np.nan  # It is a version number or a code.
    if "q" in order:
        month = str({"q1": 1, "q2": 4, "q3": 7, "q4": 10}[parts["q"]])
    date = datetime.date(
        int(year) + (0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000),
        int(month) if month.isdigit() else _MONTH_NUMBERS[month],
        int(day),
    )
    is_likely = "d" in order or 1800 <= date.year < 2200  # An unlikely year suggests a code.
    return seconds(date) if is_likely else np.nan


@lru_cache(4096)
def _parse_time(text: str) -> float:
    if not (time := _TIME.match(text)):
        return 0.0
    hour, minute, second, half, *zone = time.groups("")
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    ahead = int(zone[0] + "60") * (60 * int(zone[1]) + int(zone[2])) if zone[0] else 0
    return 3600 * hours + 60 * int(minute) + float(second or 0) - ahead


def date_orders(column: Column, min_fraction: float = NEARLY_ALL) -> list[str]:
    """Return an order for each way of reading nearly all of a column's text as dates."""
    counts, texts = column.level_counts, column.texts
    some = [text for text in sorted(texts)[:: 1 + len(texts) // TRIED_LEVELS] if not is_gap(text)]
    if not any(map(str.isdigit, "".join(some))):
        return []
    readings: dict[str, np.ndarray] = {}
    for order in ORDERS:
        if some and np.isfinite([parse_date(text, order) for text in some]).mean() > 0.25:
            readings[order] = parse_dates(texts, order)
            is_read = np.isfinite(readings[order])
            if order == "iso" and all(is_gap(texts[i]) for i in np.flatnonzero(~is_read)):
                return [order]
    if not readings:
        return []
    is_date = np.isfinite([*readings.values()]).any(0)
    if counts @ is_date < min_fraction * (counts @ [not is_gap(text) for text in texts]):
        return []
    whole = {o: r[is_date].tobytes() for o, r in readings.items() if np.isfinite(r[is_date]).all()}
    # Where no order reads them all, several are mixed.
    return [*{values: o for o, values in reversed(whole.items())}.values()] or [*readings]


def numeric_order(column: Column) -> str | None:
    """Return how a column of plain numbers counts time, by their size; None if it holds others."""
    try:
        texts = [text for text in column.texts if not is_gap(text)]
        values = column.values if column.levels is None else np.array(texts, float)
    except ValueError:
        return None
    if not len(values := values[np.isfinite(values)]):
        return None
    for order, shift in {"%Y": 1, "%Y%m": 100, "%Y%m%d": 10**4, "%Y%m%d%H%M%S": 10**10}.items():
        is_within = 1800 * shift <= values.min() <= values.max() < 2200 * shift
        if (
            is_within
            and np.isfinite(
                parse_dates([str(v).removesuffix(".0") for v in np.unique(values)], order)
            ).all()
        ):
            return order
    largest = np.abs(values).max()
    return next((unit for unit, size in SINCE_1970.items() if largest * size < 2**35), None)
