"""Scoring rows whose cells come partly from an explained row and partly from a reference."""

from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sknondecomp._predictors import Predictor
from sknondecomp._predictors.blend import BlendPredictor
from sknondecomp._predictors.wrapped import WrappedNetwork
from sknondecomp._utils.frames import as_frame, stack_frames
from sknondecomp._utils.warnings import muted
from sknondecomp.exceptions import DataWarning, ShiftWarning
from sknondecomp.tables._encoding import check_table
from sknondecomp.tables._scalers import as_dense

# Takes each mixed row's explained row, its reference and its mask, and returns its scores.
Scorer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def against_typical_row(predictor: Predictor, X: Any) -> Scorer | None:
    """Return a scorer of logits, if the predictor's encoding knows a typical row."""
    if isinstance(predictor, WrappedNetwork):
        return against_typical_row(predictor.inner, X)
    if isinstance(blend := predictor, BlendPredictor):
        parts: Any = [against_typical_row(part, X) for part in blend.parts]
        return (lambda *mixed: blend.mixed(lambda i: parts[i](*mixed))) if all(parts) else None
    encoding: Any = predictor.table_encoding
    logits = getattr(predictor, "encoded_logits", None)
    if logits is None or encoding is None or encoding.output_owners() is None:
        return None
    matrix, layout = as_dense(encoding.read(check_table(X))), encoding.layout
    typical, owners = encoding.typical_row(), layout.owners()

    def score(rows: np.ndarray, _: np.ndarray, masks: np.ndarray) -> np.ndarray:
        mixed = np.where(masks[:, owners], matrix[rows], typical)
        if layout.contrast:
            mixed[:, -1] = layout.contrast(mixed)
        return logits(encoding.scaler(mixed))

    return score


def against_background(
    predict_proba: Callable[[Any], np.ndarray], X: Any, background: Any
) -> Scorer:
    """Return a scorer of probabilities, for any model that takes raw rows."""
    frames: Any = as_frame(X), as_frame(background)
    both: Any = np.concatenate([X, background]) if frames[0] is None else stack_frames(*frames)

    def score(rows: np.ndarray, references: np.ndarray, masks: np.ndarray) -> np.ndarray:
        sources = np.where(masks, rows[:, None], len(X) + references[:, None])
        if isinstance(both, np.ndarray):
            mixed = np.take_along_axis(both, sources, 0)
        else:
            parts = (nw.maybe_reset_index(both[at, [j]]) for j, at in enumerate(sources.T))
            mixed = nw.concat(parts, how="horizontal").to_native()
        with muted(DataWarning, ShiftWarning):  # Mixed rows look like no real batch.
            return np.asarray(predict_proba(mixed), np.float64)

    return score
