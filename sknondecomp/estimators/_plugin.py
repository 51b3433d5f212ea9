"""The plug-in rule: estimate probabilities, then tune the decision."""

from typing import Any, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputClassifier
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from skorch import NeuralNet

from sknondecomp._calibration import fit_calibration, to_probabilities
from sknondecomp._held_out import HeldOut, extend, summarise
from sknondecomp._labels import check_stream_classes
from sknondecomp._storage import stored_as
from sknondecomp._validation import (
    all_or_nothing,
    check_number,
    check_option,
    draw_seed,
    forget_fit,
)
from sknondecomp.estimators._base import NetworkClassifier
from sknondecomp.estimators._cross_entropy import CrossEntropyClassifier
from sknondecomp.estimators._folds import check_cv, make_folds
from sknondecomp.estimators._inner import fit_arguments, seeded_clone, working_copy
from sknondecomp.estimators._multilabel import MultiLabelRule
from sknondecomp.measures import FBeta, Measure, get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.thresholds import ofo_threshold
from sknondecomp.thresholds._search import best_threshold, check_grid


def _inner_can_stream(plugin: "PluginFClassifier") -> bool:
    inner = plugin._template()
    return hasattr(inner, "partial_fit") and not isinstance(inner, NeuralNet | FrozenEstimator)


