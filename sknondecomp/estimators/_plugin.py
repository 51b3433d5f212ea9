"""The plug-in rule: estimate probabilities, then tune the decision."""

from typing import Any, Self

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metaestimators import available_if

from sknondecomp._data import Target
from sknondecomp._decision import RuleConfig
from sknondecomp._predictors.wrapped import Classifier
from sknondecomp._storage import stored_as
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.by_name import by_name
from sknondecomp._utils.nets import is_skorch_net
from sknondecomp._utils.validation import check_number, check_option, check_thresholds
from sknondecomp._utils.warnings import warn
from sknondecomp._utils.wrappers import tags_of
from sknondecomp.estimators._blend import BlendClassifier
from sknondecomp.estimators._cross_entropy import CrossEntropyClassifier
from sknondecomp.estimators._network import NetworkEstimator
from sknondecomp.estimators._wrapper import Wrapper, is_own
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.measures import FBeta, Measure, get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.thresholds._multilabel import label_search
from sknondecomp.thresholds._search import check_grid


@stored_as("sknondecomp")
class PluginFClassifier(Wrapper):
    """Any probabilistic classifier, with its decision tuned on held-out rows.

    For two classes, it tunes a threshold on calibrated probabilities. For more classes, it tunes a
    weight for each class's probability. For a multi-label target, it tunes one threshold per label
    (macro-F) or one for all labels (micro-F), as in Jasinska et al. (2016). A multi-label target is
    a dense or sparse matrix, or each row's list or set of tags. If it is tags, `predict` returns
    lists of tags.

    Parameters
    ----------
    estimator : classifier or "precomputed", default=None
        Any classifier or Pipeline with `predict_proba`, or a plain skorch net. The default is
        `CrossEntropyClassifier()`. This library's networks and blends produce out-of-fold scores in
        one fit. Other models are fitted on folds and then on all rows. A FrozenEstimator is not
        refitted, so pass `fit` only rows that it was not trained on. With "precomputed", X holds
        scores in place of features, as probabilities or logits: a column for each class or label in
        sorted order, or one for the positive class. They too must come from such rows.
    measure : str, Measure or callable, default="f1"
        What to maximise: any measure, operating point or function of the confusion matrix. For a
        multi-label target, the measure is averaged over the labels, so "f1" is macro-F1. "micro_f1"
        and operating points are computed from the pooled counts of all labels.
    tuner : {"auto", "ofo", "sto", "fta"}, default="auto"
        How to find the threshold. "ofo" tunes it online, for F-measures only, "sto" is an exact
        search, and "fta" searches `grid`. For this library's networks, "auto" maximises the measure
        of counts that are smoothed by the calibrated probabilities. For other models, it does so
        for costs and for ratios such as F, and otherwise uses "sto". At an operating point, "auto"
        leaves a small margin to the bound. For a multi-label F-measure, it uses "ofo". A multiclass
        target has no threshold, and accepts only "auto".
    grid : array-like of float, default=None
        The candidate thresholds for `tuner="fta"`; see `sknondecomp.thresholds.fta_threshold`.
    top_k : int, default=None
        For a multi-label target, predict exactly this many labels per row. They are chosen to
        maximise the measure.
    column_kinds : dict, default=None
        How a network or a blend reads some columns of a raw table, as in `DAMEClassifier`.
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        Monotonic constraints for an inner network or blend, as in `DAMEClassifier`.
    cv : "auto", int, float, splitter, list of splits or False, default="auto"
        The cross-validation folds, or the fraction of rows to hold out. False tunes the threshold
        on the training rows. Forward splits, as from `TimeSeriesSplit`, are backtests.
    time : str or int, default=None
        The name or position of a column of dates or numbers that says when each row happened, in
        any order. The model is then judged by backtests: three for cv="auto", or as many as a
        number in `cv` says. A splitter in `cv` sees the rows in time order.
    pos_label : label, default=None
        The positive class of a binary target. The default is the inner model's `pos_label`, if it
        has one. Otherwise it is 1 for the labels {0, 1}, {-1, 1} or booleans, and the rarer class
        for other labels.
    random_state : int or RandomState, default=None
        Seeds the folds, the tuner, and an inner model that has no seed.
    verbose : int, default=0
        Above 0, show a progress bar over a network's epochs, or else over the folds.
    n_jobs : int, default=None
        The number of folds to fit in parallel; -1 uses all processors. It does not change the
        result.

    Attributes
    ----------
    out_of_fold_proba_ : ndarray of shape (n_samples, n_classes)
        Each training row's probabilities from a model that was not trained on it, on the scale of
        `predict_proba`. A row that was never held out has NaN. The attribute needs a fit with
        folds, and is absent after a multi-label or distributed fit.
    backtest_scores_ : ndarray of shape (n_periods,)
        After a fit with forward splits, the measure of the present decisions on all the rows of
        each backtest.
    columns_ : dict
        For each column, a named tuple of its `kind`, whether it is `used`, and a `note`.
    estimator_ : classifier
        The fitted inner model. It is trained on the class numbers 0, 1 and so on, where 1 is the
        positive class of a binary target. If its own parameters name your labels, as `class_weight`
        can, it is trained on your labels instead.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels; for a multi-label target, its tags, or its columns' names or numbers.
    pos_label_ : label or None
        The positive class, if there are two.
    threshold_ : float or ndarray of shape (n_labels,)
        The positive class, or each label, is predicted where its probability is at least this.
    decision_weights_ : ndarray of shape (n_classes,) or (n_classes, n_classes)
        With more than two classes, `predict` returns the class that maximises `predict_proba(X) *
        decision_weights_`. For weighted kappa, costs and functions, this can be a matrix of gains
        by true (row) and predicted (column) class, and the product is then a matrix product.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names seen in `fit`, if X had any.

    Notes
    -----
    Tuning many labels needs held-out scores. The networks and a PLT with five trees produce such
    scores in one fit. Any other model is fitted on 5 folds, and then once more on all rows. The
    same goes for a PLT if you pass `groups` or `cv`, or if the inner model is a Pipeline. With more
    than 50,000 rows, a validation set of a fifth of the rows replaces the folds. A label whose
    probability is under 0.004 is never predicted.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = make_classification(600, 6, weights=[0.85], class_sep=2, random_state=0)
    >>> model = PluginFClassifier(GaussianNB(), random_state=0)
    >>> model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.8
    True
    """

    estimator_ = FittedAttribute("_fitted.predictor.estimator")

    __metadata_request__predict_proba = {"top_k": True, "threshold": True}  # noqa: RUF012

    def __init__(
        self,
        estimator: Any = None,
        *,
        measure: MeasureLike = "f1",
        tuner: str = "auto",
        grid: Any = None,
        top_k: int | None = None,
        column_kinds: dict[Any, str] | None = None,
        monotonic_cst: Any = None,
        cv: Any = "auto",
        time: str | int | None = None,
        pos_label: Any = None,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.measure = measure
        self.tuner = tuner
        self.grid = grid
        self.top_k = top_k
        self.column_kinds = column_kinds
        self.monotonic_cst = monotonic_cst
        self.cv = cv
        self.time = time
        self.pos_label = pos_label
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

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
            raise ValueError(
                "estimator is None, so it has no parameters to set. To change the default "
                "model, pass estimator=CrossEntropyClassifier()."
            )
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), tags_of(self._template())
        of_classifier = inner and inner.classifier_tags
        tags.classifier_tags.multi_label = self._is_precomputed or bool(
            of_classifier and of_classifier.multi_label
        )
        return tags

    def _can_stream(self) -> bool:
        inner = self._template()
        is_fixed = is_skorch_net(inner) or isinstance(inner, FrozenEstimator)
        return hasattr(inner, "partial_fit") and not is_fixed

    @available_if(_can_stream)
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, **params: Any
    ) -> Self:
        """Tune the decision on a chunk's scores, and then train the inner model on it.

        If a chunk raises an error, the model is unchanged.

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
        **params : dict
            For the inner model's `partial_fit`.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, classes, sample_weight, params)

    def predict_proba(self, X: Any, *, top_k: int | None = None, threshold: Any = None) -> Any:
        """Return the probability of each class or label.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows with the same columns as in `fit`.
        top_k : int, default=None
            For a multi-label target, keep at most this many labels per row.
        threshold : float or array-like of shape (n_labels,), default=None
            For a multi-label target, keep the labels whose probability is at least this.

        Returns
        -------
        ndarray or sparse array of shape (n_samples, n_classes)
            Columns are in `classes_` order. For a multi-label target, the probabilities are the
            inner model's own. They are in CSR format if `top_k` or `threshold` is given.
        """
        if top_k is None and threshold is None:
            return super().predict_proba(X)
        X, fitted = self._predictions().rows(X), self._fitted
        if not fitted.target.is_matrix:
            raise ValueError("top_k and threshold are for a multi-label target. Drop them.")
        check_number("top_k", top_k, 1, integer=True, also=[None])
        threshold = 0 if threshold is None else by_name(threshold, self.classes_, "threshold")
        least = check_thresholds(threshold, len(self.classes_))
        return fitted.predictor.labels_reaching(X, least, top_k)

    def _template(self) -> Classifier:
        inner = (
            CrossEntropyClassifier(measure=self.measure)
            if self.estimator is None
            else self.estimator
        )
        handed_on = self._handed_on()
        return clone(inner).set_params(**handed_on) if handed_on and is_own(inner) else inner

    def _handed_on(self) -> dict[str, Any]:
        given = {"column_kinds": self.column_kinds, "monotonic_cst": self.monotonic_cst}
        return {name: value for name, value in given.items() if value is not None}

    def _check_params(self) -> None:
        super()._check_params()
        for name in () if is_own(self._template()) else self._handed_on():
            raise ValueError(
                f"{name} is for this library's networks and blends. Set it on your own estimator "
                "or, for column_kinds, on a TableTransformer before that."
            )

    def _auto_search(self, target: Target, measure: Measure) -> str:
        if target.is_matrix:
            return label_search(measure)
        if isinstance(measure, OperatingPoint):
            return "margin"
        # Expected counts lean on the calibration, and other models' is less exact: where a
        # measure has a kink, counting their labels does better.
        inner = self._template()
        is_calibrated = isinstance(inner, NetworkEstimator) or (
            isinstance(inner, BlendClassifier) and inner.estimators in (None, "thorough")
        )
        return (
            "expected"
            if is_calibrated or measure.family.endswith(("linear", "differentiable"))
            else "sto"
        )

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        check_option("tuner", self.tuner, ("auto", "ofo", "sto", "fta"))
        measure = get_measure(self.measure)
        is_f = isinstance(measure, FBeta) and (target.n_outputs > 1 or measure.average == "auto")
        search = self._auto_search(target, measure) if self.tuner == "auto" else self.tuner
        if self.tuner != "auto" and target.n_outputs > 1 and not target.is_matrix:
            warn(
                f"tuner={self.tuner!r} has no effect: it finds a threshold, and more than two "
                'classes get class weights instead. Leave it at "auto".',
                ParameterWarning,
            )
        if search == "ofo" and not is_f:
            raise ValueError(
                f'tuner="ofo" is for F-measures of one class or label, not {measure.name}. '
                'Use "sto" or "fta".'
            )
        if self.grid is not None and search != "fta":
            raise ValueError('grid is used only by tuner="fta". Set that, or drop grid.')
        grid = None if self.grid is None else check_grid(self.grid)
        check_number("top_k", self.top_k, 1, len(target.classes), integer=True, also=[None])
        if self.top_k and (not target.is_matrix or isinstance(measure, OperatingPoint)):
            raise ValueError(
                "top_k needs a multi-label target, and a measure that is not an operating "
                "point. Drop it."
            )
        return RuleConfig(target, self.measure, search, seed, grid, top_k=self.top_k)
