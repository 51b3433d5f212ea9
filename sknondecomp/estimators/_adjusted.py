"""A quantifier made from any classifier."""

from typing import Any

from sknondecomp._data import Target
from sknondecomp._decision import RuleConfig
from sknondecomp._storage import stored_as
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp.estimators._quantifier import QuantifierMixin
from sknondecomp.estimators._wrapper import Wrapper


@stored_as("sknondecomp")
class AdjustedQuantifier(QuantifierMixin, Wrapper):
    """Estimates prevalences with any classifier that has probabilities.

    It fits one copy of the classifier per fold, and keeps them all. A new sample is thus scored by
    the same models whose error rates were measured on held-out rows. This library's networks and
    blends already have one member per fold, so they are fitted only once.

    Parameters
    ----------
    estimator : classifier or "precomputed"
        Any classifier or Pipeline with `predict_proba`. A FrozenEstimator is not refitted, so pass
        `fit` only rows that it was not trained on. With "precomputed", X holds the scores of such
        rows, as in `PluginFClassifier`.
    adjust : {"auto", "acc", "pacc", "emq", "hdy", "kdey", "groups", None}, default="auto"
        How to correct for the classifier's errors; see `sknondecomp.prevalence.Adjuster`. "groups"
        learns how far to trust the correction from natural samples, such as weeks, which you pass
        to `fit` as `groups`. "auto" does that too if there are at least 8 groups with 25 rows or
        more. Without such groups, "auto" checks whether a sample's features look as they did in
        training. If they do not, it corrects less and widens the intervals. None counts the labels
        of `predict`, whose threshold is tuned to reproduce the prevalences of the held-out rows.
    cv : "auto", int, float, splitter, list of splits or False, default="auto"
        The cross-validation folds, of which "auto" uses 5. False measures the error rates on the
        training rows.
    time : str or int, default=None
        The name or position of a column of dates or numbers that says when each row happened, in
        any order. The model is then judged by backtests: three for cv="auto", or as many as a
        number in `cv` says. A splitter in `cv` sees the rows in time order.
    random_state : int or RandomState, default=None
        Seeds the folds, and an inner model that has no seed.
    n_jobs : int, default=None
        The number of folds to fit in parallel; -1 uses all processors. It does not change the
        result.

    Attributes
    ----------
    estimators_ : list
        The fitted copies, or the one fitted network.
    trust_ : dict
        After a fit with groups, an estimate is a weighted mean of three parts: the adjusted
        estimate, the mean probability and the training prevalence. This dict holds their weights.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = make_classification(600, 6, weights=[0.85], class_sep=2, random_state=0)
    >>> model = AdjustedQuantifier(GaussianNB(), random_state=0).fit(X[::2], y[::2])
    >>> model.quantify(X[1::2]).round(1)
    array([0.8, 0.2])
    """

    measure, pos_label = "kld", None
    _keeps_folds = True
    estimators_ = FittedAttribute("_fitted.predictor.estimators")

    def __init__(
        self,
        estimator: Any,
        *,
        adjust: str | None = "auto",
        cv: Any = "auto",
        time: str | int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.adjust = adjust
        self.cv = cv
        self.time = time
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        return self._quantifier_config(target, seed, "cc")
