"""Columns whose values repeat, as level codes."""

import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from sknondecomp.tables._changes import usual_fraction, warn_if_mostly
from sknondecomp.tables._columns import MIN_ROWS_TO_STORE_TEXT, MISSING, Column
from sknondecomp.tables._dates import parse_date
from sknondecomp.tables._kinds import Kind, Number
from sknondecomp.tables._numbers import BOOLEANS, read_number

MAX_LEVELS = 4096
_PLAIN = re.compile(r"-?\d+(\.\d+)?", re.ASCII)


@dataclass(frozen=True, eq=False)
class Category(Kind):
    """Codes count from the commonest level."""

    codes: dict[str, int]
    of_numbers: bool
    # This fraction of new rows is expected to be missing, or of a level with no code.
    unread: float
    # An exported graph needs the spellings in `fit` that differ from their levels' names.
    spellings: list[str]

    name: ClassVar = "category"

    @classmethod
    def fit(cls, column: Column, class_samples: Iterable[np.ndarray] = ()) -> Self:
        """Give codes to the levels that have a few rows, which leaves none to a column of IDs."""
        names = {str(level): level_name(level) for level in column.levels or ()}
        counts = column.counts(lambda level: names[str(level)])
        least, kept = _least_rows(counts), _common(counts)
        codes, levels = {name: i for i, name in enumerate(kept)}, column.levels or ()
        shared = (
            level
            for level, n in zip(levels, column.level_counts, strict=True)
            if n >= MIN_ROWS_TO_STORE_TEXT
        )
        others = (str(level) for level in shared if kept and str(level) not in codes)
        read = {name for name in kept if name and counts[name] > least}
        is_unread = column.per_row([names[str(level)] not in read for level in levels], True)
        unread = usual_fraction(
            is_unread.mean(), (is_unread[rows].mean() for rows in class_samples)
        )
        return cls(
            codes,
            not any(isinstance(level, str) for level in levels),
            float(unread),
            [text for text in others if names[text] in codes],
        )

    @property
    def n_levels(self) -> int:
        """Count the codes."""
        return len(self.codes)

    @property
    def note(self) -> str:
        """Count the levels."""
        if not (n_levels := len(self.codes.keys() - {""})):
            return "none of its values repeats enough to learn from, as with names or IDs"
        return f"{n_levels:,} levels; rarer and unseen ones count as one other level"

    def code(self, name: str) -> int:
        """Return the code of a level's name or, failing that, of the same name in another case."""
        return self.codes[name] if name in self.codes else self._caseless.get(name.casefold(), -1)

    @cached_property
    def _caseless(self) -> dict[str, int]:
        return {name.casefold(): code for name, code in reversed(self.codes.items())}

    def read(self, column: Column) -> np.ndarray:
        """Return the codes."""
        if not self.codes:
            return np.full((len(column.values), 1), -1.0)
        levels = (column := column.as_levels()).levels or []
        names = [*map(level_name, levels)]
        per_level = [*map(self.code, names)]
        # A number has no spelling: 1234 is the code "01234", and float32's 0.1 the level 0.1.
        strays = [
            i
            for i, level in enumerate(levels)
            if per_level[i] < 0 and (self.of_numbers or isinstance(level, Real))
        ]
        if strays:
            by_value = _codes_by_value(self.codes)
            for i in strays:
                per_level[i] = by_value.get(_value_of(names[i]), -1)
        is_unread = np.less(per_level, 0) | np.equal(np.array(names, object), "")
        problem = "missing values or levels that fit did not see"
        warn_if_mostly(column, is_unread, problem, "other", self.unread, missing=True)
        return column.per_row(per_level, self.codes.get("", -1))[:, None]


@dataclass(frozen=True, eq=False)
class NumberAndCode(Kind):
    """Numbers that behave as codes: they are read as a number, and as a category too."""

    number: Number
    values: np.ndarray  # These values have a code, and are in the order of the codes.
    spellings: dict[str, int]  # One value may have several codes, as "1.1" and "1.10" do.

    name: ClassVar = "number and category"

    @classmethod
    def fit(cls, number: Number, column: Column, values: np.ndarray) -> Self:
        """Give codes to the values, or to the spellings of plain decimals, that have a few rows."""
        if column.levels is not None and not number.unit and number.style == Number.style:
            counts = column.counts(lambda level: str(level).strip())
            texts = [text for text in _common(counts) if _PLAIN.fullmatch(text)]
            if len({*map(float, texts)}) < len(texts):
                return cls(
                    number, code_keys(np.array(texts, float)), {t: i for i, t in enumerate(texts)}
                )
        names = _common(
            Column(column.name, "number", code_keys(values)).as_levels().counts(level_name)
        )
        return cls(number, np.array([name for name in names if name], float), {})

    @property
    def outputs(self) -> list[str]:
        """Name the number and the level."""
        return ["", "_level"]

    @property
    def n_levels(self) -> int:
        """Count the codes."""
        return len(self.values)

    @property
    def note(self) -> str:
        """Give the reason."""
        return "its values have class rates of their own, unlike their neighbours, as codes do"

    def read(self, column: Column) -> np.ndarray:
        """Return the numbers and their codes."""
        numbers, order = self.number.read(column)[:, 0], self.values.argsort(stable=True)
        codes = order[np.searchsorted(self.values[order][:-1], keys := code_keys(numbers))]
        codes = np.where(self.values[codes] == keys, codes, -1)
        if self.spellings and column.levels is not None:
            spelt = column.per_row([self.spellings.get(text, -1) for text in column.texts], -1)
            codes = np.where(spelt < 0, codes, spelt)
        return np.c_[numbers, codes]


def code_keys(numbers: np.ndarray) -> np.ndarray:
    """Round fractions to float32, so that a level is the same under either type of float."""
    with np.errstate(over="ignore"):
        return np.where(numbers == np.floor(numbers), numbers, numbers.astype(np.float32))


def _least_rows(counts: Counter[str]) -> int:
    return 3 if len(counts) <= 32 else 5


def _common(counts: Counter[str]) -> list[str]:
    """Return the names that have a few rows, the commonest first."""
    common = (name for name in counts if counts[name] >= _least_rows(counts))
    return sorted(common, key=lambda name: (-counts[name], name))[:MAX_LEVELS]


def level_name(value: Any) -> str:
    """Name a level alike under any dtype: 1, 1.0, "1" and True agree. A gap is ""."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    text = unicodedata.normalize("NFC", str(value)).strip()
    if not math.isnan(moment := parse_date(text)):
        text = str(moment)
    if text.endswith(".0") and text[:-2].lstrip("-").isdigit():
        return text[:-2]
    return "" if text in MISSING else BOOLEANS.get(text.lower(), text)


def _value_of(name: str) -> float | None:
    """Return the number that a level's name spells, to float32's precision unless it is whole."""
    value, *unit = read_number(name, Number.style)
    if any(unit) or not abs(value) < 2**53:
        return None
    return value if value.is_integer() else float(np.float32(value))


def _codes_by_value(codes: dict[str, int]) -> dict[float | None, int]:
    values = [*map(_value_of, codes)]
    counts, pairs = Counter(values), zip(values, codes.values(), strict=True)
    return {value: code for value, code in pairs if value is not None and counts[value] == 1}
