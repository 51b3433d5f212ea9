"""What a rule will score, with an interval, from draws of its confusion matrix."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax, stdtrit

from sknondecomp._data import OutOfFoldScores
from sknondecomp._decision.classes import ClassRule
from sknondecomp._decision.config import RuleConfig
from sknondecomp._decision.shift import Sample
from sknondecomp.measures import Measure
from sknondecomp.measures._base import divide
from sknondecomp.measures._names import MeasureLike
from sknondecomp.measures._operating_points import OperatingPoint, objective_and_bound

DRAWS, MAX_CELLS = (40, 4000), 10**7
RETUNINGS, MAX_RETUNED_CELLS = 40, 2 * 10**6
SCALINGS = 10
# Where the classes have changed, the true log-odds are taken to have this slope on the model's. The
# slope and each class's offset have these standard errors.
SLOPE, SLOPE_ERROR, OFFSET_ERROR = 0.75, 0.3, 0.4
SCORED_ROWS, CORRECTIONS = 4000, 400
USUAL_DRIFT = 0.08  # A score in the middle of its range usually moves this much between periods.
# Rows from the training times cannot show drift, so this fraction of the range is added for it.
UNSEEN_DRIFT = 0.03

Statistic = Callable[[np.ndarray], np.ndarray]  # A statistic takes a stack of confusion matrices.


class _Interval(NamedTuple):
    value: float
    low: float
    high: float


class ExpectedScore(_Interval):
    """An estimate and the ends of its interval, with the chance that any bound is met."""

    bound_probability: float | None = None

    def __repr__(self) -> str:
        chance = self.bound_probability
        return super().__repr__()[:-1] + (
            ")" if chance is None else f", bound_probability={chance})"
        )


def _rate(confusion: np.ndarray, axis: int) -> np.ndarray:
    rates = divide(confusion.diagonal(0, -2, -1), confusion.sum(axis))
    return rates[..., 1] if rates.shape[-1] == 2 else rates.mean(-1)


def _flagged_share(confusion: np.ndarray) -> np.ndarray:
    if confusion.shape[-1] > 2:
        raise ValueError(
            '"flagged_share" is for two classes. Pass a function of the confusion matrix.'
        )
    return confusion[..., 1].sum(-1) / confusion.sum((-2, -1))


# Nothing should be tuned for these alone, so they are no measures.
RATES: dict[str, Statistic] = {
    "precision": lambda confusion: _rate(confusion, -2),
    "recall": lambda confusion: _rate(confusion, -1),
    "flagged_share": _flagged_share,
}


def statistic(config: RuleConfig, measure: MeasureLike | None, n_rows: float) -> Statistic:
    """Return a rate by its name, or a measure; None is the rule's own."""
    if isinstance(measure, str) and measure in RATES:
        return RATES[measure]
    found = _objective(config, measure)
    if isinstance(found, OperatingPoint):
        return lambda confusion: objective_and_bound(found, confusion)[0]
    return lambda confusion: found.value(confusion, n_rows)


def _objective(config: RuleConfig, measure: MeasureLike | None) -> Measure:
    try:
        return (config if measure is None else replace(config, measure=measure)).objective()
    except ValueError as error:
        error.add_note(f"The names {[*RATES]} work here too.")
        raise


def summarised(values: np.ndarray, confidence: float) -> np.ndarray:
    """Return the median and the ends of the interval, of draws along the first axis."""
    levels = [0.5, (1 - confidence) / 2, (1 + confidence) / 2]
    return np.quantile(values, levels, axis=0, method="inverted_cdf")


def drawn(
    confusion: np.ndarray, held_out: OutOfFoldScores, rng: np.random.Generator, n_draws: int
) -> np.ndarray:
    """Draw the true matrices that held-out counts may have come from, under Jeffreys' prior."""
    n_classes, sizes = confusion.shape[-1], held_out.sizes()[:, None]
    prior = np.where(np.eye(n_classes), 0.5, 0.5 / (n_classes - 1)) * confusion.any(
        -2, keepdims=True
    )
    counts = divide(confusion, confusion.sum(-1, keepdims=True)) * sizes + prior
    rates = rng.gamma(counts, size=(n_draws, *confusion.shape))
    counts = held_out.sizes(for_prevalences=True)
    prevalences = held_out.prevalences() * rng.gamma(
        counts, 1 / counts, (*rates.shape[:-2], n_classes)
    )
    return prevalences[..., None] * divide(rates, rates.sum(-1, keepdims=True))


