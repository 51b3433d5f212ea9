"""What makes an estimator a quantifier."""

from collections.abc import Callable
from typing import Any

from sknondecomp._data import Target
from sknondecomp._data.reading import labels_of
from sknondecomp._decision import RuleConfig
from sknondecomp._decision.samples import ScoredRows
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.frames import as_rows
from sknondecomp._utils.validation import check_option
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.estimators._predicting import Predictions
from sknondecomp.measures._names import MeasureLike
from sknondecomp.metrics import kld_scorer
from sknondecomp.prevalence import labels_needed, quantify, quantify_interval

ADJUSTMENTS = ("auto", None, "acc", "pacc", "emq", "hdy", "kdey", "groups")


class QuantifierMixin:
    """Adds `quantify`, `quantify_interval` and their `score` to an estimator."""

    adjust: str | None
    measure: MeasureLike
    _fitted: FittedState
    _predictions: Callable[[], Predictions]

    trust_ = FittedAttribute("_fitted.rule.adjuster.trust")

    def quantify(self, X: Any, y: Any = None, *, groups: Any = None) -> Any:
        """Estimate the prevalences of a sample.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            The sample; at least one row.
        y : array-like of shape (n_samples,), default=None
            Labels of rows that were drawn at random from the sample, with None or NaN for every
            other row. Even twenty labels make the estimate much better.
        groups : array-like of shape (n_samples,), default=None
            A topic, day or region for each row, to estimate the prevalences of each.

        Returns
        -------
        ndarray of shape (n_classes,), or dict
            Prevalences in `classes_` order, which sum to 1; with `groups`, a dict of them.

        Notes
        -----
        With labels, the method treats the model's log-odds as off
        by an unknown offset and slope in the new sample. The estimate without labels gives the
        prior, and the labels correct it. The result is the posterior median. The interval comes
        from a wider prior, on the log-odds, so that it holds even where the labelling of a rare
        class has drifted. You get a warning if the labelled rows score unlike the others, which
        shows that they were not drawn at random.

        With natural samples as groups in `fit`, the estimate is a weighted
        mean of three parts: the adjusted estimate, which corrects for the classifier's error rates,
        the mean probability, and the training prevalence. `trust_` shows the weights that did best
        on the held-out samples. If a new sample's adjusted estimate differs from that mean by much
        more than its usual error, the quantifier takes the shift as real and follows it. The
        intervals come from the errors on the held-out samples, and they widen for small samples and
        far from the training prevalence. Any sample weights must describe the real prevalences.

        Adjusting a count assumes that the rows of each class look as they did in training. The
        default checks that on the features. It compares the sample's mean, in up to 32 principal
        components, with the nearest mixture of the classes' means. The further apart they are, the
        more the estimate moves towards the mean probability, and the wider the interval gets. This
        works for tables, texts, sparse matrices and embeddings. It ignores dates and counters,
        which always differ in new data. It cannot see a change in how rows are labelled. It needs
        at least as many features as classes, and it is not done for a model that began as a stream,
        or for Datasets or distributed fits.

        `quantify` also tests whether the sample's scores are a mixture of the classes' held-out
        scores, and gives a `ShiftWarning` if they clearly are not. The absence of that warning
        proves nothing. Streams and models with over 50 classes are not tested.

        `adjust="auto"` takes groups for natural samples if at least 8 groups have 25
        rows or more, and if most rows are in large groups that hold more than one class. Other
        groups, such as customers with a few rows each, only keep their rows in one fold.
        `adjust="groups"` forces this method, and needs at least 8 groups with 10 rows or more in
        each. A few dozen samples are better. Groups that are neighbours in sorted order are held
        out together, as suits periods of time.
        """
        return quantify(self, X, y, groups=groups)

    def quantify_interval(
        self, X: Any, confidence: float = 0.95, *, y: Any = None, groups: Any = None
    ) -> Any:
        """Bound the prevalences of a sample.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            The sample; at least one row.
        confidence : float, default=0.95
            The confidence level of each class's interval.
        y, groups : array-like of shape (n_samples,), default=None
            As in `quantify`.

        Returns
        -------
        ndarray of shape (n_classes, 2), or dict
            Lower and upper bounds, in `classes_` order; with `groups`, a dict from group to bounds.
        """
        return quantify_interval(self, X, y, confidence=confidence, groups=groups)

    def labels_needed(self, X: Any, width: float, confidence: float = 0.95) -> int:
        """Say how many rows of a sample to label, for intervals of a wanted width.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            The sample.
        width : float
            The mean width that each class's interval should have, as its upper bound minus its
            lower bound.
        confidence : float, default=0.95
            The confidence level of each class's interval.

        Returns
        -------
        int

        Notes
        -----
        `labels_needed` says how many labels give intervals of that width. It may ask for a few too
        many if the model is good. It returns 0 if the interval without labels is already narrow
        enough. The count can jump from 0 to hundreds, because an interval with labels no longer
        assumes that the model is right about this sample. If you label every row, `quantify` is
        exact. If the model is useless, `quantify` is about as good as the labels alone. Do not pass
        these labels to `update_threshold`, which is for the decisions of `predict`.
        """
        return labels_needed(self, X, width, confidence=confidence)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the mean KLD over seeded resamples at many prevalences.

        This is the same as `kld_scorer`. It resamples because on an ordinary test set, a model that
        always returned the training prevalences would score best.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows with the same columns as in `fit`.
        y : array-like of shape (n_samples,)
            Their labels; None if X is a Dataset of (x, y) pairs.
        sample_weight : array-like of shape (n_samples,), default=None
            A row's chance of being drawn, within its class.

        Returns
        -------
        float
        """
        return kld_scorer(self, X, labels_of(as_rows(X), y), sample_weight)

    def __sknondecomp_prevalences__(self, X: Any, y: Any) -> ScoredRows:
        """Score X once, for any number of samples of its rows."""
        X, fitted = self._predictions().rows(X), self._fitted
        rule, logits = fitted.class_rule("quantify"), fitted.predictor.member_logits(X)
        return ScoredRows.of(rule, logits, X, y, fitted.profile, fitted.order is not None)

    def _quantifier_config(self, target: Target, seed: int, unadjusted: str) -> RuleConfig:
        check_option("adjust", self.adjust, ADJUSTMENTS)
        if self.adjust == "hdy" and len(target.classes) > 2:
            raise ValueError('adjust="hdy" is defined for two classes. Use "kdey" or "auto".')
        return RuleConfig(target, self.measure, "sto", seed, adjust=self.adjust or unadjusted)
