"""From a model's logits to calibrated probabilities and decisions."""

import warnings
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length

from sknondecomp import _labels as labels
from sknondecomp._calibration import UNCALIBRATED, fit_calibration, to_probabilities
from sknondecomp._held_out import HeldOut, extend
from sknondecomp._storage import VersionedState
from sknondecomp._validation import check_weights, count_rows
from sknondecomp.measures import Measure
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.measures._pseudo_linear import require_f_measure
from sknondecomp.metrics import measure_score
from sknondecomp.thresholds._class_weights import best_class_weights
from sknondecomp.thresholds._search import best_threshold

TINY = float(np.finfo(float).tiny)


class DecidingClassifier(VersionedState, ClassifierMixin, BaseEstimator):
    """Everything that follows the logits: classes, calibration, the rule and `score`.

    Private arrays have the positive class last; public ones are in `classes_` order.
    """

    pos_label: Any
    classes_: np.ndarray

    def _logits(self, X: Any) -> np.ndarray:
        """Return (rows, 1) logits for two classes, else a column a class or label."""
        raise NotImplementedError

    def _get_measure(self) -> Measure:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_calibration")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows like those of `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns are in `classes_` order.
        """
        logits = self._logits(X)
        if self._is_multilabel:
            return expit(logits)
        return self._public(to_probabilities(logits, self._calibration))

    def decision_function(self, X: Any) -> np.ndarray:
        """Return scores that agree with `predict`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows like those of `fit`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log-odds less those of the threshold: above 0 exactly where
            `predict` gives `classes_[1]`. With more, the logarithms of the probabilities times
            `decision_weights_`, of which `predict` takes the greatest.
        """
        proba = self.predict_proba(X)
        if self._is_multilabel:
            return reaches(proba, self.threshold_)
        if len(self.classes_) > 2:
            return np.log(np.maximum(proba * self.decision_weights_, TINY))
        positive = proba[:, 0 if self._is_flipped else 1]
        odds = logit(np.clip(np.r_[positive, self.threshold_], TINY, 1 - 1e-16))
        distance = np.maximum(np.abs(odds[:-1] - odds[-1]), TINY)
        return np.where((positive >= self.threshold_) != self._is_flipped, distance, -distance)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the positive class where its probability reaches `threshold_`.

        With more classes, predict the greatest probability times `decision_weights_`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows like those of `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels; for a multi-label target, a matrix of 0 and 1.
        """
        scores = self.decision_function(X)
        if self._is_multilabel:
            return (scores > 0).astype(self._label_dtype)
        return self.classes_[scores.argmax(1) if scores.ndim == 2 else (scores > 0) * 1]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the estimator's own measure on these rows; greater is better.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows like those of `fit`.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        float
        """
        return measure_score(
            y,
            self.predict(X),
            measure=self._measure,
            pos_label=self.pos_label_,
            labels=self.classes_,
            sample_weight=sample_weight,
        )

    # Classes

    @property
    def _is_flipped(self) -> bool:
        return self.pos_label_ is not None and bool(self.pos_label_ == self.classes_[0])

    def _public(self, by_class: np.ndarray) -> np.ndarray:
        """Swap between private and `classes_` order, along the last axis."""
        return by_class[..., ::-1].copy() if self._is_flipped else by_class

    def _asked_positive(self) -> Any:
        return self.pos_label

    def _takes_label_matrix(self) -> bool:
        return self.__sklearn_tags__().classifier_tags.multi_label

    def _read_target(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool, classes: Any = None
    ) -> tuple[Any, np.ndarray]:
        """Return class codes (or a label matrix) and weights; with `reset`, learn the classes."""
        if y is not None and labels.is_multilabel(y) and self._takes_label_matrix():
            return self._read_label_matrix(X, y, sample_weight, reset)
        y = labels.check_labels(y)
        check_consistent_length(np.empty((count_rows(X), 0)), y)
        weight = check_weights(sample_weight, len(y))
        if reset:
            self._set_classes(y, weight, classes)
        elif self._is_multilabel:
            raise ValueError("The model was fitted on a matrix of labels; pass one as y.")
        return labels.encode(y, labels.ordered(self.classes_, self.pos_label_)), weight

    def _set_classes(self, y: np.ndarray, weight: np.ndarray, given: Any) -> None:
        classes = np.unique(y if given is None else labels.check_labels(given, "classes"))
        totals = np.bincount(labels.encode(y, classes), weight, len(classes))
        labels.require_two_classes(classes, totals if given is None else totals + 1)
        labels.warn_of_misspelt(classes)
        self._measure = self._get_measure()
        self.classes_, self.pos_label_, self._is_multilabel = classes, None, False
        if len(classes) == 2:
            matters = not self._measure._is_symmetric()
            asked = self._asked_positive()
            self.pos_label_ = labels.choose_positive(classes, totals, asked, matters=matters)
        elif self.pos_label is not None:
            warnings.warn(f"pos_label is ignored: y has {len(classes)} classes.", stacklevel=2)
        self._bound_measure()

    def _read_label_matrix(
        self, X: Any, y: Any, sample_weight: Any, reset: bool
    ) -> tuple[Any, np.ndarray]:
        matrix = labels.check_indicator(y)
        check_consistent_length(np.empty((count_rows(X), 0)), matrix)
        if reset:
            self._measure = require_f_measure(self._get_measure())
            self.classes_, self.pos_label_ = np.arange(matrix.shape[1]), None
            self._is_multilabel = True
            self._label_dtype, self._labels_are_sparse = labels.indicator_format(y)
        elif not self._is_multilabel or matrix.shape[1] != len(self.classes_):
            raise ValueError(
                f"y has {matrix.shape[1]} label columns, unlike the target of the first fit."
            )
        return matrix, check_weights(sample_weight, matrix.shape[0])

    def _bound_measure(self) -> Measure:
        """Return the measure for matrices of class codes."""
        if self._is_multilabel:
            return self._measure
        return self._measure._for_classes(labels.ordered(self.classes_, self.pos_label_))

    # The rule

    def _set_plain_rule(self) -> None:
        """Decide from the raw logits."""
        self._calibration = UNCALIBRATED
        self._recent: HeldOut | None = None  # a summary of the scores behind the rule
        n_classes = len(self.classes_)
        if self._is_multilabel:
            self.threshold_: Any = np.full(n_classes, 0.5)
        elif n_classes == 2:
            self.threshold_ = 0.5
        else:
            self.decision_weights_ = np.full(n_classes, 1 / n_classes)

    def _tune_rule(self, held_out: HeldOut) -> np.ndarray:
        """Calibrate and set the rule; return the confusion matrix that it gives."""
        logits, y, weight = held_out
        self._calibration = fit_calibration(*held_out)
        proba = to_probabilities(logits, self._calibration)
        if proba.shape[1] == 2:
            self.threshold_ = self._choose_threshold(y == 1, proba[:, 1], weight)
        else:
            self._tune_class_weights(proba, y, weight)
        return labels.count_confusion(y, self._decide(proba), proba.shape[1], weight)

    def _tune_class_weights(self, proba: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
        self.decision_weights_ = best_class_weights(self._bound_measure(), y, proba, weight)

    def _choose_threshold(
        self, positive: np.ndarray, proba: np.ndarray, weight: np.ndarray
    ) -> float:
        # Expected counts are smooth, where the exact maximum follows single rows; a part
        # of the true labels guards against poor calibration.
        blend = 0.25 * positive + 0.75 * proba
        return best_threshold(self._bound_measure(), blend, proba, weight)[0]

    def _decide(self, proba: np.ndarray) -> np.ndarray:
        """Return class codes for probabilities in private order."""
        if proba.shape[-1] == 2:
            return (proba[..., 1] >= self.threshold_) * 1
        return (proba * self.decision_weights_).argmax(-1)

    def _warn_if_useless(self, confusion: np.ndarray) -> None:
        """Warn about a rule that gave this confusion matrix on held-out rows."""
        if isinstance(self._measure, OperatingPoint) and self._measure.value(confusion) < 0:
            warnings.warn(
                f"The constraint of {self._measure} cannot be met on held-out rows; the "
                f"threshold comes as near as it can, {-self._measure.value(confusion):.3f} "
                "short. Relax the bound or improve the model.",
                stacklevel=2,
            )
        elif np.count_nonzero(confusion.sum(0)) == 1:
            warnings.warn(
                "The tuned model predicts one class for every held-out row: nothing scored "
                f"a better {self._measure.name}. The features may carry little signal.",
                stacklevel=2,
            )

    def _carry_on(self, scored: HeldOut, rows_seen: int) -> None:
        """Retune on a stream's newest scores, forgetting those of older models."""
        _, y, weight = self._recent or scored
        totals = np.bincount(y, weight)
        rarest = totals[totals > 0].min() / totals.sum()
        self._recent = extend(self._recent, scored, min(rows_seen / 4, 500 / rarest))
        if len(np.unique(self._recent[1])) > 1:
            self._tune_rule(self._recent)


def reaches(proba: np.ndarray, threshold: Any) -> np.ndarray:
    """Return proba - threshold, with a tie just above 0."""
    margin = proba - threshold
    return np.where(margin == 0, np.finfo(margin.dtype).tiny, margin)
