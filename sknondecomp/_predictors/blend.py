"""A predictor made of others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sknondecomp._predictors.base import Predictor
from sknondecomp.tables._encoding import Encoding


@dataclass(frozen=True, eq=False)
class BlendPredictor(Predictor):
    """A weighted mean of calibrated logits, calibrated again."""

    parts: list[Predictor]
    weights: np.ndarray  # The weights sum to 1.
    slopes: np.ndarray  # Each slope multiplies a part's own logits, and includes its weight.
    intercept: np.ndarray

    @property
    def table_encoding(self) -> Encoding | None:
        encodings = [part.table_encoding for part in self.parts]
        return encodings[0] if all(encodings) else None

    def member_logits(self, X: Any) -> np.ndarray:
        return self.mixed(lambda i: self.parts[i].member_logits(X))

    def logits(self, X: Any) -> np.ndarray:
        return self.mixed(lambda i: self.parts[i].logits(X))

    def mixed(self, logits_of: Callable[[int], np.ndarray]) -> np.ndarray:
        """Combine the parts' logits; one with no weight is not asked."""
        used = np.flatnonzero(self.slopes).tolist()
        return sum((self.slopes[i] * logits_of(i) for i in used), self.intercept)
