"""Making scorers for GridSearchCV and its kin."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from sknondecomp._data import tags
from sknondecomp._storage import stored_as
from sknondecomp._utils.by_name import by_name
from sknondecomp._utils.validation import check_number, check_option
from sknondecomp._utils.wrappers import has_sparse_search, label_probabilities, unwrap
from sknondecomp.measures import NegativeKLD, get_measure
from sknondecomp.measures._names import MeasureLike
from sknondecomp.metrics._classification import MeasureScorer, WeightedScorer
from sknondecomp.metrics._quantification import ERRORS, PROTOCOLS, GroupScorer, QuantificationScorer
from sknondecomp.metrics._ranking import RANKING_METRICS

Scorer = Callable[..., float]


@stored_as("sknondecomp.metrics")
def make_measure_scorer(
    measure: MeasureLike, *, pos_label: Any = None, at_best_threshold: bool = False
) -> Scorer:
    """Make a scorer from a measure; greater is better.

    It works in GridSearchCV, cross_validate and TunedThresholdClassifierCV, and takes
    `sample_weight` with metadata routing on or off.

    Parameters
    ----------
    measure : str, Measure or callable
        See `sknondecomp.measures`. "kld" gives `kld_scorer`, which resamples each test fold,
        because an ordinary fold has the same prevalences as the training rows.
    pos_label : label, default=None
        The positive class of a binary target. The default is the fitted model's `pos_label_`, or
        else 1 for the labels {0, 1}, {-1, 1} or booleans.
    at_best_threshold : bool, default=False
        If True, ignore the model's threshold and return the best value that any threshold reaches
        on the test rows. This compares rankings well, above all at operating points, but it
        overstates the score of a deployed model.

    Returns
    -------
    callable
        `scorer(estimator, X, y, sample_weight=None)`.

    Notes
    -----
    A scorer takes its positive class from its own `pos_label`, or else from the fitted model's
    `pos_label_`. Failing both, it takes 1 if the labels are {0, 1}, {-1, 1} or booleans. It never
    guesses from the test rows. Scorers for classification also work in
    `TunedThresholdClassifierCV`, which hides the model from them, so give the scorer a `pos_label`
    there if the positive class is not 1.
    """
    check_option("at_best_threshold", at_best_threshold, (False, True))
    found = get_measure(measure)
    if isinstance(found, NegativeKLD) and not at_best_threshold:
        return make_quantification_scorer("kld")
    return MeasureScorer(found, pos_label, at_best_threshold)._made_by(
        make_measure_scorer, found, pos_label=pos_label, at_best_threshold=at_best_threshold
    )


@stored_as("sknondecomp.metrics")
def make_quantification_scorer(
    error: str,
    *,
    protocol: str = "artificial",
    sample_size: int = 500,
    n_samples: int = 210,
    random_state: int = 0,
) -> Scorer:
    """Make a scorer: minus the mean error of prevalences over resamples of the test rows.

    It takes any classifier, and counts predictions if there is no `quantify`.

    Parameters
    ----------
    error : {"ae", "rae", "se", "kld", "nkld"}
        The error of one sample.
    protocol : {"artificial", "natural", "groups"}, default="artificial"
        How to form the samples. "artificial" draws them at prevalences from 0 to 1. "natural" draws
        them at the prevalences of the test rows, where a model that always returns the training
        prevalences is hard to beat. "groups" treats each group of test rows as one sample. It
        receives `groups` by metadata routing, and does not accept row weights.
    sample_size : int, default=500
        Rows in each sample.
    n_samples : int, default=210
        How many samples.
    random_state : int, default=0
        The seed. It is the same at every call, so that all candidates are scored on the same
        samples.

    Returns
    -------
    callable
        `scorer(estimator, X, y, sample_weight=None)`.
    """
    check_option("error", error, ERRORS)
    check_option("protocol", protocol, [*PROTOCOLS, "groups"])
    check_number("sample_size", sample_size, 1, integer=True)
    check_number("n_samples", n_samples, 1, integer=True)
    check_number("random_state", random_state, 0, integer=True)
    options = {"sample_size": sample_size, "n_samples": n_samples, "random_state": random_state}
    scorer = (
        GroupScorer(error)
        if protocol == "groups"
        else QuantificationScorer(error, protocol, **options)
    )
    return scorer._made_by(make_quantification_scorer, error, protocol=protocol, **options)


def _lists_tags(y: Any, n_labels: int) -> bool:
    """Tell a test fold's tags, which may all be of one length, from a matrix as nested lists."""
    rows = tags.rows_of(y) or []
    return any(isinstance(row, set) or len(row) != n_labels or not {*row} <= {0, 1} for row in rows)


