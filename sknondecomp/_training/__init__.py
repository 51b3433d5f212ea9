"""What fits a predictor: a network, a wrapped classifier, boosted trees or a blend."""

from typing import Protocol

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._predictors import Predictor


class Trainer(Protocol):
    """Settings that fit a predictor. It is never stored, and never sees the estimator."""

    def fit(self, data: FitData) -> tuple[Predictor, OutOfFoldScores]:
        """Return a predictor, and the scores of rows that were held out."""

    def update(self, data: FitData) -> tuple[Predictor, OutOfFoldScores | None]:
        """Train on a chunk, and return scores only after a refit."""
        raise TypeError("This model cannot learn from a stream. Call fit.")

    @property
    def is_frozen(self) -> bool:
        """Whether nothing is trained, so that every row is held out."""
        return False

    @property
    def is_pairwise(self) -> bool:
        """Whether the columns of X are its rows, so that no row can be dropped."""
        return False

    @property
    def stops_on_validation(self) -> bool:
        """Whether X_val steers the training. If it does not, it is as good as new."""
        return True

    @property
    def tunes_on_training_rows(self) -> bool:
        """Whether a rule is tuned with cv=False. If it is not, the raw logits decide."""
        return True
