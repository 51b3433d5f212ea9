"""What makes a classifier with held-out scores a quantifier."""

from typing import Any

import numpy as np

from sknondecomp._calibration import to_probabilities
from sknondecomp._held_out import HeldOut
from sknondecomp._validation import check_option
from sknondecomp.estimators._decision import DecidingClassifier
from sknondecomp.metrics import kld_scorer
from sknondecomp.prevalence import Adjuster
from sknondecomp.prevalence._quantify import require_rows
from sknondecomp.thresholds._search import best_threshold

ADJUSTMENTS = ("auto", None, "acc", "pacc", "emq", "hdy", "kdey")


class Quantifier(DecidingClassifier):
    """Adds `quantify`, `quantify_interval` and their `score`."""

    adjust: str | None

    def _member_logits(self, X: Any) -> np.ndarray:
        """Return (rows, members, outputs) logits."""
        raise NotImplementedError

    def quantify(self, X: Any) -> np.ndarray:
        """Estimate the class shares of a sample.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            The sample; at least one row.

        Returns
        -------
        ndarray of shape (n_classes,)
            Shares in `classes_` order, which sum to 1.
        """
        return self._aggregate(self._row_outputs(X))

    def quantify_interval(self, X: Any, confidence: float = 0.95) -> np.ndarray:
        """Bound the class shares of a sample, allowing for noise in the held-out rates.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            The sample; at least one row.
        confidence : float, default=0.95
            The chance that a class's interval holds its share, if each class's rows
            look as they did in training.

        Returns
        -------
        ndarray of shape (n_classes, 2)
            Lower and upper bounds, in `classes_` order.
        """
        outputs = self._row_outputs(X)
        return self._public(self._adjuster.interval(outputs, confidence).T).T

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return minus the mean KLD over seeded resamples at many class shares.

        This is `kld_scorer`. On the rows as they are, a constant answer would win.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows like those of `fit`.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A row's chance of being drawn, within its class.

        Returns
        -------
        float
        """
        return kld_scorer(self, X, y, sample_weight)

    def _row_outputs(self, X: Any) -> np.ndarray:
        """Return all that `_aggregate` needs of each row."""
        require_rows(X)
        logits = self._member_logits(X)
        # The held-out scores were single members', so adjustments take those, not the mean.
        if self._adjuster.method in ("cc", "pcc"):
            logits = logits.mean(1)
        return self._for_adjuster(logits, self._adjuster.method)

    def _aggregate(self, outputs: np.ndarray) -> np.ndarray:
        return self._public(self._adjuster.estimate(outputs))

    def _for_adjuster(self, logits: np.ndarray, method: str) -> np.ndarray:
        proba = to_probabilities(logits, self._calibration)
        if method in ("cc", "acc"):  # count by the tuned rule
            return np.eye(proba.shape[-1])[self._decide(proba)]
        return proba

    def _check_adjust(self) -> None:
        check_option("adjust", self.adjust, ADJUSTMENTS)

    def _unadjusted(self) -> str:
        return "cc"

    def _set_classes(self, y: np.ndarray, weight: np.ndarray, given: Any) -> None:
        super()._set_classes(y, weight, given)
        self._require_classes_for_adjust()

    def _require_classes_for_adjust(self) -> None:
        if self.adjust == "hdy" and len(self.classes_) > 2:
            raise ValueError('adjust="hdy" is defined for two classes. Use "kdey" or "auto".')

    def _fit_adjuster(self, held_out: HeldOut) -> None:
        self._require_classes_for_adjust()  # `adjust` may be newer than the classes
        method = self.adjust or self._unadjusted()
        self._adjuster = Adjuster(method)
        self._adjuster._learn(self._for_adjuster(held_out[0], method), *held_out[1:])

    def _set_plain_rule(self) -> None:
        super()._set_plain_rule()
        # With no scores yet, no class can be told from another: intervals are [0, 1].
        n_classes = len(self.classes_)
        self._adjuster = Adjuster(self._unadjusted())
        alike = np.full((n_classes, n_classes), 1 / n_classes)
        self._adjuster._learn(alike, np.arange(n_classes), np.ones(n_classes))

    def _choose_threshold(
        self, positive: np.ndarray, proba: np.ndarray, weight: np.ndarray
    ) -> float:
        return best_threshold(self._bound_measure(), positive, proba, weight)[0]

    def _carry_on(self, scored: HeldOut, rows_seen: int) -> None:
        super()._carry_on(scored, rows_seen)
        if self._recent is not None and len(np.unique(self._recent[1])) > 1:
            self._fit_adjuster(self._recent)
