"""The base of all estimators: read the rows, check them, train a predictor, and tune a rule."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sknondecomp._checks import audit
from sknondecomp._checks.order import ClassOrder
from sknondecomp._checks.profile import ClassProfile
from sknondecomp._checks.samples import by_samples
from sknondecomp._checks.time import ranges_that_matter
from sknondecomp._checks.weights import warn_of_balancing
from sknondecomp._data import FitData, OutOfFoldScores, Target
from sknondecomp._data.reading import labels_of, read_data, read_validation
from sknondecomp._data.tags import unambiguous
from sknondecomp._data.target import require_classes
from sknondecomp._decision import LabelRule, Rule, RuleConfig, fit_rule, retuning
from sknondecomp._decision.forecast import ExpectedScore, expected_score
from sknondecomp._decision.guarantees import certify_threshold, is_guarantee, set_aside
from sknondecomp._distributed import SINGLE_PROCESS, Communicator, connect
from sknondecomp._predictors import Predictor
from sknondecomp._storage import VersionedState
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.frames import Columns, as_rows
from sknondecomp._utils.validation import check_number, check_sparse, draw_seed
from sknondecomp._utils.warnings import warn
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.measures import Measure, get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.metrics import measure_score
from sknondecomp.prevalence._groups import are_samples
from sknondecomp.prevalence._quantify import require_rows
from sknondecomp.tables._report import ShowsColumns


@dataclass(frozen=True)
class FitOptions:
    """What an estimator's parameters ask of the shared `fit`."""

    pos_label: Any = None
    takes_labels: bool = False  # a matrix of them, or tags
    distributed: bool = False
    warm_start: bool = False
    is_frozen: bool = False  # Nothing is trained, so every row is held out.
    is_pairwise: bool = False  # The columns of X are its rows, so none can be dropped.
    stops_on_validation: bool = True  # or X_val only calibrates, and is as good as new
    tunes_on_training_rows: bool = True  # with cv=False; otherwise the raw logits then decide


def _tunes(estimator: "Estimator") -> bool:
    return estimator._tunes_rule


