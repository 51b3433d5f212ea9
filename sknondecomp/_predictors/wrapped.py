"""Another library's fitted classifiers, as a model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sknondecomp._data import FitData, Target
from sknondecomp._data.labels import encode
from sknondecomp._predictors.base import Predictor
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import take_columns
from sknondecomp._utils.nets import is_skorch_net
from sknondecomp._utils.wrappers import has_sparse_search, label_probabilities, last_step, unwrap
from sknondecomp.tables import TableTransformer
from sknondecomp.tables._encoder import encoding_of
from sknondecomp.tables._encoding import Encoding
from sknondecomp.thresholds._multilabel import LabelCounts

Classifier = Any  # A classifier is whatever has scikit-learn's `fit` and `predict_proba`.


def least_probability(proba: np.ndarray) -> float:
    """Return what a zero stands for: half the least value that the model does give."""
    return max(0 if proba.all() else float(proba[proba > 0].min(initial=1)) / 2, 1e-30)


def to_logits(proba: np.ndarray, least: float) -> np.ndarray:
    """Return logits for probabilities, reading any below `least` as `least`."""
    logs = np.log(np.maximum(proba, least))
    return logs[..., 1:] - logs[..., :1] if proba.shape[-1] == 2 else logs


@dataclass(frozen=True, eq=False)
class Member:
    """One fitted classifier."""

    estimator: Classifier
    # These are the codes of its classes, or None if it knows the user's labels.
    codes: np.ndarray | None = None
    training_rows: np.ndarray | None = None  # It takes only these columns of pairwise input.
    was_sparse: bool | None = None  # This is the form of its training rows, if that is known.

    def innermost(self, X: Any) -> tuple[Classifier, Any]:
        """Return the model inside any Pipeline or search, and X as it takes it."""
        model, X = unwrap(self.estimator, self._input(X))
        if is_skorch_net(model):
            from sknondecomp._utils.skorch import net_input

            X = net_input(model, X)
        return model, X

    def _input(self, X: Any) -> Any:
        # The form can change the meaning: XGBoost reads a cell that is not stored as missing.
        if self.was_sparse and not sparse.issparse(X):
            X = sparse.csr_matrix(np.asarray(X))
        elif self.was_sparse is False and sparse.issparse(X):
            X = X.toarray()
        return X if self.training_rows is None else take_columns(X, self.training_rows)

    def proba(self, X: Any, target: Target) -> np.ndarray:
        """Return probabilities in the order of the codes, with 0 for classes that it lacks."""
        n_classes = len(target.classes)
        if is_skorch_net(last_step(self.estimator)):
            net, X = self.innermost(X)
            given, codes = net.predict_proba(X), np.arange(n_classes)
        else:
            given, codes = self.estimator.predict_proba(self._input(X)), None
        codes = codes if self.codes is None else self.codes
        codes = encode(self.estimator.classes_, target.ordered) if codes is None else codes
        given = np.asarray(given, np.float64)
        if given.shape[1:] != codes.shape or not ((given >= 0) & (given <= 1 + 1e-6)).all():
            raise ValueError(
                f"{type(self.estimator).__name__}.predict_proba must return a probability for "
                f"each of the {len(codes)} classes, with no NaN; got shape {given.shape} "
                f"and values from {given.min():g} to {given.max():g}. A booster with a custom "
                "objective returns raw scores: subclass it, and turn those into probabilities in "
                "predict_proba."
            )
        proba = np.zeros((len(given), n_classes))
        proba[:, codes] = given
        return proba


@dataclass(frozen=True, eq=False)
class WrappedPredictor(Predictor):
    """A classifier fitted on all rows, or one for each fold. A label matrix has the first."""

    target: Target
    members: list[Member]
    least_probability: float = 1e-15  # A probability of 0 is raised to this.

    @property
    def estimator(self) -> Classifier:
        """The first fitted classifier."""
        return self.members[0].estimator

    @property
    def estimators(self) -> list[Classifier]:
        """The fitted classifiers."""
        return [member.estimator for member in self.members]

    @property
    def table_encoding(self) -> Encoding | None:
        first: Any = getattr(self.estimator, "best_estimator_", self.estimator)
        first = first.estimator if isinstance(first, FrozenEstimator) else first
        first = first[0] if isinstance(first, Pipeline) else first
        if hasattr(first, "__sknondecomp_fitted__"):
            return first.__sknondecomp_fitted__().predictor.table_encoding
        return encoding_of(first) if isinstance(first, TableTransformer) else None

    def with_estimators(self, estimators: list[Classifier]) -> Self:
        """Put other classifiers in; those that were there keep how they were fitted."""
        known = {id(member.estimator): member for member in self.members}
        return replace(self, members=[known.get(id(each), Member(each)) for each in estimators])

    def with_estimator(self, estimator: Classifier) -> Self:
        """Put another classifier in."""
        return self.with_estimators([estimator])

    def member_logits(self, X: Any) -> np.ndarray:
        proba = np.stack([member.proba(X, self.target) for member in self.members], axis=1)
        return to_logits(proba, self.least_probability)

    def label_proba(self, X: Any) -> np.ndarray | sparse.csr_array:
        return label_probabilities(*self.members[0].innermost(X))

    def labels_reaching(
        self, X: Any, threshold: np.ndarray, k: int | None = None
    ) -> sparse.csr_array:
        if not has_sparse_search(last_step(self.estimator)):
            return super().labels_reaching(X, threshold, k)
        model, X = self.members[0].innermost(X)
        return sparse.csr_array(model.predict_proba(X, top_k=k, threshold=threshold))

    def run_ofo(self, data: FitData, counts: LabelCounts, beta: float) -> None:
        drives_search = hasattr(last_step(self.estimator), "__sknondecomp_ofo__")
        if not drives_search or len(counts[0]) == 1:
            return super().run_ofo(data, counts, beta)
        model, X = self.members[0].innermost(data.X)
        return model.__sknondecomp_ofo__(X, data.y, data.weight, counts, beta)


@dataclass(frozen=True, eq=False)
class WrappedNetwork(Predictor):
    """One of this library's networks or a blend, whose logits are taken before its own rule."""

    estimator: Classifier

    @property
    def estimators(self) -> list[Classifier]:
        """The one fitted estimator."""
        return [self.estimator]

    @property
    def inner(self) -> Predictor:
        """The estimator's own predictor."""
        return self.estimator.__sknondecomp_fitted__().predictor

    @property
    def table_encoding(self) -> Encoding | None:
        return self.inner.table_encoding

    def member_logits(self, X: Any) -> np.ndarray:
        return self.inner.member_logits(self._rows(X))

    def logits(self, X: Any) -> np.ndarray:
        return self.inner.logits(self._rows(X))

    def _rows(self, X: Any) -> Any:
        """Have a Dataset read with the estimator's own options."""
        return self.estimator.__sknondecomp_rows__(X) if isinstance(X, DatasetRows) else X
