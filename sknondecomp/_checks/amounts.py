"""A regression target in whole numbers, each of which would become a class."""

import numpy as np
from scipy.stats import rankdata

from sknondecomp._data import FitData
from sknondecomp.tables._columns import Column

# A target may be an amount if it has so many classes, and the median class has so few rows.
MANY_CLASSES, FEW_ROWS = 100, 10
STANDARD_ERRORS = 4.5
MAX_COLUMNS = 500


def refuse_amounts(data: FitData, columns: list[Column] | None) -> None:
    """Refuse many small, numeric classes if most have one row, or a column follows their order."""
    classes = data.target.classes
    if data.target.is_matrix or classes.dtype.kind not in "iuf" or len(classes) < MANY_CLASSES:
        return
    counts = data.comm.sum(np.bincount(data.y, minlength=len(classes)))
    if (usual := np.median(counts)) >= FEW_ROWS:
        return
    is_ordered = any(_follows_order(column, data.y) for column in (columns or [])[:MAX_COLUMNS])
    are_codes = np.ptp(classes) < 2 * len(classes)
    if any(data.comm.gather(is_ordered)) or (usual == 1 and not are_codes):
        raise ValueError(
            f"y looks like a regression target: it has {len(classes):,} different numbers, from "
            f"{classes[0]:g} to {classes[-1]:g}, and half of them have at most {usual:.0f} "
            "row(s). Cut it into classes, as in y > limit, or use a regressor. If the numbers do "
            "name classes, pass them as strings."
        )


def _follows_order(column: Column, y: np.ndarray) -> bool:
    """Correlate the classes' mean ranks with their order, which for real classes is arbitrary."""
    codes = np.unique(y, return_inverse=True)[1]
    values = column.values if column.levels is None else column.per_row(rankdata(column.texts), 0)
    means = np.bincount(codes, rankdata(np.nan_to_num(values))) / np.bincount(codes)
    if np.ptp(means) < 1e-6:
        return False
    correlation = np.corrcoef(means, np.arange(len(means)))[0, 1]
    return bool(abs(correlation) * np.sqrt(len(means)) > STANDARD_ERRORS)
