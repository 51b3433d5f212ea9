"""What PLT and FastXML share: input, output and the scikit-learn interface."""

from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, gen_batches
from sklearn.utils.validation import check_is_fitted

from sknondecomp._data.labels import is_multilabel
from sknondecomp._data.tags import unambiguous
from sknondecomp._data.target import Target, read_labels, read_matrix
from sknondecomp._storage import VersionedState
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.bars import counted
from sknondecomp._utils.by_name import by_name
from sknondecomp._utils.frames import Columns
from sknondecomp._utils.validation import check_number, check_sparse, check_thresholds, draw_seed
from sknondecomp.extreme._compiled import Arrays, arrays, stacked_rows
from sknondecomp.extreme._scaling import LARGEST_CELL, robust_scale
from sknondecomp.metrics import measure_score

DEFAULT_TOP_K = 100
BLOCK_ROWS = 4096  # So many rows are searched at a time, which also lets Ctrl-C through.


class ExtremeClassifier(VersionedState, ClassifierMixin, BaseEstimator):
    """A multi-label classifier that answers with sparse probabilities."""

    n_jobs: int | None
    random_state: Any
    verbose: int
    _target: Target

    __metadata_request__predict_proba = {"top_k": True, "threshold": True}  # noqa: RUF012

    classes_ = FittedAttribute("_target.classes")
    pos_label_ = FittedAttribute("_target.positive", may_be_none=True)
    n_features_in_ = FittedAttribute("_columns.count")
    feature_names_in_ = FittedAttribute("_columns.names")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_target")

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
            Keep at most this many labels per row.
        threshold : float or array-like of shape (n_labels,), default=None
            Keep the labels whose probability reaches this.

        Returns
        -------
        csr_array or ndarray of shape (n_samples, n_labels)
            The result is in CSR format if `top_k` or `threshold` is given. Otherwise it is dense if
            the training target was dense, and holds each row's top 100 labels in CSR format if that
            target was sparse.
        """
        check_is_fitted(self)
        check_number("top_k", top_k, 1, integer=True, also=[None])
        if top_k is not None or threshold is not None:
            return self._search(X, top_k, 0.0 if threshold is None else threshold)
        if self._target.is_sparse:
            return self._search(X, DEFAULT_TOP_K, 0.0)
        proba = self._search(X, None, 0.0).toarray()
        return (
            proba
            if self._target.is_matrix
            else (proba + 1e-300) / (proba + 1e-300).sum(1, keepdims=True)
        )

    def predict(self, X: Any) -> Any:
        """Predict the labels whose probability reaches 0.5.

        That threshold is far too high for macro-F, so tune the thresholds with PluginFClassifier.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        csr_array or ndarray
            A matrix of 0 and 1, sparse if the training target was; or lists of tags. For a 1-D
            training target, the likeliest class.
        """
        check_is_fitted(self)
        if not self._target.is_matrix:
            return self.classes_[self._search(X, 1, 0.0).argmax(axis=1).ravel()]
        proba = self._search(X, None, 0.5)
        return self._target.as_given(proba if self._target.is_sparse else proba.toarray())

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
        predicted = unambiguous(self.predict(X))
        classes = {"pos_label": self.pos_label_, "labels": self.classes_}
        return measure_score(y, predicted, measure="f1", sample_weight=sample_weight, **classes)

    def _run(
        self, data: Callable[..., Any], calls: list[tuple[Any, ...]], unit: str | None
    ) -> list[Any]:
        """Run tasks on threads, or on joblib's active backend; with no `unit`, show no bar."""
        # Not every backend can hand results over as they come.
        mode = "generator" if self.verbose else "list"
        parallel = Parallel(self.n_jobs, prefer="threads", return_as=mode)
        results = parallel(delayed(data)(*arguments) for arguments in calls)
        return list(counted(results, len(calls), str(unit), self.verbose if unit else 0))

    def _search(self, X: Any, top_k: int | None, threshold: Any) -> sparse.csr_array:
        X, n_labels = self._read_rows(X, reset=False), len(self.classes_)
        thresholds = check_thresholds(by_name(threshold, self.classes_, "threshold"), n_labels)
        search = self._searcher(min(top_k or n_labels, n_labels), thresholds)
        return self._in_blocks(search, X)

    def _in_blocks(self, search: Callable[[Arrays], Arrays], X: Any) -> sparse.csr_array:
        size = min(BLOCK_ROWS, -(-X.shape[0] // effective_n_jobs(self.n_jobs)))
        blocks = Parallel(self.n_jobs, require="sharedmem")(
            delayed(search)(arrays(X[rows])) for rows in gen_batches(X.shape[0], size)
        )
        result = stacked_rows(blocks, len(self.classes_))
        result.sort_indices()
        return result

    def _read_rows(self, X: Any, *, reset: bool) -> sparse.csr_array:
        """Return X as CSR, scaled so that a training row's length is about 1."""
        check_sparse(X)
        rows = check_array(X, accept_sparse="csr", dtype=[np.float32, np.float64], input_name="X")
        X = X if hasattr(X, "shape") else rows
        if reset:
            self._columns = Columns.of(X)
        self._columns.check(X, type(self).__name__)
        X = sparse.csr_array(rows, copy=True)
        X.sum_duplicates()
        if reset:
            self._scale, self._cap = robust_scale(X), LARGEST_CELL
        scale = (
            self._scale[X.indices]
            if isinstance(self._scale, np.ndarray)
            else np.float64(self._scale)
        )
        X.data = (X.data * scale).clip(-self._cap, self._cap).astype(np.float32)
        return X

    def _read(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool, classes: Any = None
    ) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
        """Return the rows that have any weight: features, label matrix and weights."""
        X = self._read_rows(X, reset=reset)
        target, y = read_matrix(y, None if reset else self._target, classes)
        as_matrix = y is not None and (is_multilabel(y) or sparse.issparse(y))
        labels, weight = read_labels(y, sample_weight, X.shape[0], as_matrix=as_matrix)
        if reset:
            check_number("n_jobs", self.n_jobs, -1000, integer=True, also=[None])
            self._seed = draw_seed(self.random_state)
            self._target = target or (
                Target.of_matrix(y)
                if as_matrix
                else Target.of_classes(labels, weight, classes, pos_label=None, measure=None)
            )
            self._weight_unit = float(np.median(weight[weight > 0]))
        if sample_weight is not None:
            weight = weight / self._weight_unit
        Y = self._target.encode(labels)
        if not as_matrix:
            columns = self._target.public(np.arange(len(self.classes_)))[Y]
            Y = sparse.eye_array(len(self.classes_), dtype=np.int8, format="csr")[columns]
        if not weight.all():
            X, Y, weight = (part[np.flatnonzero(weight)] for part in (X, Y, weight))
        return X, Y, weight.astype(np.float32)
