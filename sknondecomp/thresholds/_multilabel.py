"""STO, FTA and OFO for many labels, on sparse scores (Jasinska et al. 2016)."""

from collections.abc import Callable
from functools import cache
from itertools import product, starmap
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sknondecomp._utils.validation import check_indicator, check_option, check_sparse, check_weights
from sknondecomp.measures import FBeta, Measure, get_measure
from sknondecomp.measures._base import divide
from sknondecomp.measures._labels import is_pooled, of_one_label
from sknondecomp.measures._names import MeasureLike
from sknondecomp.thresholds._events import MIN_SCORE, Events
from sknondecomp.thresholds._input import require_probabilities
from sknondecomp.thresholds._online import run_ofo
from sknondecomp.thresholds._search import check_grid

# OFO's a, b and floor: one of each for every label, or for all together.
LabelCounts = tuple[np.ndarray, np.ndarray, np.ndarray]


def ofo_beta(measure: Measure) -> float:
    """Return the beta of a measure that OFO can tune for."""
    if not isinstance(measure, FBeta):
        raise ValueError(
            f"Label thresholds are tuned online by OFO, which is for F-measures, not "
            f'{measure.name}. Tune on all rows at once, with tuner="sto".'
        )
    return measure.beta


def label_search(measure: Measure) -> str:
    """Return the tuner that suits a measure."""
    return "ofo" if isinstance(measure, FBeta) else "sto"


def start_counts(n_labels: int, measure: Measure) -> LabelCounts:
    """Return OFO's state for a stream with nothing to tune on yet."""
    ones = np.ones(1 if is_pooled(measure) else n_labels)
    return ones, 10 * ones, MIN_SCORE * ones


def update_counts(
    Y: Any, scores: Any, weight: np.ndarray, counts: LabelCounts, beta: float
) -> None:
    """Run OFO over more rows, changing the counts in place."""
    run_ofo(Events.of(Y, scores, weight, pooled=len(counts[0]) == 1).arrays, *counts, beta)


class Prior(NamedTuple):
    """What a label's threshold falls back on."""

    factor: float  # Each label starts at this multiple of the best shared threshold.
    strength: float  # That start counts as so many rows.
    matching: float  # The count-matching threshold has this power in a geometric mean.


PRIORS = {
    "fta": [Prior(1, 0, 0)],
    "sto": [*starmap(Prior, product([1, 0.5], [0, 10, 50], [0, 0.5]))],
    "ofo": [*starmap(Prior, product([1, 0.5, 0.25], [10, 40, 160, 640], [0, 0.5]))],
}


def _candidates(
    tuner: str, events: Events, floors: np.ndarray, grid: np.ndarray, measure: Measure
) -> Callable[[Prior], np.ndarray]:
    """Return a function from a prior to the thresholds that the tuner finds with it."""
    n_columns, shared = events.n_columns, events.best_shared(measure, floors, grid)
    exact = events.best_each(measure) if tuner == "sto" else np.zeros(0)

    @cache
    def tuned(factor: float, strength: float) -> np.ndarray:
        start = np.full(n_columns, shared * factor)
        if tuner == "ofo":
            a, b = start * strength, np.full(n_columns, float(strength))
            run_ofo(events.arrays, a, b, floors, ofo_beta(measure))
            return a / b
        if tuner == "sto":
            start += np.nan_to_num(exact - start) * divide(events.true, events.true + strength)
        return start

    matching = cache(lambda: events.matching(ofo_beta(measure)))

    def thresholds(prior: Prior) -> np.ndarray:
        found = tuned(prior.factor, prior.strength)
        if prior.matching:
            found = found ** (1 - prior.matching) * matching() ** prior.matching
        return np.maximum(found, floors)

    return thresholds


def _best_prior(
    tuner: str, halves: list[Events], floors: list[np.ndarray], grid: np.ndarray, measure: Measure
) -> tuple[np.ndarray, Prior]:
    """Judge each half of the rows by the thresholds that the other gives."""
    priors = [prior for prior in PRIORS[tuner] if isinstance(measure, FBeta) or not prior.matching]
    merits = np.zeros((len(floors), len(priors)))
    for i, option in enumerate(floors):
        tuners = [_candidates(tuner, half, option, grid, measure) for half in halves]
        pairs = [*zip(halves, tuners[::-1], strict=True)]
        for j, prior in enumerate(priors):
            confusions = sum(half.confusions(tune(prior)) for half, tune in pairs)
            merits[i, j] = np.nan_to_num(measure.value(confusions), neginf=0).sum()
    # The halves are noisy judges, and count matching nearly always helps on new rows.
    merits *= [1.02 if prior.matching else 1 for prior in priors]
    best = np.unravel_index(merits.argmax(), merits.shape)
    return floors[best[0]], priors[best[1]]


