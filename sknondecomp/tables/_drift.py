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
# These two are on the scale of the outputs, where the training rows seldom pass 2.5.
NARROW, FAR = 0.05, 2.7


def following(encoder: TableEncoder, table: Any, matrix: Matrix) -> TableEncoder:
    """Return an encoder whose scales suit a chunk, and warn of each column that has moved.

    Far out on its old scale, a column's values can no longer be told apart, so a new scale
    loses nothing. The exception is a column that the stream is sorted by.
    """
    encoding = encoding_of(encoder)
    if not isinstance(encoding.scaler, DenseScaler):
        return encoder
    rows, layout = as_dense(matrix[:: 1 + matrix.shape[0] // MAX_ROWS]), encoding.layout
    old = _with_scales_of_former_constants(encoding.scaler, rows)
    knots, centres = [*old.knots], old.centres.copy()
    spans, pairs = old.spans.copy(), old.pairs.copy()
    moved, sorted_by, numbers = [], [], np.r_[old.continuous, old.two_valued]
    for i in np.flatnonzero(_is_off_scale(old, rows)) if len(rows) >= MIN_ROWS else ():
        is_date = layout.kinds[layout.owners()[numbers[i]]].name == "date"
        if is_date or numbers[i] in layout.time_indices:  # Time moves on, as it should.
            continue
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
    if moved:
        warn(
            f"The column(s) {moved[:5]} have left the range that their scale was learnt on. They "
            "are rescaled, and the model needs some chunks to adapt. Check that their unit is "
            "the same.",
            ShiftWarning,
        )
    elif old is encoding.scaler:
        return encoder
    scaler = replace(old, knots=knots, centres=centres, spans=spans, pairs=pairs)
    return with_encoding(replace(encoding, scaler=scaler, sizes=None))


def _is_off_scale(scaler: DenseScaler, rows: np.ndarray) -> np.ndarray:
    """Flag the numeric columns that mostly lie beyond their scale, or are squeezed towards 0."""
    numbers, n_continuous = np.r_[scaler.continuous, scaler.two_valued], len(scaler.continuous)
    scaled = scaler(rows)[:, : len(numbers)]
    bounds = np.where(np.arange(len(numbers)) < n_continuous, FAR, FLAG_BOUND)
    is_off = (np.abs(scaled) >= bounds).mean(0) > 0.5
    n_values = (np.diff(np.sort(rows[:, numbers], 0), axis=0) > 0).sum(0)
    squeezed = np.flatnonzero((scaled.std(0) < NARROW) & (n_values > MIN_ROWS / 3))
    for i in squeezed[squeezed < n_continuous]:
        usual = np.abs(np.interp([-1, 1], *scaler.knots[i][::-1])).max()
        is_off[i] |= np.nanmax(np.abs(rows[:, numbers[i]])) < NARROW * usual
    return is_off


def _with_scales_of_former_constants(scaler: DenseScaler, rows: np.ndarray) -> DenseScaler:
    """Give a column that was constant at first the scale of its movements, once it has any."""
    centres, spans = scaler.centres.copy(), scaler.spans.copy()
    for i in np.flatnonzero(np.isnan(scaler.pairs[:, 0])):
        values = np.unique(rows[:, scaler.two_valued[i]])
        values = values[~np.isnan(values) & (values != centres[i])]
        if len(values) > MIN_ROWS / 3:
            # Quartiles ignore the resting value, which may lie far from the working range.
            low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
            span = 1.5 * (high - low)
            if max(span / spans[i], spans[i] / span, abs(middle - centres[i]) / span) > FLAG_BOUND:
                centres[i], spans[i] = middle, span
        elif len(values) and (step := np.median(abs(values - centres[i]))) > FLAG_BOUND * spans[i]:
            spans[i] = step
    if np.array_equal([centres, spans], [scaler.centres, scaler.spans]):
        return scaler
    return replace(scaler, centres=centres, spans=spans)