class RankingScorer(WeightedScorer):
    """Scores a multi-label model's k best labels."""

    def __init__(self, metric: str, k: int, **options: Any) -> None:
        super().__init__(RANKING_METRICS[metric], k=k, **options)
        self.metric, self.k, self.options = metric, k, options

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        model, X = unwrap(estimator, X)
        if has_sparse_search(model):
            scores = model.predict_proba(X, top_k=self.k)
        else:
            scores = label_probabilities(model, X)
        classes = getattr(model, "classes_", None)
        names = classes if isinstance(classes, np.ndarray) else None
        options = {k: np.asarray(by_name(v, names, k), float) for k, v in self.options.items()}
        if isinstance(classes, np.ndarray) and _lists_tags(y, len(classes)):
            # Tags that the model has never seen count too, in columns with no score.
            rows, scores = tags.read_tags(y), sparse.csr_array(scores)
            unseen = tags.distinct_tags({*chain(*rows)} - {*classes.tolist()})
            y = tags.as_matrix(rows, np.concatenate([classes, unseen]))
            scores.resize(y.shape)
            if options and len(options["propensities"]) != len(classes):
                raise ValueError(
                    "propensities must match the model's classes_, and a fold may lack some "
                    "tags. Pass y as a matrix, from MultiLabelBinarizer."
                )
            options = {k: np.pad(v, (0, len(unseen)), "minimum") for k, v in options.items()}
        y = tags.in_order(y, names)
        metric = RANKING_METRICS[self.metric]
        return metric(y, scores, k=self.k, sample_weight=sample_weight, **options)


@stored_as("sknondecomp.metrics")
def make_ranking_scorer(metric: str, *, k: int, propensities: Any = None) -> Scorer:
    """Make a scorer of a multi-label model's ranking.

    Parameters
    ----------
    metric : {"precision", "recall", "ndcg"}
        `precision_at_k`, `recall_at_k` or `ndcg_at_k`.
    k : int
        The number of top-ranked labels to evaluate in each row.
    propensities : array-like of shape (n_labels,), default=None
        For propensity-scored precision or recall, in the order of the model's `classes_`.

    Returns
    -------
    callable
        `scorer(estimator, X, y, sample_weight=None)`.
    """
    check_option("metric", metric, RANKING_METRICS)
    check_number("k", k, 1, integer=True)
    if propensities is not None and metric == "ndcg":
        raise ValueError('propensities are for "precision" and "recall". Drop them.')
    options = {} if propensities is None else {"propensities": propensities}
    return RankingScorer(metric, k, **options)._made_by(make_ranking_scorer, metric, k=k, **options)


f1_scorer = make_measure_scorer("f1")
min_tpr_tnr_scorer = make_measure_scorer("min_tpr_tnr")
q_mean_scorer = make_measure_scorer("q_mean")
macro_f1_scorer = make_measure_scorer("macro_f1")
micro_f1_scorer = make_measure_scorer("micro_f1")
ae_scorer = make_quantification_scorer("ae")
rae_scorer = make_quantification_scorer("rae")
se_scorer = make_quantification_scorer("se")
kld_scorer = make_quantification_scorer("kld")
nkld_scorer = make_quantification_scorer("nkld")
