"""Numbers written as text: a sign, a unit on either side, and digits in either convention."""

import re
import unicodedata
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from sknondecomp.tables._columns import MIN_ROWS_TO_STORE_TEXT

BOOLEANS = {"false": "0", "true": "1"}
# Each style has a decimal mark, and marks that group its thousands.
STYLES = {"decimal point": (".", ",' \u2019"), "decimal comma": (",", ".' \u2019")}
# The first of these styles reads "13:05" as hours and minutes, and the second as a stopwatch does.
DURATIONS = DURATION, STOPWATCH = "duration", "minutes and seconds"
# Typeset numbers use these characters as a minus.
MINUS_SIGNS = "\u2212\u2010\u2011\u2012\u2013\u2014"
MAGNITUDES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9}

_PARTS = re.compile(r"(\D*?)((?<![^\W\d_])[.,]\d+|\d(?:[\d.,' \u2019]*\d)?)([eE][-+]?\d+)?\.?(\D*)")
# A unit is a word or two, as in "kg" or "sq ft", with at most one sign, as in "US$" or "km/h".
_UNIT = re.compile(r"([^\W\d_]{0,12}\.?)([%\u2030\u00b0\u00a4/ ]?[^\W\d_]{0,12}\.?)")
_SIGN = re.compile(r"^-|(?<![^\W\d_])-$")  # A hyphen after a letter, as in "A-12", is no sign.
# This matches "900.-", "900,- kr" and "Rs. 900/-".
_NO_CENTS = re.compile(r"(?<=\d)[.,:/]--?(?!\d)")
_CLOCK = r"([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?"
_SPAN = r"(-?\d+(?:\.\d+)?) ?(w|d|h|m|s)(?:eeks?|ays?|ours?|rs?|inutes?|ins?|econds?|ecs?)?,? ?t?"
_DURATION = re.compile(rf"(?:pt?)?((?:{_SPAN})*)(?:{_CLOCK})?")
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


class Reading(NamedTuple):
    """A text's value, NaN if it has none, and what stands before and after it."""

    value: float
    prefix: str = ""
    suffix: str = ""
    magnitude: str = ""

    @property
    def unit(self) -> str:
        """The prefix and the suffix, in one spelling."""
        return (self.prefix + self.suffix).casefold()


@cache
def _digits(style: str) -> re.Pattern[str]:
    point, groups = STYLES[style]
    grouped = rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{2,3}})*[{groups}]\d{{3}}"
    return re.compile(rf"(?:{grouped}|\d*)(?:[{point}]\d+)?")


def read_number(text: str, style: str, knows_dashes: bool = True) -> Reading:
    """Read a number that is written in a style; see `Number` for `knows_dashes`."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(
            dict.fromkeys(map(ord, MINUS_SIGNS if knows_dashes else MINUS_SIGNS[0]), "-")
        )
    text = _NO_CENTS.sub("", text.strip()) if knows_dashes else text.strip()
    if style in DURATIONS:
        return Reading(_seconds(text.lower(), style))
    if text.lower() in (*BOOLEANS, "inf", "-inf"):
        return Reading(float(BOOLEANS.get(text.lower(), text)))
    if not (parts := _PARTS.fullmatch(text)) or not _digits(style).fullmatch(parts[2]):
        return Reading(np.nan)
    (point, groups), prefix, suffix = STYLES[style], parts[1].strip(), parts[4].strip()
    value = float(re.sub(f"[{groups}]", "", parts[2]).replace(point, ".") + (parts[3] or ""))
    in_brackets = "(" in prefix and ")" in suffix  # A ledger puts negative amounts in brackets.
    if in_brackets or _SIGN.search(prefix) or suffix.endswith("-"):
        value, prefix = -value, _SIGN.sub("", prefix)
    prefix, suffix = prefix.strip("(+ "), suffix.strip(")- ")
    magnitude, _, rest = suffix.partition(" ")
    if magnitude in MAGNITUDES:
        return Reading(value * MAGNITUDES[magnitude], prefix, rest, magnitude)
    return Reading(value, prefix, suffix)


def _seconds(text: str, style: str) -> float:
    """Read "13:05", "1:05 pm", "2 days 03:00:00", "1h 30m" or "PT90M"."""
    if not any(map(str.isdigit, text)) or not (found := _DURATION.fullmatch(text)):
        return 0.0 if text == "0" else np.nan
    total = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_SPAN, found[1]))
    sign, hour, minute, second, half = found.groups()[3:]
    if hour is None:
        return total
    if style == STOPWATCH and second is None and not half:
        hour, minute, second = "0", hour, minute
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return total + (-1 if sign == "-" else 1) * (
        3600 * hours + 60 * int(minute) + float(second or 0)
    )


def is_currency(text: str) -> bool:
    """Tell whether a text has nothing but currency signs."""
    return all(unicodedata.category(mark) == "Sc" for mark in text)


def singular(unit: str) -> str:
    """Spell a unit as it stands beside a 1, so that "years" is "year" and "ms" is not "m"."""
    return re.sub(r"(?<=[a-z]{2})s\b", "", unit)


def is_unit(text: str) -> bool:
    """Tell whether the text beside some digits can be their unit."""
    plain = "".join("\u00a4" if unicodedata.category(mark) == "Sc" else mark for mark in text)
    return bool(_UNIT.fullmatch(re.sub("^\u00a4(?=.)", "", plain)))


class Survey(NamedTuple):
    """How well a style and its commonest unit explain a column's texts."""

    style: str
    unit: str
    readings: list[Reading]
    is_read: np.ndarray

    @classmethod
    def of(cls, texts: list[str], counts: np.ndarray, style: str) -> "Survey":
        """Read distinct texts, which have so many rows each."""
        readings = [read_number(text, style) for text in texts]
        units: Counter[str] = Counter()
        for reading, count in zip(readings, counts.tolist(), strict=True):
            units[reading.unit] += count * bool(reading.unit and not np.isnan(reading.value))
        unit = max(sorted(filter(is_unit, units)), key=units.__getitem__, default="")
        # A few marks, as in "<5" or "10+", are strays and no unit.
        unit = unit if units[unit] >= max(counts.sum() / 4, MIN_ROWS_TO_STORE_TEXT) else ""
        # Beside "2 KB" or "2W", the letter in "500 B" or "1M" is another unit, and no magnitude.
        is_read = [
            not np.isnan(r.value)
            and (singular(r.unit) == singular(unit) or not (r.unit or r.magnitude))
            for r in readings
        ]
        return cls(style, unit, readings, np.array(is_read, bool))
