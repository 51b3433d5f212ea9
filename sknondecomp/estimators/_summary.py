"""What a notebook shows of a fitted model's decisions."""

from contextlib import suppress
from typing import Any

import numpy as np

from sknondecomp._utils.warnings import muted
from sknondecomp.measures import get_measure
from sknondecomp.tables._report import table_html


def decisions_html(model: Any) -> str:
    """Return a table of the measure, the threshold and what they are expected to score."""
    if not (hasattr(model, "classes_") and hasattr(model, "expected_score")):
        return ""
    tuned_for = get_measure(model.__sknondecomp_fitted__().rule.config.measure)
    rows = [("Measure", tuned_for.name)]
    if np.ndim(threshold := getattr(model, "threshold_", [])) == 0:
        rows += [("Positive class", model.pos_label_), ("Threshold", f"{threshold:.3g}")]
    with suppress(ValueError), muted(Warning):  # Without held-out rows there is no forecast.
        for name, measure in (("score", tuned_for), ("precision",) * 2, ("recall",) * 2):
            figures = "{:.3f} (90% interval {:.3f} to {:.3f})"
            rows += [(f"Expected {name}", figures.format(*model.expected_score(measure=measure)))]
    return table_html("How it decides", rows)
