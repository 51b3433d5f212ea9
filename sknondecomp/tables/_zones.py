"""Time zones by name: "Asia/Tokyo", or an offset such as "+0900"."""

import datetime
import re
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

UTC = "+0000"
_ZONE = re.compile(
    r":\d\d(?:\.\d+)? ?(?:[ap]m ?)?(?:(?:utc|gmt)?([-+]\d\d):?(\d\d)?|z|utc|gmt)$", re.I
)
QUARTER_HOUR = 900  # A zone's offset changes only at multiples of so many seconds.


def zone_name(moment: Any) -> str | None:
    """Return the zone of a time; None if it has none."""
    if getattr(moment, "tzinfo", None) is None:
        return None
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return name if name not in (None, "UTC") else datetime.datetime.strftime(moment, "%z")


def zone_of_text(text: str) -> str | None:
    """Return the offset that a written time ends in."""
    found = _ZONE.search(text)
    return (found[1] or "+00") + (found[2] or "00") if found else None


def offsets(zone: str, times: np.ndarray) -> np.ndarray:
    """Return how many seconds a zone's clocks are ahead of UTC at these times."""
    info = datetime.datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
    steps, owner = np.unique(np.nan_to_num(times) // QUARTER_HOUR, return_inverse=True)
    moments = (datetime.datetime.fromtimestamp(step * QUARTER_HOUR, info) for step in steps)
    ahead = [(moment.utcoffset() or datetime.timedelta()).total_seconds() for moment in moments]
    return np.array(ahead)[owner]
