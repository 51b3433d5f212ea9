"""One class for each kind of column. A kind is fixed in `fit`, and reads the column ever after."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning, ShiftWarning
from sknondecomp.tables._columns import MISSING, Column, is_gap
from sknondecomp.tables._cross_fit import CrossFitTargets
from sknondecomp.tables._dates import SINCE_1970, parse_date, parse_dates
from sknondecomp.tables._numbers import is_currency, read_number, singular
from sknondecomp.tables._zones import UTC, offsets, zone_of_text

HOUR, DAY = 3600, 86_400
DAYS_IN_YEAR = 365.2425
# A date's period is the shortest of these that the rows fill, if there are enough but not too many.
PERIODS, ROWS_PER_PERIOD, PERIOD_COUNTS = (HOUR, DAY, 7 * DAY), 10, (32, 4096)


# Whole numbers in one of these ranges may be dates: as in 20240131, or in seconds or milliseconds.
TIME_RANGES = (19_000_101, 21_001_231), (5e8, 4e9), (5e11, 4e12)


def are_times(values: np.ndarray) -> bool:
    """Tell whether numbers may be times. If they are prices, that costs little."""
    if not (values[:100] >= TIME_RANGES[0][0]).any():  # This rules nearly all columns out at once.
        return False
    low, high = np.nanquantile(values, [0.01, 0.99])
    return any(a <= low < high <= b for a, b in TIME_RANGES) and not (values % 1 > 0).any()


class Kind(ABC):
    """Reads a column as one or more columns of floats, with NaN where it is missing."""

    name: ClassVar[str]

    @property
    def outputs(self) -> list[str]:
        """What each output adds to the column's name."""
        return [""]

    @property
    def n_levels(self) -> int | None:
        """How many codes the last output has, besides -1 for any other level."""
        return None

    @property
    def note(self) -> str:
        """What a user should know of how the column is read."""
        return ""

    @abstractmethod
    def read(self, column: Column) -> np.ndarray:
        """Return an array of shape (rows, outputs)."""


@dataclass(frozen=True)
class Empty(Kind):
    """Only a stream uses such a column, if numbers come."""

    name: ClassVar = "empty"

    def read(self, column: Column) -> np.ndarray:
        """Return any numbers."""
        is_number = column.kind == "number"
        return column.values[:, None] if is_number else np.full((len(column.values), 1), np.nan)


@dataclass(frozen=True)
class Dropped(Kind):
    """A column that is left out."""

    reason: str

    name: ClassVar = "dropped"

    @property
    def note(self) -> str:
        """Give the reason."""
        return self.reason

    def read(self, column: Column) -> np.ndarray:
        """Return missing values."""
        return np.full((len(column.values), 1), np.nan)


@dataclass(frozen=True)
class Number(Kind):
    """Numbers, durations and booleans, which may be written as text."""

    style: str = "decimal point"
    was_text: bool = False  # This says whether the column was text in `fit`.
    unit: str | None = ""  # This has the prefix and the suffix. None accepts any.
    strays: list[str] = field(default_factory=list)  # `fit` read these repeated words as missing.
    # If this is set, an en dash is a minus, and the dash in "900.-" is not.
    knows_dashes: bool = True

    name: ClassVar = "number"

    @property
    def note(self) -> str:
        """Name the style, the unit and what was read as missing."""
        notes = [
            self.was_text and f"text, read in the style {self.style!r}",
            self.unit and f"its unit is {self.unit!r}",
            self.strays and f"{self.strays[:5]} are read as missing",
        ]
        return "; ".join(note for note in notes if isinstance(note, str) and note)

    def read(self, column: Column) -> np.ndarray:
        """Return the numbers."""
        if column.levels is None:
            values = _as_fitted(column, self.name)
        else:
            parsed = np.array([*map(self._value, column.texts, column.levels)], float)
            values = _as_parsed(column, parsed, self)
        return values[:, None]

    def _value(self, text: str, level: object) -> float:
        style = self.style if isinstance(level, str) else Number.style
        reading = read_number(text, style, self.knows_dashes)
        is_money = is_currency(reading.unit)
        is_own = self.unit in (None, reading.unit) or (
            singular(self.unit or "") == singular(reading.unit) and text not in self.strays
        )
        is_known = is_own or not reading.unit or (is_money and not self.unit)
        return reading.value if is_known else np.nan