class Estimator(VersionedState, ShowsColumns, ClassifierMixin, BaseEstimator):
    """Holds what was fitted. A subclass supplies the four methods that raise here."""

    measure: MeasureLike
    cv: Any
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

    def _options(self) -> FitOptions:
        raise NotImplementedError

    def _check_params(self) -> None:
        raise NotImplementedError

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        """Return the rule's settings, or refuse the target."""
        raise NotImplementedError

    def _trainer(self, config: RuleConfig, start: Predictor | None) -> Any:
        """Return the `Trainer` of a new predictor, or of one that goes on from `start`."""
        raise NotImplementedError

    # Fitting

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
            validation set serves for early stopping, the calibration and the threshold.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n), default=None
            For DAMEClassifier and DUPLEClassifier, each row's subgroup, as in fairlearn. Each
            subgroup's rates on the held-out rows are then in `subgroup_rates_`. `predict` never
            needs it.

        Returns
        -------
        self
        """
        return self._fit(
            X, y, sample_weight, groups, {}, (X_val, y_val, sample_weight_val), sensitive_features
        )

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        params: dict[str, Any],
        validation: tuple[Any, Any, Any],
        sensitive_features: Any = None,
    ) -> Self:
        options = self._options()
        start = getattr(self, "_fitted", None) if options.warm_start else None
        with connect(options.distributed) as comm:
            # Read
            self._check_params()
            data = self._read(X, y, sample_weight, start, comm=comm)
            seed = comm.first(draw_seed(self.random_state))
            data = replace(data, cv=self.cv, groups=groups, params=params, seed=seed)
            if any(part is not None for part in validation):
                X_val = None if validation[0] is None else self._rows(validation[0])
                rows = read_validation(data, X_val, *validation[1:], type(self).__name__)
                data = replace(data, validation=rows)
            config, n_rows = self._rule_config(data.target, seed), len(data.weight)
            data = self._with_subgroups(data, config, sensitive_features)

            # Check
            self._check_shards(data, config, start)
            if config.adjust == "groups":
                data = by_samples(data, is_held_out=self.cv is not False or options.is_frozen)
            elif config.adjust == "auto" and are_samples(data.group_codes(), data.y, data.weight):
                data = replace(data, in_blocks=True)
            warn_of_balancing(data, config.objective() if config.search else None)
            time_ranges: Any = ()
            seen = None
            if not (options.is_frozen or options.is_pairwise):
                data, time_ranges, seen = audit(data, holds_out=self.cv is not False)
            reserve = None
            if config.search and is_guarantee(config.objective()):
                data, reserve = _with_reserve(data, options)

            # Train and decide
            fitted, held_out = self._train(data, config, start)
            if reserve is not None:
                rule = certify_threshold(fitted.rule, fitted.predictor.scored(reserve))
                fitted = replace(fitted, rule=rule)
            fitted.rule.review(held_out)
            score = partial(fitted.rule.proba, fitted.predictor)
            ranges = ranges_that_matter(time_ranges, data, fitted.predictor.table_encoding, score)
            proba = fitted.rule.out_of_fold_proba(held_out, n_rows)
            fitted = replace(fitted, time_ranges=ranges, out_of_fold_proba=proba, seen=seen)
            if config.adjust == "auto" and not options.is_pairwise:
                profile = ClassProfile.fit(data, held_out.variance_inflation()[:-1])
                fitted = replace(fitted, profile=profile)
        self._fitted = fitted  # One assignment, so that a failed fit changes nothing.
        return self

    def _train(
        self, data: FitData, config: RuleConfig, start: FittedState | None
    ) -> tuple[FittedState, OutOfFoldScores]:
        trainer = self._trainer(config, start.predictor if start else None)
        return self._decide(data, config, *trainer.fit(data))

    def _decide(
        self, data: FitData, config: RuleConfig, predictor: Predictor, held_out: OutOfFoldScores
    ) -> tuple[FittedState, OutOfFoldScores]:
        options = self._options()
        if data.validation is not None:
            held_out = replace(predictor.scored(data.validation), rows=None)
        elif self.cv is False and not options.is_frozen:
            held_out = replace(held_out, was_trained_on=True)
        if held_out.was_trained_on and not options.tunes_on_training_rows:
            rule = fit_rule(config).adjusted(held_out)
        else:
            rule = fit_rule(config, held_out)
        n_rows = int(data.comm.sum(len(data.weight)))
        return FittedState(Columns.of(data.X), predictor, rule, n_rows, data.weight_unit), held_out

    def _with_subgroups(self, data: FitData, config: RuleConfig, given: Any) -> FitData:
        if given is not None:
            raise ValueError(
                f"{type(self).__name__} cannot train for subgroups. Use DAMEClassifier or "
                "DUPLEClassifier, or leave sensitive_features out."
            )
        return data

    def _check_shards(self, data: FitData, config: RuleConfig, start: FittedState | None) -> None:
        comm, columns = data.comm, Columns.of(data.X)
        comm.require_same_params(self.get_params())
        comm.require_same("columns", columns.count if columns.names is None else [*columns.names])
        comm.require_same("use of groups", data.groups is not None)
        comm.refuse(
            {
                "a warm start": start,
                'adjust="groups"': config.adjust == "groups",
                "confidence=": is_guarantee(config.objective()),
                "X_val": data.validation,
                "a splitter as cv": not isinstance(data.cv, str | Real),
            }
        )

    def _partial_fit(
        self, X: Any, y: Any, classes: Any, sample_weight: Any, params: dict[str, Any]
    ) -> Self:
        """Retune the rule on a chunk's scores, and then train the predictor on it."""
        self._check_params()
        if is_guarantee(get_measure(self.measure)):
            raise ValueError(
                "A guarantee is for one model, and partial_fit changes it. Call partial_fit "
                "with a measure that has no confidence=. Afterwards, set the measure with "
                "confidence= and call update_threshold(X, y) on new rows."
            )
        if self._options().distributed:
            raise ValueError("partial_fit trains in one process. Set distributed=False first.")
        if getattr(self, "adjust", None) == "groups":
            raise ValueError('partial_fit has no groups to learn from. Use fit, or adjust="auto".')
        start: FittedState | None = getattr(self, "_fitted", None)
        require_classes(y, classes) if start is None else start.target.check_classes(classes)
        data = replace(self._read(X, y, sample_weight, start, classes), params=params)
        order = start.order if start else None
        if not data.target.is_matrix:
            order = (order or ClassOrder(np.zeros(len(data.target.classes), int))).followed_by(data)
        fitted = self._stream(data, start)[0]
        fitted.rule.review_update()
        self._fitted = replace(fitted, order=order)
        return self

    def _stream(
        self, data: FitData, start: FittedState | None
    ) -> tuple[FittedState, OutOfFoldScores | None]:
        rows_seen = len(data.weight) + (start.rows_seen if start else 0)
        if start is None:  # an untrained model's scores say nothing about a trained one's
            data = replace(data, seed=draw_seed(self.random_state))
            rule = fit_rule(self._rule_config(data.target, data.seed))
        elif (rule := self._present_rule()).config.search:
            rule = rule.streamed(start.predictor, data, rows_seen)
        trainer = self._trainer(rule.config, start.predictor if start else None)
        predictor, held_out = trainer.update(data)
        if held_out is not None:  # a refit, of which the older scores say nothing
            rule = fit_rule(rule.config, held_out)
        columns = start.columns if start else Columns.of(data.X)
        return FittedState(columns, predictor, rule, rows_seen, data.weight_unit), held_out

    # Reading

    def _rows(self, X: Any, fitted: FittedState | None = None) -> Any:
        """Return X as something that has rows, and the fitted columns if there are any."""
        check_sparse(X := as_rows(X))
        if fitted is not None:
            fitted.columns.check(X, type(self).__name__)
        return X

    def _new_rows(self, X: Any) -> Any:
        X = self._rows(X, fitted := self.__sknondecomp_fitted__())
        for time_range in fitted.time_ranges:
            time_range.check(X)
        return X

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        fitted: FittedState | None,
        classes: Any = None,
        comm: Communicator = SINGLE_PROCESS,
    ) -> FitData:
        options = self._options()
        data = read_data(
            self._rows(X, fitted),
            y,
            sample_weight,
            target=fitted.target if fitted else None,
            weight_unit=fitted.weight_unit if fitted else None,
            takes_labels=options.takes_labels,
            pos_label=options.pos_label,
            measure=get_measure(self.measure),
            classes=classes,
            comm=comm,
        )
        if fitted is None and data.target.positive is None and self.pos_label is not None:
            warn(f"pos_label is ignored: y has {data.target.n_outputs} classes.", ParameterWarning)
        return replace(data, seed=fitted.rule.config.seed) if fitted else data

    # Predicting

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
        X = self._new_rows(X)
        return self._fitted.rule.proba(self._fitted.predictor, X)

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
            above 0 exactly where `predict` gives `classes_[1]`. With more classes, it is
            `log(predict_proba(X) * decision_weights_)`. For a multi-label target, it is above 0 for
            the predicted labels. If that target was sparse and the thresholds are tuned, the result
            is sparse and stores only the predicted labels.
        """
        rule = self.__sknondecomp_fitted__().rule
        if isinstance(rule, LabelRule) and rule.is_searched:
            return rule.searched_margins(self._fitted.predictor, self._new_rows(X))
        return rule.margins(self.predict_proba(X))

    def predict(self, X: Any, costs: Any = None) -> Any:
        """Predict the positive class where its probability reaches `threshold_`.

        With more than two classes, predict the class that maximises its probability times its entry
        in `decision_weights_`.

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
            rule = self.__sknondecomp_fitted__().class_rule("costs")
            return rule.cheapest(self._fitted.predictor, self._new_rows(X), costs)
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
            measure=self.measure,
            pos_label=self.pos_label_,
            labels=self.classes_,
            sample_weight=sample_weight,
        )

    # Retuning

    @available_if(_tunes)
    def expected_score(
        self, X: Any = None, *, measure: MeasureLike | None = None, confidence: float = 0.9
    ) -> ExpectedScore:
        """Estimate what the present decisions will score, with an interval and no new labels.

        Parameters
        ----------
        X : array-like, frame or sparse matrix, default=None
            An unlabelled sample to estimate the score for. It is assumed to differ from the
            training data only in its class prevalences. Without X, the estimate is for new rows
            that resemble the held-out ones. The estimate corrects for the optimism of a threshold
            that was tuned on those same rows, and it takes their groups and weights into account.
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
        """
        fitted = self.__sknondecomp_fitted__()
        check_number("confidence", confidence, 0, 1, strict=True)
        rule = fitted.class_rule("expected_score")
        if isinstance(X, str | Measure):
            raise TypeError(f"X must be rows. Pass a measure by keyword, as measure={X!r}.")
        if measure is None and not rule.config.goal:  # It may have been set since the tuning.
            measure = self.measure
        return expected_score(rule, fitted.predictor, self._sample(X), measure, confidence)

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
        them all. With X alone, the threshold adapts to that sample's estimated prevalences, the
        more so the surer that estimate is. This assumes that only the prevalences have changed, and
        it replaces the effect of any earlier unlabelled sample. With no arguments, the threshold is
        tuned on the stored rows, which is useful after you change `measure`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix, default=None
            Rows that the model has not trained on, oldest first. With y, the rows of `fit` raise an
            error.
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
        """
        fitted = self.__sknondecomp_fitted__()
        check_number("half_life", half_life, 0, strict=True, also=[None])
        fitted = replace(fitted, rule=self._present_rule())
        if X is not None and y is not None:
            if fitted.rule.config.adjust is not None:
                retuning.review_for_quantifier(fitted.rule, y)
            data = self._read(X, y, sample_weight, fitted)
            if fitted.seen is not None:
                fitted.seen.require_new(data)
            rule = retuning.with_labels(fitted.rule, fitted.predictor, data, half_life)
            fitted = replace(fitted, weight_unit=data.weight_unit)
        elif any(value is not None for value in (y, half_life, sample_weight)):
            raise ValueError("y, half_life and sample_weight are for labelled rows. Pass X and y.")
        else:
            rule = fitted.class_rule("update_threshold without labels")
            rule = retuning.without_labels(rule, fitted.predictor, self._sample(X))
        rule.review_update()
        self._fitted = fitted.with_rule(rule)
        return self

    def _sample(self, X: Any) -> Any:
        if X is not None:
            require_rows(X)
        return None if X is None else self._new_rows(X)

    def _present_rule(self) -> Rule:
        """Return the fitted rule, set to be retuned for the present parameters."""
        rule, positive = self._fitted.rule, self._fitted.target.positive
        if positive is not None and self.pos_label not in (None, positive):
            raise ValueError(
                f"pos_label has changed to {self.pos_label!r}, but the model was fitted with "
                f"'{positive}' as the positive class. Set it back, or fit a new model."
            )
        return rule.reconfigured(self._rule_config(rule.config.target, rule.config.seed))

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

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sknondecomp_fitted__(self) -> FittedState:
        """Give the model and the rule to the rest of this library."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fitted


def _with_reserve(data: FitData, options: FitOptions) -> tuple[FitData, FitData]:
    """Return the rows to fit, and rows that the predictor will not see, for a guarantee."""
    # Rows that only calibrate are as good as new, since calibration keeps their ranking.
    if options.is_frozen or (data.validation and not options.stops_on_validation):
        return data, data.validation or data
    if options.is_pairwise:
        raise ValueError("Pairwise input cannot set rows aside for a guarantee. Pass X_val.")
    return set_aside(data)
