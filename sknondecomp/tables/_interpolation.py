"""`np.interp` for long columns. Its binary search would be a fifth of a prediction's time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

BITS = 15


@dataclass(frozen=True, eq=False)
class Interpolation:
    """Finds a value's knot in a table, by the first bits of its distance from the middle one."""

    x: np.ndarray
    y: np.ndarray
    slopes: np.ndarray
    ends: np.ndarray  # Each knot's interval ends here.
    firsts: np.ndarray  # For each bucket, this is the last knot that lies below all of it.

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> Self:
        """Tabulate a function of at most 256 knots."""
        buckets = (np.arange(2**BITS, dtype=np.uint32) << 32 - BITS).view(np.float32)
        with np.errstate(all="ignore"):
            slopes = np.r_[np.diff(y) / np.diff(x), 0]
            firsts = (np.searchsorted(buckets[_buckets(x, x)], buckets) - 1).clip(0)
        return cls(x, y, slopes, np.r_[x[1:], np.inf], firsts.astype(np.uint8))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the function's values; NaN stays."""
        values = values.clip(self.x[0], self.x[-1])
        at = self.firsts.take(_buckets(values, self.x), mode="clip").astype(np.intp)
        if len(beyond := np.flatnonzero(values >= self.ends.take(at, mode="clip"))):
            at[beyond] += 1  # A bucket seldom holds a knot, and more seldom two.
            beyond = beyond[values[beyond] >= self.ends[at[beyond]]]
            at[beyond] = np.searchsorted(self.ends, values[beyond], "right")
        values -= self.x.take(at, mode="clip")
        values *= self.slopes.take(at, mode="clip")
        values += self.y.take(at, mode="clip")
        return values


def _buckets(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return (values - knots[len(knots) // 2]).astype(np.float32).view(np.uint32) >> 32 - BITS
