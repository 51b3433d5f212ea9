"""A quantifier made from any classifier."""

from typing import Any, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from sknondecomp._storage import stored_as
from sknondecomp._validation import all_or_nothing, draw_seed, forget_fit
from sknondecomp.estimators._folds import make_folds
from sknondecomp.estimators._inner import MetaClassifier
from sknondecomp.estimators._quantifier import Quantifier
from sknondecomp.measures import Measure, NegativeKLD


@stored_as("sknondecomp")
class AdjustedQuantifier(MetaClassifier, Quantifier):
    """Estimates class shares with any classifier that has probabilities.

    One copy is fitted for each fold, and all are kept: a sample is then scored by the
    very models whose held-out rates correct it.

    Parameters
    ----------
    estimator : classifier
        Any classifier or Pipeline with `predict_proba`. A FrozenEstimator is used as
        it is, and the rows of `fit` must be new to it.
    adjust : {"auto", "acc", "pacc", "emq", "hdy", "kdey", None}, default="auto"
        The correction; see `sknondecomp.prevalence.Adjuster`. None counts the labels
        of `predict`, whose rule reproduces the shares of the held-out rows.
    cv : "auto", int, float, splitter, list of splits or False, default="auto"
        The folds; "auto" is 5. False measures the rates on the training rows.
    random_state : int or RandomState, default=None
        Seeds the folds, and an inner model that has no seed.

    Attributes
    ----------
    estimators_ : list
        The fitted copies.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = AdjustedQuantifier(GaussianNB(), random_state=0).fit(X[::2], y[::2])
    >>> model.quantify(X[1::2]).round(1)
    array([0.4, 0.6])
    """

    pos_label = None

    def __init__(
        self,
        estimator: Any,
        *,
        adjust: str | None = "auto",
        cv: Any = "auto",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.adjust = adjust
        self.cv = cv
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the copies, and measure how they score each class's held-out rows.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list
            Whatever the inner model takes.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay in one fold.

        Returns
        -------
        self
        """
        self._check_adjust()
        forget_fit(self)
        X = self._check_input(X, reset=True)
        target, weight = self._read_target(X, y, sample_weight, reset=True)
        self._seed = draw_seed(self.random_state)
        cv = False if isinstance(self.estimator, FrozenEstimator) else self.cv
        folds = make_folds(cv, X, target, weight, groups, np.random.default_rng(self._seed))
        self.estimators_ = list(
            self._fit_folds(X, target, None if sample_weight is None else weight, groups, folds)
        )
        held_out = self._score_folds(self.estimators_, X, target, weight, folds[1] or folds[0])
        self._tune_rule(held_out)
        self._fit_adjuster(held_out)
        self._adjuster._warn_if_weak()
        return self

    def _get_measure(self) -> Measure:
        return NegativeKLD()

    def _member_logits(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = self._check_input(X, reset=False)
        return np.stack([self._inner_logits(model, X) for model in self.estimators_], 1)

    def _logits(self, X: Any) -> np.ndarray:
        return self._member_logits(X).mean(1)
