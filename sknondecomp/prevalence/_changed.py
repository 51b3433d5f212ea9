"""An adjusted estimate for a sample whose features show that the classes have changed."""

import numpy as np
from scipy.special import ndtri

from sknondecomp.prevalence._adjuster import Adjuster, estimate_with_error

# If the classes had moved alike in all directions, the estimate's variance would grow by the
# dispersion. Natural samples move more along the score, where no feature can show it.
ALONG_THE_SCORE = 10.0
MEAN_PROBABILITY_ERROR = 0.2  # The unadjusted estimate is taken to have this standard error.


def with_changed_classes(
    adjuster: Adjuster, proba: np.ndarray, dispersion: float, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return prevalences that lie nearer the mean probability, and wider intervals."""
    adjusted, error = estimate_with_error(adjuster, proba)
    extra = ALONG_THE_SCORE * dispersion**2 / (dispersion + 1) * error**2
    trust = MEAN_PROBABILITY_ERROR**2 / (MEAN_PROBABILITY_ERROR**2 + extra.max())
    estimate = trust * adjusted + (1 - trust) * proba.reshape(-1, len(adjusted)).mean(0)
    margin = ndtri((1 + confidence) / 2) * np.sqrt(error**2 + trust * extra)
    return estimate, np.c_[estimate - margin, estimate + margin].clip(0, 1)
