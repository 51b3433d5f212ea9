"""The plug-in rule for multi-label targets, which keeps probabilities sparse."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted

from sknondecomp._validation import count_rows, take_rows
from sknondecomp._wrappers import has_sparse_search, label_probabilities, unwrap
from sknondecomp.estimators._decision import reaches
from sknondecomp.estimators._inner import MetaClassifier, reach_inner
from sknondecomp.thresholds._multilabel import (
    LEAST_SCORE,
    LabelCounts,
    label_thresholds,
    start_counts,
    update_counts,
)

DENSE_CELLS = 2**22  # probabilities held at a time, for a model with no sparse search


def scores_reaching(model: Any, X: Any, threshold: Any, n_labels: int) -> sparse.csr_array:
    """Return the probabilities that reach a threshold, shared or one a label."""
    model, X = reach_inner(model, X)
    if has_sparse_search(model):
        return sparse.csr_array(model.predict_proba(X, threshold=threshold))
    parts = []
    for batch in gen_batches(count_rows(X), 1 + DENSE_CELLS // n_labels):
        proba = label_probabilities(model, take_rows(X, np.arange(batch.start, batch.stop)))
        proba = proba.toarray() if sparse.issparse(proba) else proba
        parts.append(sparse.csr_array(np.where(proba >= threshold, proba, 0)))
    return sparse.vstack(parts, format="csr")


class MultiLabelRule(MetaClassifier):
    """Sends a multi-label model's methods down the sparse path, and others to the base."""

    estimator_: Any
    grid: Any
    _tuner: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = self._template()
        if hasattr(inner, "__sklearn_tags__") and not isinstance(inner, type):
            inner_tags = inner.__sklearn_tags__().classifier_tags
            tags.classifier_tags.multi_label = bool(inner_tags and inner_tags.multi_label)
        return tags

    def _takes_label_matrix(self) -> bool:
        return True  # an inner model that does not will say so

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class or label.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows like those of `fit`.

        Returns
        -------
        ndarray or sparse array of shape (n_samples, n_classes)
            Calibrated, in `classes_` order. For a multi-label target, the inner model's
            own probabilities, which are sparse if it makes them so.
        """
        if not self._predicts_labels():
            return super().predict_proba(X)
        return label_probabilities(*reach_inner(self.estimator_, X))

    def decision_function(self, X: Any) -> Any:
        """Return scores that agree with `predict`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows like those of `fit`.

        Returns
        -------
        ndarray or sparse array
            With two classes, above 0 exactly where `predict` gives `classes_[1]`; with
            more, greatest for the predicted class; with labels, above 0 for the predicted
            ones, which alone are stored if the training target was sparse.
        """
        if not (self._predicts_labels() and self._labels_are_sparse):
            return super().decision_function(X)
        margins = scores_reaching(self.estimator_, X, self.threshold_, len(self.classes_))
        margins.data = reaches(margins.data, self.threshold_[margins.indices])
        return margins

    def _predicts_labels(self) -> bool:
        check_is_fitted(self)
        return self._is_multilabel

    def _set_plain_rule(self) -> None:
        super()._set_plain_rule()
        if self._is_multilabel:
            self._counts: LabelCounts = start_counts(len(self.classes_), self._measure)

    @staticmethod
    def _auto_label_folds(Y: Any) -> int | float:
        # Rare labels need every held-out row that they can get, while that is cheap.
        return 5 if Y.shape[0] <= 50_000 else 0.2

    def _tune_network_labels(self, held_out: tuple[Any, ...]) -> None:
        logits, Y, weight = held_out
        proba = expit(logits)
        self._tune_labels(sparse.csr_array(np.where(proba >= LEAST_SCORE, proba, 0)), Y, weight)

    def _tune_fold_labels(
        self, models: Iterable[Any], X: Any, Y: Any, weight: np.ndarray, parts: list[np.ndarray]
    ) -> None:
        pairs = zip(models, parts, strict=True)
        scores = [
            scores_reaching(model, take_rows(X, rows), LEAST_SCORE, Y.shape[1])
            for model, rows in pairs
        ]
        rows = np.concatenate(parts)
        self._tune_labels(sparse.vstack(scores, format="csr"), Y[rows], weight[rows])

    def _tune_labels(self, scores: Any, Y: Any, weight: np.ndarray) -> None:
        rng = np.random.default_rng(self._seed)
        self.threshold_, self._counts = label_thresholds(
            Y, scores, weight, self._measure, self._tuner, self.grid, rng
        )

    def _update_labels(self, X: Any, Y: Any, weight: np.ndarray, half_life: float | None) -> None:
        """Carry OFO on over new rows."""
        a, b, floors = self._counts
        # The start stays as a prior, so that a label that is never seen keeps its threshold.
        fading = 1.0 if half_life is None else 0.5 ** (len(weight) / half_life)
        kept = np.maximum(fading, np.minimum(10 / b, 1))
        self._counts = a, b, floors = a * kept, b * kept, floors
        model, rows = unwrap(self.estimator_, X)
        beta = getattr(self._measure, "beta", 1.0)
        if hasattr(model, "_run_ofo") and len(a) > 1:
            model._run_ofo(rows, Y, weight, self._counts, beta)
        else:
            update_counts(
                Y,
                scores_reaching(model, rows, floors.min(), Y.shape[1]),
                weight,
                self._counts,
                beta,
            )
        self.threshold_ = np.maximum(a / b, floors) * np.ones(len(self.classes_))
