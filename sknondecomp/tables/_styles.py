"""Choosing the one way in which all of a column's texts are read as numbers."""

import re
from itertools import compress

import numpy as np

from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning
from sknondecomp.tables._columns import Column, is_gap
from sknondecomp.tables._dates import NEARLY_ALL, date_orders
from sknondecomp.tables._kinds import Number
from sknondecomp.tables._numbers import (
    DURATION,
    DURATIONS,
    STOPWATCH,
    STYLES,
    Survey,
    is_currency,
    is_unit,
)
from sknondecomp.tables._scalers import ONE_HOT_LEVELS

SURVEYED_TEXTS = 300  # A style is tried on so many texts before all are read in it.
MAX_STRAY_WORDS = 5  # More words than these, as "refused" or "not asked", make it no measurement.
MAX_WORDS_IN_MEASUREMENT = 4
# More points would make it an address or a version.
_MEASUREMENT = re.compile(r"\W{0,3}\d[^.]*(\.[^.]*){0,2}")


def written_number(column: Column, asked: str | None) -> tuple[Number, list[str]] | None:
    """Return the kind that reads a column's text as numbers, and the texts that it reads."""
    rows = sorted((text, i) for i, text in enumerate(column.texts) if not is_gap(text))
    texts, positions = [text for text, _ in rows], np.array([i for _, i in rows], int)
    if not asked and not any(map(str.isdigit, "".join(texts))):
        return None
    counts, step = column.level_counts[positions], 1 + len(texts) // SURVEYED_TEXTS
    styles = [asked] if asked in (*STYLES, *DURATIONS) else [*STYLES, DURATION]
    trials = [Survey.of(texts[::step], counts[::step], str(style)) for style in styles]
    # Only reading all texts tells a point from a comma, since either may group thousands.
    likely = [t.style for t in trials if texts and (asked or t.is_read.mean() > 0.25)]
    surveys = {style: Survey.of(texts, counts, style) for style in likely}
    best = max(surveys.values(), key=lambda survey: counts @ survey.is_read, default=None)
    if asked and (best is None or not best.is_read.any()):
        raise ValueError(
            f"Column {column.name!r} cannot be read as {asked!r}; it holds {texts[:3]}."
        )
    if best is None or not (
        asked or (_is_measured(counts, best) and _has_one_reading(texts, best))
    ):
        _warn_if_unreadable(column, texts[::step], trials[0])
        return None
    read, style = [text for text, ok in zip(texts, best.is_read, strict=True) if ok], best.style
    if (
        not asked
        and len(read) < len(texts)
        and look_like_codes(read)
        and not (" " in read[0] and "." in "".join(read))
    ):
        return None  # The other texts are codes too.
    if not asked:
        _warn_of_bare_numbers(column.name, texts, best)
    if len(styles) > 1 and style == DURATION:
        style = _clock_style(column.name, read)
    elif all(s in surveys and (surveys[s].is_read == best.is_read).all() for s in STYLES):
        style = _decimal_style(column.name, read)
    is_read = np.isin(np.arange(len(column.texts)), positions[best.is_read])
    return Number(style, True, best.unit, strays(column, is_read, "numbers")), read


def _warn_of_bare_numbers(name: object, texts: list[str], survey: Survey) -> None:
    """Name a suffix that only some numbers have, as in "2 KB" or "129 CR" beside "900"."""
    read = [*compress(zip(texts, survey.readings, strict=True), survey.is_read)]
    bare = next((text for text, r in read if r.value and not r.unit), None)
    marked = next((text for text, r in read if r.suffix and not is_currency(r.suffix)), None)
    if bare and marked:
        warn(
            f"Column {name!r} holds both {marked!r} and {bare!r}, which are taken to have the same "
            f'unit. Set column_kinds={{{name!r}: "number"}} to confirm that, or convert them.',
            DataWarning,
        )


def _decimal_style(name: object, texts: list[str]) -> str:
    """Choose between a point and a comma, where either could group the thousands of every text."""
    digits = [re.sub(r"[^\d.,]", "", text).strip(".").rstrip(",") for text in texts]
    marked, bare = ([each for each in digits if each.isdigit() == flag] for flag in (False, True))
    if not marked:
        return Number.style
    is_comma = "," in marked[0]
    as_groups, as_decimals = [*STYLES][:: 1 if is_comma else -1]
    longest = max(map(len, bare), default=0)
    if longest > 3 or (longest < 2 and not is_comma):
        return as_decimals
    # Whoever writes 950 without decimals would not write 1.2 as 1.200.
    if not (longest > (0 if is_comma else 2) and any(each.endswith("0") for each in marked)):
        warn(
            f"Column {name!r} holds numbers such as {marked[0]!r}, in which the "
            f"{'comma' if is_comma else 'point'} is taken to group thousands. Set "
            f'column_kinds={{{name!r}: "{as_groups}"}} to confirm that, or "{as_decimals}".',
            DataWarning,
        )
    return as_groups