def label_thresholds(
    Y: Any,
    scores: Any,
    weight: np.ndarray,
    measure: Measure,
    tuner: str,
    grid: Any,
    rng: np.random.Generator,
) -> tuple[np.ndarray, LabelCounts]:
    """Return a threshold for each label, and the counts from which OFO can go on."""
    pooled, measure = is_pooled(measure), of_one_label(measure)
    grid = np.geomspace(MIN_SCORE, 0.9, 40) if grid is None else check_grid(grid)
    weight, order = weight / weight[weight > 0].mean(), rng.permutation(len(weight))

    def events_of(rows: np.ndarray) -> Events:
        return Events.of(Y[rows], scores[rows], weight[rows], pooled=pooled)

    events, prior, square = events_of(order), PRIORS[tuner][0], getattr(measure, "beta", 1) ** 2
    floors = np.full(events.n_columns, np.clip(grid[0], 1e-12, MIN_SCORE))
    if not pooled and len(order) > 1:
        options, share = [floors], events.true / events.size
        if isinstance(measure, FBeta):  # The best threshold for an F-measure is no lower than this.
            options.append(np.maximum(floors, share / (1 + square * share)))
        halves = [events_of(rows) for rows in np.array_split(order, 2)]
        floors, prior = _best_prior(tuner, halves, options, grid, measure)
    thresholds = _candidates(tuner, events, floors, grid, measure)(prior)
    predicted = events.confusions(thresholds)[..., 1].sum(-1)
    b = square * events.true + predicted + max(prior.strength, 3)
    return thresholds * np.ones(Y.shape[1]), (thresholds * b, b, floors)


def tune_label_thresholds(
    y: Any,
    scores: Any,
    *,
    measure: MeasureLike = "f1",
    tuner: str = "ofo",
    grid: Any = None,
    sample_weight: Any = None,
    random_state: int = 0,
) -> np.ndarray:
    """Find a threshold for each label from sparse probabilities.

    For macro-F, the threshold of a rare label is shrunk towards the best threshold that all labels
    could share. OFO and STO may also move each threshold halfway towards the one that predicts the
    label as often as it occurs, and may give it a lower limit. The tuner decides on these steps by
    tuning on half the rows and scoring on the other half.

    Parameters
    ----------
    y : array-like or sparse matrix of shape (n_samples, n_labels)
        True labels, of rows that the scoring model did not train on.
    scores : array-like or sparse matrix of shape (n_samples, n_labels)
        Probabilities. A label that is not stored is never predicted.
    measure : str, Measure or callable, default="f1"
        Each label gets its own threshold; with "micro_f1" or an operating point, all share one.
    tuner : {"ofo", "sto", "fta"}, default="ofo"
        "ofo" tunes each threshold online, for F-measures only. "sto" is an exact search for each
        label. "fta" takes one shared threshold from `grid`.
    grid : array-like of float, default=None
        Candidates for the shared threshold; by default 40, from 0.004 to 0.9.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.
    random_state : int, default=0
        Seeds the order of the rows.

    Returns
    -------
    ndarray of shape (n_labels,)
        Predict a label where its score reaches its threshold.

    Notes
    -----
    OFO and STO have two further safeguards for rare labels. First, a label's threshold can move
    halfway, on a log scale, towards the threshold that predicts the label as often as it occurs.
    Second, the threshold can be kept above p / (1 + p), where p is the label's prevalence. The
    tuner decides whether to use each safeguard, and where OFO starts, by tuning on half the
    held-out rows and scoring on the other half.
    """
    check_option("tuner", tuner, PRIORS)
    check_sparse(scores, "scores")
    Y, scores = check_indicator(y), sparse.csr_array(scores, dtype=np.float64)
    if Y.shape != scores.shape:
        raise ValueError(f"y has shape {Y.shape} and scores {scores.shape}; they must agree.")
    require_probabilities(scores.data, "tune_label_thresholds")
    weight, rng = (check_weights(sample_weight, Y.shape[0]), np.random.default_rng(random_state))
    return label_thresholds(Y, scores, weight, get_measure(measure), tuner, grid, rng)[0]