@dataclass(frozen=True, eq=False)
class Date(Kind):
    """A time, its parts and, so that single days can differ, its period as a category."""

    order: str = "iso"  # This is the order of day, month and year in a text, or a strptime format.
    was_text: bool = False
    zone: str | None = None  # Times with no zone are read as UTC.
    strays: list[str] = field(default_factory=list)
    period: int = DAY
    periods: np.ndarray | None = None  # These periods have a code, and are counted from 1970.

    name: ClassVar = "date"

    @property
    def note(self) -> str:
        """Name the order, the zone and what was read as missing."""
        notes = [
            self.was_text and f"text, read as dates in the form {self.order!r}",
            self.zone and f"its time zone is {self.zone}",
            self.strays and f"{self.strays[:5]} are read as missing",
        ]
        return "; ".join(note for note in notes if isinstance(note, str) and note)

    def with_periods(self, times: np.ndarray, cross_fit: CrossFitTargets) -> Self:
        """Give codes to the periods that these times fill, if the labels differ between them."""
        known, (fewest, most) = times[np.isfinite(times)], PERIOD_COUNTS
        for period in PERIODS:
            if (
                fewest
                < len(found := np.unique(known // period))
                <= min(most, len(known) / ROWS_PER_PERIOD)
            ):
                date = replace(self, period=period, periods=found)
                codes = date.parts(times)[:, -1].astype(np.intp) + 1
                # The time itself tells the slow changes.
                if cross_fit.gains_by(codes, -(-codes * fewest // (2 * len(found)))):
                    return date
        return self

    @property
    def outputs(self) -> list[str]:
        """Name the parts."""
        parts = ["", "_time_of_day", "_weekday", "_day_of_year"]
        return parts if self.periods is None else [*parts, "_period"]

    @property
    def n_levels(self) -> int | None:
        """Count the periods."""
        return None if self.periods is None else len(self.periods)

    def read(self, column: Column) -> np.ndarray:
        """Return the parts of each time."""
        return self.parts(self.times(column))

    def times(self, column: Column) -> np.ndarray:
        """Return the seconds since 1970."""
        if "%" in self.order and column.kind == "number":
            column = column.as_text()
        if self.order in SINCE_1970 and column.kind == "number":
            times = column.values * SINCE_1970[self.order]
        elif column.levels is None:
            times = _as_fitted(column, self.name)
        else:
            parsed = parse_dates(column.texts, self.order)
            unread = [column.texts[i] for i in np.flatnonzero(np.isnan(parsed))]
            times = _as_parsed(column, parsed, self, self._other_order(unread))
        zone = zone_of(column)
        if (zone is None) == (self.zone is None) or (known := zone or self.zone) in (None, UTC):
            return times
        if np.isfinite(times).any():
            warn(
                f"Column {column.name!r} had {'no' if zone else 'a'} time zone in fit, and now has "
                f"{'one' if zone else 'none'}. The times without one are taken to be local times "
                f"in {known}. If they are not, give both the same zone, as with tz_localize.",
                ShiftWarning,
            )
        ahead = offsets(str(known), times)
        return times + ahead if zone else times - offsets(str(known), times - ahead)

    def parts(self, times: np.ndarray) -> np.ndarray:
        """Return the outputs for some times."""
        parts = [times, times % DAY, (np.floor(times / DAY) + 3) % 7, times / DAY % DAYS_IN_YEAR]
        if self.periods is not None:
            codes = np.searchsorted(self.periods[:-1], periods := times // self.period)
            parts.append(np.where(self.periods[codes] == periods, codes, -1))
        return np.stack(parts, axis=1)

    def _other_order(self, unread: list[str]) -> str:
        """Name a date in another order, since those that fit both orders are misread unseen."""
        other = {"dmy": "mdy", "mdy": "dmy"}.get(self.order)
        example = next((text for text in unread if np.isfinite(parse_date(text, other))), None)
        return f"{example!r}, whose day and month are not in the order of fit" if example else ""


def _as_fitted(column: Column, kind: str) -> np.ndarray:
    if column.kind != kind and not np.isnan(column.values).all():
        raise ValueError(
            f"Column {column.name!r} held {kind}s in fit and now holds {column.kind}s. Convert "
            "it to the type that it had in fit."
        )
    return column.values


def zone_of(column: Column) -> str | None:
    """Return the zone of a column's times, which text gives as an offset."""
    if column.levels is None:
        return column.zone
    some = column.texts[:: 1 + len(column.texts) // 20]
    return min(filter(None, map(zone_of_text, some)), default=None)


def _as_parsed(
    column: Column, parsed: np.ndarray, kind: Number | Date, cause: str = ""
) -> np.ndarray:
    """Spread the values of a column's texts over its rows, and report any that has none."""
    expected = {*MISSING, *kind.strays}
    unread = [column.texts[i] for i in np.flatnonzero(np.isnan(parsed) & (column.level_counts > 0))]
    unread = [text for text in unread if text not in expected]
    words = [text for text in unread if not is_gap(text)]
    problem = f"Column {column.name!r} held {kind.name}s in fit and now holds text such as"
    if words and not kind.was_text:
        raise ValueError(
            f"{problem} {words[0]!r}. Convert it to {kind.name}s; read_csv takes na_values, "
            "decimal, thousands and parse_dates, and durations need to_timedelta."
        )
    if words:
        warn(
            f"{problem} {cause or f'{words[0]!r}, which cannot be read'}. Such values count as "
            "missing. Write them as they were in fit, or leave them empty.",
            ShiftWarning,
        )
    elif unread and not kind.was_text:
        warn(
            f"{problem} {unread[0]!r}, which is read as missing. Pass it to read_csv's na_values.",
            DataWarning,
        )
    return column.per_row(parsed, np.nan)
