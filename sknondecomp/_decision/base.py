"""The interface of a rule."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._decision.config import RuleConfig
from sknondecomp._predictors import Predictor
from sknondecomp._utils.frames import Matrix


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """Decides from a model's scores. It never changes: tuning returns another."""

    config: RuleConfig

    @classmethod
    @abstractmethod
    def plain(cls, config: RuleConfig) -> Self:
        """Return the rule that decides from the raw logits."""

    @abstractmethod
    def tuned(self, held_out: OutOfFoldScores) -> Self:
        """Return the rule that is best for these scores."""

    @abstractmethod
    def value(self, held_out: OutOfFoldScores) -> float:
        """Return the measure of the decisions on these scores."""

    @abstractmethod
    def offset(self) -> np.ndarray:
        """Return what, added to the logits, makes the plain rule decide as this one does."""

    @abstractmethod
    def updated(self, model: Predictor, data: FitData, half_life: float | None) -> Self:
        """Move the decision to suit new rows, and leave the probabilities as they are."""

    @abstractmethod
    def streamed(self, model: Predictor, data: FitData, rows_seen: int) -> Self:
        """Retune on a chunk that the model is about to train on, forgetting older models."""

    @abstractmethod
    def proba(self, model: Predictor, X: object) -> Matrix:
        """Return what `predict_proba` does."""

    @abstractmethod
    def margins(self, proba: Matrix) -> Matrix:
        """Return what `decision_function` does, from `proba`."""

    @abstractmethod
    def labels(self, margins: Matrix) -> Matrix:
        """Return what `predict` does, from `margins`."""

    def reconfigured(self, config: RuleConfig) -> Self:
        """Return the same rule, which its next update will tune by these settings."""
        return replace(self, config=config)

    def with_adjuster(self, held_out: OutOfFoldScores | None = None) -> Self:
        """Fit a quantifier's adjuster to these scores, or update it for a changed decision."""
        return self

    @abstractmethod
    def out_of_fold_proba(self, held_out: OutOfFoldScores, n_rows: int) -> Matrix | None:
        """Return the probabilities of the user's rows, in their order, if any were held out."""

    def review(self, held_out: OutOfFoldScores) -> None:  # noqa: B027
        """Warn if the scores that the rule was tuned on do not support it."""

    def review_update(self) -> None:  # noqa: B027
        """Warn if, after new rows, the rule no longer keeps what its measure promises."""