def _clock_style(name: object, texts: list[str]) -> str:
    """Choose what "59:30" means, which matters to the order only beside a text like "1:00:30"."""
    short = [int(found[1]) for t in texts if (found := re.fullmatch(r"[-+]?(\d+):\d\d", t))]
    hours = [int(found[1]) for t in texts if (found := re.match(r"[-+]?(\d+):\d\d:", t))]
    if not (short and hours):
        return DURATION
    if 24 < max(short) <= 60 and min(hours) > 0:  # A stopwatch shows no hours until there is one.
        return STOPWATCH
    warn(
        f"Column {name!r} mixes times of two parts and of three, and the two parts are taken as "
        f'hours and minutes. Set column_kinds={{{name!r}: "{DURATION}"}} to confirm that, or '
        f'"{STOPWATCH}".',
        DataWarning,
    )
    return DURATION


def _has_one_reading(texts: list[str], survey: Survey) -> bool:
    """Tell whether the column itself says what its letters mean."""
    if survey.style == DURATION:  # Beside days and weeks alone, "m" may be months.
        letters = {*re.findall(r"\d ?(m(?![a-z])|[wdhs]|:)", " ".join(texts).lower())}
        has_capital = any(re.fullmatch(r"\d+ ?M", text) for text in texts)
        return not (
            "m" in letters and letters & {*"wd"} and (has_capital or not letters & {*"hs:"})
        )
    # Beside "K", with no plain number and no currency, "B" may be bytes.
    magnitudes = {reading.magnitude.upper() for reading in survey.readings if reading.value}
    return bool(survey.unit) or "" in magnitudes or not {"B", "K"} <= magnitudes


def strays(column: Column, is_read: np.ndarray, what: str) -> list[str]:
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


def _is_measured(counts: np.ndarray, survey: Survey) -> bool:
    """Tell whether nearly all rows are numbers, or many numbers stand beside a few words."""
    n_read, n_strays = int(survey.is_read.sum()), int((~survey.is_read).sum())
    if counts @ survey.is_read >= NEARLY_ALL * counts.sum():
        # A few texts among as many others, as in "1 car", "2 cars" and "3 to 4", make no scale.
        return n_read > min(n_strays, ONE_HOT_LEVELS)
    return n_strays <= MAX_STRAY_WORDS and n_read > ONE_HOT_LEVELS


def _warn_if_unreadable(column: Column, texts: list[str], survey: Survey) -> None:
    """Name a column that looks like measurements, of which categories would lose most."""
    if len(column.texts) <= ONE_HOT_LEVELS or look_like_codes(texts) or date_orders(column, 0.5):
        return
    # Longer texts are sentences.
    if np.median([len(text.split()) for text in texts] or [0]) > MAX_WORDS_IN_MEASUREMENT:
        return
    is_number = np.isfinite([reading.value for reading in survey.readings])
    units = {reading.unit for reading in survey.readings}
    has_few_units = (
        is_number.mean() > 0.5 and len(units) <= MAX_STRAY_WORDS and all(map(is_unit, units))
    )
    counts = column.level_counts
    is_lost = counts[counts < 5].sum() > counts.sum() / 2
    is_key = counts.max() == 1 and not any("." in text or " " in text for text in texts)
    like = [
        text
        for text in texts
        if _MEASUREMENT.fullmatch(text) and len(text.split()) <= MAX_WORDS_IN_MEASUREMENT
    ]
    is_short = len(like) > 0.8 * len(texts) and is_lost and not is_key
    if is_short or (
        has_few_units and any(r.suffix or r.magnitude or r.value % 1 > 0 for r in survey.readings)
    ):
        warn(
            f"Column {column.name!r} looks like measurements, such as {[texts[0], texts[-1]]}, but "
            "they cannot be read as numbers in one unit, so their size is lost. Convert them to "
            f'numbers or, if they are codes, set column_kinds={{{column.name!r}: "category"}}.',
            DataWarning,
        )


def look_like_codes(texts: list[str]) -> bool:
    """Tell whether numbers all follow a word, as in "c12" or "E11.9", or any has a leading zero."""
    is_named = bool(texts) and all(re.fullmatch(r"[^\W\d_]+\W? ?[\d.]*\d", text) for text in texts)
    return is_named or any(re.fullmatch(r"0\d+", text) for text in texts)