@stored_as("sknondecomp")
class PluginFClassifier(MultiLabelRule):
    """Any probabilistic classifier, with its decision tuned on held-out rows.

    Two classes get a threshold on calibrated probabilities, and more get class
    weights. A multi-label matrix, dense or sparse, gets a threshold for each label
    (macro-F) or one for all (micro-F), as in Jasinska et al. (2016).

    Parameters
    ----------
    estimator : classifier, default=None
        Any classifier or Pipeline with `predict_proba`, or a plain skorch net. None is
        `CrossEntropyClassifier()`. This library's networks bring their own out-of-fold
        scores; other models are fitted on folds and then on all rows. A FrozenEstimator
        is used as it is, and the rows of `fit` must be new to it.
    measure : str, Measure or callable, default="f1"
        What to maximise: any measure, operating point or function of the confusion
        matrix. Multi-label targets take F-measures: "f1" is macro, "micro_f1" micro.
    tuner : {"auto", "ofo", "sto", "fta"}, default="auto"
        Online tuning (F-measures only), exact search, or search on a grid. "auto" is
        "ofo" for F-measures and otherwise "sto". Class weights have one search for all.
    grid : array-like of float, default=None
        FTA's thresholds; see `sknondecomp.thresholds.fta_threshold`.
    cv : "auto", int, float, splitter, list of splits or False, default="auto"
        The folds, or the share of rows to hold out. False tunes on the training rows.
    pos_label : label, default=None
        The positive one of two classes. By default the inner model's, else 1 for the labels
        {0, 1}, {-1, 1} or booleans, and otherwise the rarer class.
    random_state : int or RandomState, default=None
        Seeds the folds, the tuner, and an inner model that has no seed.
    verbose : int, default=0
        Above 0, show a progress bar over a network's epochs, or else over the folds.

    Attributes
    ----------
    estimator_ : classifier
        The fitted inner model.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels; for a multi-label target, the column numbers.
    pos_label_ : label or None
        The positive class, if there are two.
    threshold_ : float or ndarray of shape (n_labels,)
        The least probability at which the positive class, or each label, is predicted.
    decision_weights_ : ndarray of shape (n_classes,)
        With more classes, the factor on each probability before the greatest is taken.
    n_features_in_ : int
        Columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if X had them.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = PluginFClassifier(GaussianNB(), pos_label=0, random_state=0)
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.85
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        measure: MeasureLike = "f1",
        tuner: str = "auto",
        grid: Any = None,
        cv: Any = "auto",
        pos_label: Any = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.measure = measure
        self.tuner = tuner
        self.grid = grid
        self.cv = cv
        self.pos_label = pos_label
        self.random_state = random_state
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """Set parameters, and those of the inner model as `estimator__<name>`.

        Parameters
        ----------
        **params : dict
            Parameter names and values.

        Returns
        -------
        self
        """
        is_nested = any(name.startswith("estimator__") for name in params)
        if is_nested and params.get("estimator", self.estimator) is None:
            raise ValueError("To set its parameters, pass estimator=CrossEntropyClassifier().")
        return super().set_params(**params)

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the inner model, and tune the decision on held-out probabilities.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list
            Whatever the inner model takes.
        y : array-like of shape (n_samples,), or matrix of shape (n_samples, n_labels)
            Class labels, or a dense or sparse matrix of 0 and 1.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay in one fold.

        Returns
        -------
        self
        """
        forget_fit(self)
        X = self._check_input(X, reset=True)
        target, weight = self._read_target(X, y, sample_weight, reset=True)
        self._begin()
        self._rows_seen = len(weight)
        given = None if sample_weight is None else weight
        if isinstance(self._template(), NetworkClassifier):
            self.estimator_ = self._new_inner()
            held_out = self.estimator_._fit(
                X, self._target_for(self.estimator_, target), given, groups
            )
            held_out = *held_out[:2], held_out[2] * weight[weight > 0].mean()
            if self._is_multilabel:
                self._tune_network_labels(held_out)
                return self
        else:
            cv = False if isinstance(self.estimator, FrozenEstimator) else self.cv
            auto = self._auto_label_folds(target) if self._is_multilabel else 5
            folds = make_folds(
                cv, X, target, weight, groups, np.random.default_rng(self._seed), auto
            )
            self.estimator_ = self._fit_inner(X, target, given, groups)
            models = (
                self._fit_folds(X, target, given, groups, folds) if folds[1] else [self.estimator_]
            )
            if self._is_multilabel:
                self._tune_fold_labels(models, X, target, weight, folds[1] or folds[0])
                return self
            held_out = self._score_folds(models, X, target, weight, folds[1] or folds[0])
        self._warn_if_useless(self._tune_rule(held_out))
        self._recent = summarise(held_out)
        return self

    @available_if(_inner_can_stream)
    @all_or_nothing
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Tune the decision on a chunk's scores, and then train the inner model on it.

        A refused chunk leaves the model as it was.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            New rows.
        y : array-like of shape (n_samples,), or matrix of shape (n_samples, n_labels)
            Their labels, which may all be of one class.
        classes : array-like, default=None
            All the labels of the stream; needed on the first call, unless y is a matrix.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        self
        """
        first = check_stream_classes(getattr(self, "classes_", None), y, classes)
        X = self._check_input(X, reset=first)
        target, weight = self._read_target(X, y, sample_weight, reset=first, classes=classes)
        if first:
            self._begin()
        self._rows_seen += len(weight)
        if not first and self._is_multilabel:
            self._update_labels(X, target, weight, max(self._rows_seen / 2, len(weight)))
        elif not first:
            self._carry_on((self._logits(X), target, weight), self._rows_seen)
        model = self._new_inner() if first else working_copy(self.estimator_)
        options = fit_arguments(
            model, None if sample_weight is None else weight, None, "partial_fit"
        )
        by_label = isinstance(model, MultiOutputClassifier)
        options["classes"] = [[0, 1]] * len(self.classes_) if by_label else self.classes_
        self.estimator_ = model.partial_fit(X, self._target_for(model, target), **options)
        return self

    @all_or_nothing
    def update_threshold(
        self, X: Any, y: Any, *, half_life: float | None = None, sample_weight: Any = None
    ) -> Self:
        """Move the decision to suit newly labelled rows; the probabilities stay as they are.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows that the model has not trained on, oldest first.
        y : array-like of shape (n_samples,), or matrix of shape (n_samples, n_labels)
            Their labels.
        half_life : float, default=None
            Earlier rows count half as much after this many more; None forgets nothing.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        check_number("half_life", half_life, 0, strict=True, also=[None])
        X = self._check_input(X, reset=False)
        target, weight = self._read_target(X, y, sample_weight, reset=False)
        if self._is_multilabel:
            self._update_labels(X, target, weight, half_life)
            return self
        self._recent = recent = extend(self._recent, (self._logits(X), target, weight), half_life)
        if len(self.classes_) > 2:
            self._tune_class_weights(to_probabilities(recent[0], self._calibration), *recent[1:])
        elif len(np.unique(recent[1])) == 2:
            self.threshold_ = self._threshold_after_drift(recent)
        return self

    def _threshold_after_drift(self, recent: HeldOut) -> float:
        """Tune on recalibrated scores, and express the result in the model's own.

        When the positive share rises, OFO on stale probabilities would raise the
        threshold, where it has to fall.
        """
        slope, intercept = fit_calibration(*recent)
        proba = to_probabilities(recent[0], (slope, intercept))[:, 1]
        threshold = np.clip(
            self._choose_threshold(recent[1] == 1, proba, recent[2]), 1e-15, 1 - 1e-15
        )
        boundary = (np.log(threshold / (1 - threshold)) - intercept) / slope
        return float(to_probabilities(boundary, self._calibration)[1])

    def _template(self) -> Any:
        return CrossEntropyClassifier() if self.estimator is None else self.estimator

    def _get_measure(self) -> Measure:
        return get_measure(self.measure)

    def _begin(self) -> None:
        """Check the parameters, and start with an untuned rule."""
        check_option("tuner", self.tuner, ("auto", "ofo", "sto", "fta"))
        check_cv(self.cv)
        is_f = isinstance(self._measure, FBeta) and (
            self._is_multilabel or len(self.classes_) > 2 or self._measure.average == "auto"
        )
        self._tuner = self.tuner if self.tuner != "auto" else "ofo" if is_f else "sto"
        if self._tuner == "ofo" and not is_f:
            raise ValueError(
                f'tuner="ofo" is for F-measures of one class or label, not {self._measure.name}. '
                'Use "sto" or "fta".'
            )
        if self.grid is not None:
            if self._tuner != "fta":
                raise ValueError('grid is used only by tuner="fta". Set that, or drop grid.')
            check_grid(self.grid)
        self._seed = draw_seed(self.random_state)
        self._rows_seen = 0
        self._least_probability = 1e-15
        self._set_plain_rule()

    def _new_inner(self) -> Any:
        model = seeded_clone(self._template(), self._seed)
        if isinstance(model, NetworkClassifier):
            if not isinstance(self.cv, str):
                model.set_params(cv=self.cv)
            if self.estimator is None:
                model.set_params(measure=self.measure)
            model.set_params(pos_label=self.pos_label_, verbose=self.verbose or model.verbose)
        return model

    def _choose_threshold(
        self, positive: np.ndarray, proba: np.ndarray, weight: np.ndarray
    ) -> float:
        measure = self._bound_measure()
        if self._tuner == "ofo" and isinstance(measure, FBeta):
            return ofo_threshold(
                positive, proba, beta=measure.beta, sample_weight=weight, random_state=self._seed
            )
        grid = check_grid(self.grid) if self._tuner == "fta" else None
        return best_threshold(measure, positive, proba, weight, grid)[0]

    def _logits(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if isinstance(self.estimator_, NetworkClassifier):
            return self.estimator_._logits(X)
        return self._inner_logits(self.estimator_, self._check_input(X, reset=False))
