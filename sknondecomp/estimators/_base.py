"""The public methods of all estimators. Each job behind them has a file of its own."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sknondecomp._data import FitData, OutOfFoldScores, Target
from sknondecomp._data.reading import labels_of
from sknondecomp._data.tags import unambiguous
from sknondecomp._decision import ClassRule, RuleConfig
from sknondecomp._decision.forecast import ExpectedScore, period_scores
from sknondecomp._distributed import connect
from sknondecomp._predictors import Predictor
from sknondecomp._storage import VersionedState
from sknondecomp._training import Trainer
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.frames import as_rows
from sknondecomp._utils.validation import check_sparse
from sknondecomp.estimators import _fitting, _retuning
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.estimators._fitting import FitArguments
from sknondecomp.estimators._learner import FitOptions, Learner
from sknondecomp.estimators._predicting import Predictions
from sknondecomp.estimators._streaming import partial_fit
from sknondecomp.estimators._summary import decisions_html
from sknondecomp.measures import get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.metrics import measure_score
from sknondecomp.tables._report import ShowsColumns


def _tunes(estimator: "Estimator") -> bool:
    return estimator._tunes_rule


class Estimator(VersionedState, ShowsColumns, ClassifierMixin, BaseEstimator):
    """Holds what was fitted. A subclass supplies the four methods that raise here."""

    measure: MeasureLike
    cv: Any
    time: str | int | None
    pos_label: Any
    random_state: Any
    _fitted: FittedState
    _tunes_rule = True  # The baselines and the blend decide from their raw scores.
    __metadata_request__predict = {"costs": True}  # noqa: RUF012

    classes_ = FittedAttribute("_fitted.rule.config.target.classes")
    pos_label_ = FittedAttribute("_fitted.rule.config.target.positive", may_be_none=True)
    threshold_ = FittedAttribute("_fitted.rule.threshold")
    decision_weights_ = FittedAttribute("_fitted.rule.weights")
    out_of_fold_proba_ = FittedAttribute("_fitted.out_of_fold_proba")
    columns_ = FittedAttribute("_fitted.column_report")
    n_features_in_ = FittedAttribute("_fitted.columns.count")
    feature_names_in_ = FittedAttribute("_fitted.columns.names")

    @property
    def backtest_scores_(self) -> np.ndarray:
        """The measure of the present decisions in each backtest, or in at least three periods."""
        rule = getattr(getattr(self, "_fitted", None), "rule", None)
        if not (isinstance(rule, ClassRule) and rule.later and rule.later.are_backtests):
            raise AttributeError(
                "backtest_scores_ needs a fit with time= or forward splits, and a tuned decision "
                "for one class per row."
            )
        return period_scores(rule)

    def _options(self) -> FitOptions:
        raise NotImplementedError

    def _check_params(self) -> None:
        raise NotImplementedError

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        """Return the rule's settings, or refuse the target."""
        raise NotImplementedError

    def _trainer(self, config: RuleConfig, start: Predictor | None) -> Trainer:
        """Return the `Trainer` of a new predictor, or of one that goes on from `start`."""
        raise NotImplementedError

    def __sknondecomp_rows__(self, X: Any) -> Any:
        """Return X as the predictor takes it, for a wrapper."""
        return self._rows(X)

    def _rows(self, X: Any) -> Any:
        """Return X as something that has rows."""
        check_sparse(X := as_rows(X))
        return X

    def _train(
        self, trainer: Trainer, data: FitData, config: RuleConfig
    ) -> tuple[FittedState, OutOfFoldScores]:
        return _fitting.decide(trainer, data, config, *trainer.fit(data))

    def _learner(self) -> Learner:
        hooks = self._rows, self._rule_config, self._trainer, self._train
        params = self.get_params() | {
            "pos_label": self.pos_label,
            "random_state": self.random_state,
        }
        return Learner(type(self).__name__, params, self.measure, self._options(), *hooks)

    def _predictions(self) -> Predictions:
        return Predictions(type(self).__name__, self._rows, self.__sknondecomp_fitted__())

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        sensitive_features: Any = None,
    ) -> Self:
        """Train the model, and tune the decision on held-out rows.

        If this fails or is interrupted, the estimator keeps its earlier state.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The built-in network takes a raw table. Your own module takes an array, or a dict or
            SliceDict of arrays, which it receives as keyword arguments. Either kind of network also
            takes a map-style torch Dataset, which is read again in each epoch.
        y : array-like of shape (n_samples,), or matrix of shape (n_samples, n_labels)
            Class labels or, where the estimator takes them, tags or a matrix of 0 and 1. None if
            X is a Dataset of (x, y) pairs.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights, for training, calibration and the threshold.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay in one fold.
        X_val, y_val, sample_weight_val : array-like, default=None
            A validation set to use in place of folds. Every member then trains on all of X. The
            validation set serves for early stopping, the calibration and the threshold. With
            `time`, it must follow X. It is then a backtest, and the model trains on it too.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n), default=None
            For DAMEClassifier and DUPLEClassifier, each row's subgroup, as in fairlearn. Each
            subgroup's rates on the held-out rows are then in `subgroup_rates_`. `predict` never
            needs it.

        Returns
        -------
        self

        Notes
        -----
        A row's out-of-fold score comes from one member, while new rows get the mean of all members.
        That mean is less noisy, so fewer new rows have extreme scores, and a threshold that was
        tuned on single members would flag too few of them. Before the tuning, the out-of-fold
        scores are therefore shrunk to match the spread of the mean. Within each class, a regression
        predicts a row's out-of-fold score from the other members' mean score for that row. The
        residual is then reduced by the part that is due to noise between members, which is
        estimated from how much the other members disagree.

        For an operating point, DAME and DUPLE first find its threshold. They then train with the
        costs of false positives and false negatives for which that threshold is the best one.

        With backtests, the probabilities are calibrated on the deployed model's own folds. The
        threshold moves halfway, in log-odds and by at most 0.5, from the best one for those folds
        to the best one for the backtests. Budgets, bounds, a quantifier's adjustment, the
        thresholds of many labels and `out_of_fold_proba_` come from the backtests alone. A split is
        skipped if its earlier rows lack a second class, and the test rows of fewer than three
        splits are cut into at least three periods.

        Weights are relative, so multiplying all of them by a constant changes nothing. A wrapped
        model gets them divided by the median weight of the lightest class. Later calls of
        `partial_fit` and `update_threshold` divide their weights by the same number, and give
        unweighted rows a weight of 1 after that division. If the classes' weights differ by more
        than a factor of 2, the calibration is fitted on nearly equal weights and its intercept is
        then corrected, as in a case-control study.
        """
        validation = X_val, y_val, sample_weight_val
        return self._fit(
            FitArguments(X, y, sample_weight, groups, validation, sensitive_features, {})
        )

    def _fit(self, given: FitArguments) -> Self:
        options = self._options()
        start = getattr(self, "_fitted", None) if options.warm_start else None
        with connect(options.distributed) as comm:  # One process's error then reaches all.
            self._check_params()
            fitted = _fitting.fit(self._learner(), given, start, comm)
        self._fitted = fitted  # One assignment, so that a failed fit changes nothing.
        return self

    def _partial_fit(
        self, X: Any, y: Any, classes: Any, sample_weight: Any, params: dict[str, Any]
    ) -> Self:
        self._check_params()
        start = getattr(self, "_fitted", None)
        self._fitted = partial_fit(self._learner(), start, X, y, classes, sample_weight, params)
        return self

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class or label.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows with the same columns as in `fit`.

        Returns
        -------
        ndarray or sparse array of shape (n_samples, n_classes)
            Columns are in `classes_` order. For a multi-label target, the probabilities are not
            calibrated, and they are sparse if the underlying model returns them so.
        """
        return self._predictions().proba(X)

    def decision_function(self, X: Any) -> Any:
        """Return scores that agree with `predict`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows with the same columns as in `fit`.

        Returns
        -------
        ndarray or sparse array of shape (n_samples,) or (n_samples, n_classes)
            With two classes, this is the row's log-odds minus the log-odds of the threshold. It is
            above 0 exactly where `predict` gives `classes_[1]`. With more classes, it is the
            logarithm of each class's gain, which `predict` maximises. For a multi-label target, it
            is above 0 for the predicted labels. If that target was sparse and the thresholds are
            tuned, the result is sparse and stores only the predicted labels.
        """
        return self._predictions().margins(X, self.predict_proba)

    def predict(self, X: Any, costs: Any = None) -> Any:
        """Predict the positive class where its probability reaches `threshold_`.

        With more than two classes, predict the class that maximises its probability times its entry
        in `decision_weights_`. Where it matters which mistake is made, that attribute is a matrix
        of gains, and the class maximises `predict_proba(X) @ decision_weights_`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows with the same columns as in `fit`.
        costs : array-like of shape (n_classes, n_classes) or (n_samples, ...), default=None
            If given, predict the class of least expected cost instead. Each row of the matrix is a
            true class and each column a predicted one, in `classes_` order. A pandas frame is read
            by its labels. A 3-D array gives one matrix per sample.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels; for a multi-label target, a matrix of 0 and 1, or lists of tags as in `fit`.
        """
        if costs is not None:
            return self._predictions().cheapest(X, costs)
        return self.__sknondecomp_fitted__().rule.labels(self.decision_function(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the estimator's own measure on these rows; greater is better.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows with the same columns as in `fit`.
        y : array-like of shape (n_samples,)
            Their labels; None if X is a Dataset of (x, y) pairs.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        float
        """
        return measure_score(
            labels_of(as_rows(X), y),
            unambiguous(self.predict(X)),
            measure=get_measure(self.measure)._with_order(
                self.__sknondecomp_fitted__().target.order
            ),
            pos_label=self.pos_label_,
            labels=self.classes_,
            sample_weight=sample_weight,
        )

    @available_if(_tunes)
    def expected_score(
        self, X: Any = None, *, measure: MeasureLike | None = None, confidence: float = 0.9
    ) -> ExpectedScore:
        """Estimate what the present decisions will score, with an interval and no new labels.

        Parameters
        ----------
        X : array-like, frame or sparse matrix, default=None
            An unlabelled sample to estimate the score for. The interval is wide unless the sample
            differs from the training data in its prevalences alone. Without X, the estimate is for
            the next period if the table has dates or `cv` splits forward, and allows for the
            variation between periods. Otherwise it is for new rows like the held-out ones, and
            allows for their groups and weights, and for the tuning of the threshold on them.
        measure : str, Measure or callable, default=None
            Any measure, or "precision", "recall" or "flagged_share"; by default the model's own.
            With more than two classes, precision and recall are means over the classes.
        confidence : float, default=0.9
            The confidence level of the interval.

        Returns
        -------
        named tuple of (value, low, high)
            For an operating point, these describe the rate that is maximised, such as the recall of
            `RecallAtPrecision`. The attribute `bound_probability` is then the probability that the
            bound is met.

        Notes
        -----
        After backtests, the value is their mean, in which later ones count for more. The interval
        is Student's prediction interval, and assumes some drift even if the backtests happen to
        agree.

        If X is a mixture of the training classes, the forecast comes from its estimated
        prevalences. Otherwise it comes from the sample's own probabilities, with a wide interval. A
        model with `cv=False` has no held-out rows, and so no forecast.
        """
        return _retuning.expected_score(self._predictions(), X, measure, self.measure, confidence)

    @available_if(_tunes)
    def update_threshold(
        self,
        X: Any = None,
        y: Any = None,
        *,
        half_life: float | None = None,
        sample_weight: Any = None,
    ) -> Self:
        """Tune the decision again, for the present `measure`; the probabilities stay as they are.

        With X and y, the new rows are added to the held-out rows, and the threshold is tuned on
        them all. With X alone, the threshold adapts to that sample's estimated prevalences, as far
        as that estimate is sure and the sample looks like a mixture of the training classes. That
        replaces the effect of any earlier unlabelled sample. With no arguments, the threshold is
        tuned on the stored rows, which is useful after you change `measure`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix, default=None
            Rows that the model has not trained on, oldest first. With y, the table of `fit` raises
            an error.
        y : array-like of shape (n_samples,), or matrix of labels, default=None
            Their labels.
        half_life : float, default=None
            The weight of a labelled row halves each time that this many newer rows have been added.
            With None, all rows keep their weights.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the labelled rows.

        Returns
        -------
        self

        Notes
        -----
        Without labels, the update ignores a shift of under 1.6 standard errors, or one that is no
        larger than its own errors in earlier periods, and shrinks a larger one a little. Each call
        starts again from the labelled rows, so repeated calls do not add up.

        For dated data, labelled rows become the newest period. A batch under half a period's size
        enters the forecast only when later batches fill it up. One of under 20 rows joins the last
        period, so that no stored period singles a row out.
        """
        new = self._predictions()
        self._fitted = _retuning.update_threshold(
            self._learner(), new, X, y, half_life, sample_weight
        )
        return self

    # For scikit-learn, and the rest of this library

    def get_metadata_routing(self) -> Any:
        """Describe which metadata this estimator takes; groups, if it needs them.

        Returns
        -------
        MetadataRequest
        """
        request = super().get_metadata_routing()
        splitter = get_routing_for_object(self.cv)
        # A search may set a quantifier's adjust="groups" after it has routed them.
        needs_groups = hasattr(self, "adjust") or splitter.consumes("split", ["groups"])
        if needs_groups and request.fit.requests.get("groups", False) is None:
            request.fit.add_request(param="groups", alias=True)
        return request

    def _fitted_html(self) -> str:
        return decisions_html(self) + super()._fitted_html()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sknondecomp_fitted__(self) -> FittedState:
        """Give the model and the rule to the rest of this library."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fitted