def expected_score(
    rule: ClassRule, sample: Sample | None, measure: MeasureLike | None, confidence: float
) -> ExpectedScore:
    """Estimate a measure on a sample, on the next period, or on rows like the held-out ones."""
    if measure is None and rule.config.goal and rule.config.goal.for_worst:
        raise ValueError(
            "expected_score is for all rows together, so name a measure. Each subgroup's held-out "
            "rates are in subgroup_rates_."
        )
    held_out, rng = rule.honest_scores(), np.random.default_rng(rule.config.seed)
    n_rows = held_out.sizes().sum() if sample is None else len(sample.logits)
    value, n_classes = statistic(rule.config, measure, n_rows), len(held_out.totals())
    n_draws = int(np.clip(MAX_CELLS // n_classes**2, *DRAWS))
    if sample is None and rule.later:
        draws = np.stack([*map(rule.confusion, rule.later.whole_periods)])
        within = None if rule.later.are_backtests else rule.confusion(held_out)
        score = ExpectedScore(*next_period(value, draws, within, confidence).tolist())
    else:
        held_out = sample.held_out if sample else held_out
        confusion = (rule.confusion(held_out) - _optimism(rule, held_out, rng)).clip(0)
        draws = drawn(confusion, held_out, rng, n_draws)
        if sample is not None:
            sample.review("the interval is wide")
            if rule.later and rule.later.are_backtests:
                draws = _in_any_period(draws, rule, rng)
            n_trusted = round(sample.trust * n_draws)
            trusted = _as_mixture(draws, rule, sample, rng)[:n_trusted]
            draws = np.r_[trusted, _as_scored(n_draws - n_trusted, rule, sample, rng)]
        score = ExpectedScore(*summarised(value(draws), confidence).tolist())
    is_rate = isinstance(measure, str) and measure in RATES
    if not is_rate and isinstance(point := _objective(rule.config, measure), OperatingPoint):
        is_met, doubt = objective_and_bound(point, draws)[1], 0.5 * (len(draws) < DRAWS[0])
        score.bound_probability = float((is_met.sum() + doubt) / (len(draws) + 2 * doubt))
    return score


def period_scores(rule: ClassRule) -> np.ndarray:
    """Return what the rule's own measure is in each period."""
    assert rule.later is not None
    value = statistic(rule.config, None, rule.honest_scores().sizes().sum())
    return value(np.stack([*map(rule.confusion, rule.later.whole_periods)]))


def next_period(
    value: Statistic, confusions: np.ndarray, within: np.ndarray | None, confidence: float
) -> np.ndarray:
    """Return an estimate and Student's prediction interval, from periods along the first axis.

    Periods that are no backtests come with the confusion matrix `within` the training dates. The
    interval reaches its score, since the date may not be the rows' time after all.
    """
    values, n_periods = value(confusions), len(confusions)
    # No score lies beyond those of these rules: all right, all wrong, and one class for all.
    totals = confusions.sum(-1)
    rules = np.eye(n_classes := totals.shape[-1])
    rules = np.stack([rules, np.roll(rules, 1, 1), rules[[0] * n_classes], rules[[-1] * n_classes]])
    ends = np.concatenate([values, *(value(totals[..., None] * each) for each in rules)])
    low, high = ends.min(0), ends.max(0)
    # A later backtest has trained on more rows, and is more like the deployed model.
    weights = (1 + np.arange(n_periods) * (within is None)) ** 2
    mean, level = np.average(values, 0, weights), (1 + confidence) / 2
    # A few periods may agree by luck, so one more with a usual spread is pooled with them.
    usual = USUAL_DRIFT**2 * 4 * (mean - low).clip(0) * (high - mean).clip(0)
    variance = ((n_periods - 1) * values.var(0, ddof=1) + usual) / n_periods
    margin = stdtrit(n_periods, level) * np.sqrt(variance * (1 + 1 / n_periods))
    if within is None:
        return np.clip([mean, mean - margin, mean + margin], low, high)
    margin, own = np.hypot(margin, ndtri(level) * UNSEEN_DRIFT * (high - low)), value(within)
    return np.clip(
        [mean, np.minimum(mean - margin, own), np.maximum(mean + margin, own)], low, high
    )


def _optimism(
    rule: ClassRule, held_out: OutOfFoldScores, rng: np.random.Generator
) -> np.ndarray | float:
    """Return what tuning on these rows added to their confusion matrix, by the bootstrap."""
    if rule.reserve or rule.config.goal:  # The held-out scores alone did not choose the threshold.
        return 0.0
    rule = replace(rule, calibration=rule.recalibration or rule.calibration)
    n_rows = (held_out.weight / held_out.totals()[held_out.y]) * held_out.sizes()[held_out.y]
    tuned, gains = rule.with_best_decision(held_out), []
    for _ in range(np.clip(MAX_RETUNED_CELLS // held_out.scores.size, 2, RETUNINGS)):
        other = replace(held_out, weight=held_out.weight * rng.gamma(n_rows, 1 / n_rows))
        # The first rule's counts differ by the same noise, and by nothing on average.
        luck = replace(held_out, weight=other.weight - held_out.weight)
        gains.append(rule.with_best_decision(other).confusion(luck) - tuned.confusion(luck))
    return np.mean(gains, 0)


def _in_any_period(draws: np.ndarray, rule: ClassRule, rng: np.random.Generator) -> np.ndarray:
    """Mix in as many draws from each period, since a sample's rates may be like any of theirs."""
    assert rule.later is not None
    periods = [each for each in rule.later.whole_periods if each.totals().all()]
    others = [drawn(rule.confusion(each), each, rng, len(draws)) for each in periods]
    return rng.choice(np.concatenate([draws, *others]), len(draws), replace=False)


def _as_scored(
    n_draws: int, rule: ClassRule, sample: Sample, rng: np.random.Generator
) -> np.ndarray:
    """Draw a sample's classes from its own probabilities, with an unknown slope and offset."""
    proba = rule.calibration(sample.logits.mean(1))
    predicted, prior = rule.decide(proba), sample.held_out.prevalences() + 1e-12
    n_classes, rows = len(prior), rng.permutation(len(proba))[:SCORED_ROWS]
    logs, decided = np.log(proba[rows] / prior + 1e-12), np.eye(n_classes)[predicted[rows]]
    counts, draws = np.bincount(predicted, minlength=n_classes), []
    for _ in range(min(n_draws, CORRECTIONS)):
        slope = max(rng.normal(SLOPE, SLOPE_ERROR), 0)
        corrected = softmax(
            np.log(prior) + slope * logs + rng.normal(0, OFFSET_ERROR, n_classes), 1
        )
        causes = decided.T @ corrected + 1e-9 * np.eye(n_classes)
        draws.append(rng.multinomial(counts, causes / causes.sum(1, keepdims=True)).T)
    return np.resize(np.array(draws, float), (n_draws, n_classes, n_classes))


def _as_mixture(
    draws: np.ndarray, rule: ClassRule, sample: Sample, rng: np.random.Generator
) -> np.ndarray:
    """Keep the sample's own predictions, and draw the true classes behind them."""
    logits, estimate, error = sample.logits, sample.prevalences, sample.error
    predicted = np.bincount(rule.decide(rule.calibration(logits.mean(1))), minlength=len(estimate))
    noise = rng.normal(size=draws.shape[:2])
    noise = noise - noise.mean(1, keepdims=True)
    prevalences = np.maximum(estimate + error * noise / np.sqrt(1 - 1 / len(estimate)), 1e-9)
    joint = prevalences[..., None] * divide(draws, draws.sum(-1, keepdims=True))
    joint += 1e-9 * np.eye(len(estimate))
    # Scaling to both margins keeps the odds ratios, where the model flags more or less than its
    # held-out copies did.
    for _ in range(SCALINGS):
        joint *= divide(predicted, joint.sum(-2))[:, None]
        joint *= divide(prevalences, joint.sum(-1))[..., None]
    causes = (joint + 1e-30 * np.eye(len(estimate))).mT
    return rng.multinomial(predicted, causes / causes.sum(-1, keepdims=True)).mT.astype(float)
