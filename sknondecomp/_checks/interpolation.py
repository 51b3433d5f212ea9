"""Rows that SMOTE and its kin have made, each on a line between two others."""

import numpy as np

from sknondecomp._data import FitData
from sknondecomp._data.copies import ADVICE
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.tables._columns import Column

PROBES, NEIGHBOURS = 24, 60
# The search looks at no more rows of a class, and no more columns, than these.
MAX_ROWS, MAX_COLUMNS = 20_000, 25
MIN_VALUES = 40  # A column counts as continuous if 1,000 rows have so many distinct values.
MAX_CLASSES = 12
MIN_COLUMNS = 3  # With fewer columns, rows fall on a line by accident.
SUSPICIOUS_FRACTION = 0.25


def warn_of_interpolation(data: FitData, columns: list[Column]) -> None:
    """Warn if many rows of a class lie exactly between two of its other rows."""
    numbers = [column.values for column in columns if column.kind == "number"][:MAX_COLUMNS]
    rng = np.random.default_rng(0)
    for code, label in enumerate(data.target.ordered.tolist()[:MAX_CLASSES]):
        rows = rng.permutation(np.flatnonzero(data.y == code))[:MAX_ROWS]
        if (
            len(rows) > NEIGHBOURS
            and _share_on_lines([v[rows].astype(float) for v in numbers]) >= SUSPICIOUS_FRACTION
        ):
            warn(
                f"Many rows of the class {label!r} lie exactly between two others, as after "
                f"SMOTE. That biases held-out scores, and the threshold with them. {ADVICE}",
                ReliabilityWarning,
            )
            return


def _share_on_lines(numbers: list[np.ndarray]) -> float:
    fine = [values for values in numbers if np.isfinite(values).all() and not _is_on_grid(values)]
    if len(fine) < MIN_COLUMNS:
        return 0
    points = np.stack(fine, axis=1)
    points = (points - points.mean(0)) / (points.std(0) + 1e-300)
    if np.linalg.matrix_rank(points[:1000], tol=1e-2) < MIN_COLUMNS:
        return 0
    squares, found = (points**2).sum(1), 0
    for probe in points[:PROBES]:
        steps = (
            points[np.argpartition(squares - 2 * points @ probe, NEIGHBOURS)[:NEIGHBOURS]] - probe
        )
        lengths = np.linalg.norm(steps, axis=1, keepdims=True)
        directions = (steps / np.maximum(lengths, 1e-300))[
            np.count_nonzero(steps, 1) >= MIN_COLUMNS
        ]
        found += (directions @ directions.T).min(initial=0) < -1 + 1e-9
    return found / PROBES


def _is_on_grid(values: np.ndarray) -> bool:
    """Tell whether values are whole numbers on some scale, whose rows do fall on lines."""
    gaps = np.diff(np.unique(values[:1000]))
    if len(gaps) < MIN_VALUES:
        return True
    steps = gaps / gaps.min()
    return bool(np.mean((np.abs(steps - np.rint(steps)) < 0.01) & (steps < 1000)) > 0.9)
