"""Scaling that follows a stream whose numbers leave the range that it was learnt on."""

from dataclasses import replace
from typing import Any

import numpy as np

from sknondecomp._utils.frames import Matrix
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ShiftWarning
from sknondecomp.tables._encoder import TableEncoder, encoding_of, with_encoding
from sknondecomp.tables._scalers import FLAG_BOUND, DenseScaler, as_dense, scaling_knots

MIN_ROWS, MAX_ROWS = 30, 1000
NARROW = 0.05
FAR = 2.7  # on the scale of the outputs, where the training rows seldom pass 2.5


def following(encoder: TableEncoder, table: Any, matrix: Matrix) -> TableEncoder:
    """Return an encoder whose scales suit a chunk, and warn of each column that has moved.

    Far out on its old scale, a column's values can no longer be told apart, so a new scale
    loses nothing. The exception is a column that the stream is sorted by.
    """
    encoding = encoding_of(encoder)
    if not isinstance(old := encoding.scaler, DenseScaler) or matrix.shape[0] < MIN_ROWS:
        return encoder
    rows = as_dense(matrix[:: 1 + matrix.shape[0] // MAX_ROWS])
    numbers = np.r_[old.continuous, old.two_valued]
    bounds = np.r_[np.full(len(old.continuous), FAR), np.full(len(old.two_valued), FLAG_BOUND)]
    scaled = old(rows)[:, : len(numbers)]
    is_far = (np.abs(scaled) >= bounds).mean(0) > 0.5
    n_values = (np.diff(np.sort(rows[:, numbers], 0), axis=0) > 0).sum(0)
    # A change of unit can also squeeze a column, within its range, towards 0.
    squeezed = np.flatnonzero((scaled.std(0) < NARROW) & (n_values > MIN_ROWS / 3))
    for i in squeezed[squeezed < len(old.continuous)]:
        values = rows[:, numbers[i]]
        is_far[i] |= (
            np.nanmax(np.abs(values))
            < NARROW * np.abs(np.interp([-1, 1], *old.knots[i][::-1])).max()
        )
    knots, centres, spans, pairs = (
        [*old.knots],
        old.centres.copy(),
        old.spans.copy(),
        old.pairs.copy(),
    )
    moved, sorted_by, layout = [], [], encoding.layout
    for i in np.flatnonzero(is_far):
        if (
            layout.kinds[layout.owners()[numbers[i]]].name == "date"
            or numbers[i] in layout.time_slots
        ):
            continue  # time moves on, as it should
        values = rows[~np.isnan(rows[:, numbers[i]]), numbers[i]]
        name, steps = layout.column_name(table, numbers[i]), np.diff(values)
        if (steps >= 0).all() or (steps <= 0).all():
            sorted_by.append(name)
        elif i < len(knots):
            knots[i] = scaling_knots(values)
            moved.append(name)
        else:
            centres[i - len(knots)], spans[i - len(knots)] = values.mean(), 2 * values.std()
            pairs[i - len(knots)] = np.nan
            moved.append(name)
    if sorted_by:
        warn(
            f"The stream is sorted by the column(s) {sorted_by[:5]}, which have left the range of "
            "its first chunk and now read as constant. Shuffle the rows, or drop a time or an ID.",
            ShiftWarning,
        )
    if not moved:
        return encoder
    warn(
        f"The column(s) {moved[:5]} have left the range that their scale was learnt on. They are "
        "rescaled, and the model needs some chunks to adapt. Check that their unit is the same.",
        ShiftWarning,
    )
    scaler = replace(old, knots=knots, centres=centres, spans=spans, pairs=pairs)
    return with_encoding(replace(encoding, scaler=scaler, sizes=None))
