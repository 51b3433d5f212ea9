"""What PLT and FastXML share: input, output and the scikit-learn interface."""

from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from sknondecomp import _labels as labels
from sknondecomp._bars import counted
from sknondecomp._storage import VersionedState
from sknondecomp._validation import check_number, check_weights, draw_seed
from sknondecomp.extreme._compiled import Arrays, arrays, stacked_rows
from sknondecomp.metrics import measure_score

DEFAULT_TOP_K = 100
BLOCK_ROWS = 4096  # searched at a time, which also lets Ctrl-C through


class ExtremeClassifier(VersionedState, ClassifierMixin, BaseEstimator):
    """A multi-label classifier that answers with sparse probabilities."""

    n_jobs: int | None
    random_state: Any
    verbose: int

    def _searcher(self, top_k: int, thresholds: np.ndarray) -> Callable[[Arrays], Arrays]:
        """Return a function from rows to their best labels among those that pass."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.classifier_tags.multi_label = True
        return tags

    def predict_proba(self, X: Any, *, top_k: int | None = None, threshold: Any = None) -> Any:
        """Estimate the probabilities of each row's likeliest labels.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        top_k : int, default=None
            Keep at most this many labels a row.
        threshold : float or array-like of shape (n_labels,), default=None
            Keep the labels whose probability reaches this.

        Returns
        -------
        csr_array or ndarray of shape (n_samples, n_labels)
            CSR if either argument is given. With neither: dense if the training target
            was, and otherwise the top 100 as CSR.
        """
        check_is_fitted(self)
        check_number("top_k", top_k, 1, integer=True, also=[None])
        if top_k is not None or threshold is not None:
            return self._search(X, top_k, 0.0 if threshold is None else threshold)
        if self._labels_are_sparse:
            return self._search(X, DEFAULT_TOP_K, 0.0)
        proba = self._search(X, None, 0.0).toarray()
        return (
            proba
            if self._is_multilabel
            else (proba + 1e-300) / (proba + 1e-300).sum(1, keepdims=True)
        )

    def predict(self, X: Any) -> Any:
        """Predict the labels whose probability reaches 0.5.

        For macro-F that is far too high: tune thresholds with PluginFClassifier.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        csr_array or ndarray
            A matrix of 0 and 1, sparse if the training target was. For a 1-D training
            target, the likeliest class.
        """
        check_is_fitted(self)
        if not self._is_multilabel:
            return self.classes_[self._search(X, 1, 0.0).argmax(axis=1).ravel()]
        predicted = (self._search(X, None, 0.5) > 0).astype(self._label_dtype)
        return predicted if self._labels_are_sparse else predicted.toarray()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the macro-F1 of `predict`, with an empty label scoring 0.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like or sparse matrix
            Their labels, as in `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        float
        """
        predicted, classes = (
            self.predict(X),
            {"pos_label": self.pos_label_, "labels": self.classes_},
        )
        return measure_score(y, predicted, measure="f1", sample_weight=sample_weight, **classes)

    def _run(self, task: Callable[..., Any], calls: list[tuple[Any, ...]], unit: str) -> list[Any]:
        """Run tasks on threads, or on joblib's active backend."""
        # Not every backend can hand results over as they come.
        mode = "generator" if self.verbose else "list"
        parallel = Parallel(self.n_jobs, prefer="threads", return_as=mode)
        results = parallel(delayed(task)(*arguments) for arguments in calls)
        return list(counted(results, len(calls), unit, self.verbose))

    def _search(self, X: Any, top_k: int | None, threshold: Any) -> sparse.csr_array:
        X, n_labels = self._read_rows(X, reset=False), len(self.classes_)
        thresholds = np.asarray(threshold, dtype=np.float64)
        if thresholds.shape not in ((), (n_labels,)) or not (thresholds >= 0).all():
            raise ValueError(
                f"threshold must be one probability, or one for each of the {n_labels} "
                f"labels; got {threshold!r}."
            )
        search = self._searcher(min(top_k or n_labels, n_labels), thresholds * np.ones(n_labels))

        size = min(BLOCK_ROWS, -(-X.shape[0] // effective_n_jobs(self.n_jobs)))
        blocks = Parallel(self.n_jobs, require="sharedmem")(
            delayed(search)(arrays(X[rows])) for rows in gen_batches(X.shape[0], size)
        )
        result = stacked_rows(blocks, n_labels)
        result.sort_indices()
        return result

    def _read_rows(self, X: Any, *, reset: bool) -> sparse.csr_array:
        """Return X as CSR, scaled so that a training row's length is about 1."""
        X = validate_data(self, X, accept_sparse="csr", dtype=[np.float32, np.float64], reset=reset)
        X = sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        if reset:
            largest = float(np.abs(X.data).max(initial=0))
            length = largest and largest * np.sqrt(
                np.square(X.data / largest).sum(dtype=float) / X.shape[0]
            )
            self._scale = 1 / float(length or 1)
        X.data = (X.data * np.float64(self._scale)).clip(-1e6, 1e6).astype(np.float32)
        return X

    def _read(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool, classes: Any = None
    ) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
        """Return the rows that have any weight: features, label matrix and weights."""
        X = self._read_rows(X, reset=reset)
        multilabel = y is not None and (labels.is_multilabel(y) or sparse.issparse(y))
        y_read = labels.check_indicator(y) if multilabel else labels.check_labels(y)
        check_consistent_length(X, y_read)
        weight = check_weights(sample_weight, X.shape[0])
        if reset:
            check_number("n_jobs", self.n_jobs, -1000, integer=True, also=[None])
            self.pos_label_: Any = None
            self._seed, self._is_multilabel = draw_seed(self.random_state), multilabel
            self._label_dtype, self._labels_are_sparse = labels.indicator_format(y)
            self.classes_ = (
                np.arange(y_read.shape[1])
                if multilabel
                else np.unique(y_read if classes is None else classes)
            )
        elif multilabel != self._is_multilabel or (
            multilabel and y_read.shape[1] != len(self.classes_)
        ):
            raise ValueError(f"y has shape {y_read.shape}, unlike the target of the first fit.")
        if not multilabel:
            codes = labels.encode(y_read, self.classes_)
            totals = np.bincount(codes, weight, len(self.classes_))
            if reset and classes is None:
                labels.require_two_classes(self.classes_, totals)
            if reset and len(totals) == 2:
                self.pos_label_ = labels.choose_positive(self.classes_, totals, None, matters=False)
            y_read = sparse.eye_array(len(self.classes_), dtype=np.int8, format="csr")[codes]
        if not weight.all():
            X, y_read, weight = (part[np.flatnonzero(weight)] for part in (X, y_read, weight))
        return X, y_read, weight.astype(np.float32)
