"""Rules for one class per row: a threshold for two classes, and weights for more."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit, softmax

from sknondecomp._checks.seen import warn_if_too_good
from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._data.labels import count_confusion
from sknondecomp._decision import subgroups
from sknondecomp._decision.base import Rule
from sknondecomp._decision.calibration import UNCALIBRATED, Calibration, fit_calibration
from sknondecomp._decision.config import RuleConfig
from sknondecomp._decision.later import LaterRows, in_samples
from sknondecomp._predictors import Predictor
from sknondecomp._utils.costs import check_costs
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.measures import RecallAtBudget
from sknondecomp.measures._base import divide
from sknondecomp.measures._operating_points import OperatingPoint, is_within_reach
from sknondecomp.prevalence import Adjuster
from sknondecomp.prevalence._adjuster import fit_adjuster, warn_if_weak
from sknondecomp.prevalence._groups import GroupAdjuster, are_samples
from sknondecomp.thresholds._gain_matrix import best_weights, expected_gains
from sknondecomp.thresholds._search import confusion_curve

COUNTING = "cc", "acc"
UNTUNED = (
    "it decides from its raw scores, with no tuned threshold. Hold rows out with cv, or wrap it "
    "in PluginFClassifier. After a cold start, also try pre-training or a lower lr"
)
# A decision moves at most this far, in log-odds, towards the best one for later rows. A backtest
# that has missed what only the newest rows teach would ask for far more.
FARTHEST_MOVE = 0.5
TINY = float(np.finfo(float).tiny)

# A stream's scores halve in weight over this fraction of its rows, or this many of its rarest
# class.
HALF_LIFE_FRACTION, HALF_LIFE_RARE_ROWS = 0.25, 500
TRIAL_SHIFT = 0.75  # A quantifier is judged with the prevalences moved this far towards each class.


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassRule(Rule):
    """Calibrates logits and decides; a quantifier's also adjusts prevalences."""

    calibration: Calibration = UNCALIBRATED
    held_out: OutOfFoldScores | None = None  # This summarises the scores that it was tuned on.
    adjuster: Adjuster | GroupAdjuster | None = None
    # The rule may follow an unlabelled sample, which has these prevalences.
    prevalences: np.ndarray | None = None
    recalibration: Calibration | None = None  # This calibration suits the rows of the last update.
    reserve: OutOfFoldScores | None = None  # These rows guarantee the threshold.
    later: LaterRows | None = None  # These are known only if the rows have an order in time.

    @abstractmethod
    def decide(self, proba: np.ndarray) -> np.ndarray:
        """Return codes, for probabilities in the order of the codes."""

    @abstractmethod
    def with_best_decision(self, held_out: OutOfFoldScores) -> Self:
        """Choose the decision, trusting the calibration."""

    @abstractmethod
    def halfway(self, other: Self) -> Self:
        """Return the rule whose decision lies between this one's and another's, in log-odds."""

    def for_later_rows(self) -> Self:
        """Move a decision that suits the held-out rows towards the best one for later rows.

        Few periods make that best one noisy, so it goes half the way. A bound must hold in full.
        """
        if self.later is None or len(views := self.honest_views()) < 2:
            return self
        if self.prevalences is not None:
            views = [each.at_prevalences(self.prevalences) for each in views]
        forward = replace(self.recalibrated_on(views[1]), recalibration=self.recalibration)
        if not isinstance(self.config.objective(), OperatingPoint):
            return self.halfway(forward)
        if self.later.are_backtests:
            return forward
        # The user may also score rows within the training dates.
        return max(forward, self, key=lambda rule: min(map(rule.value, views)))

    def recalibrated_on(self, held_out: OutOfFoldScores) -> Self:
        """Choose the decision on rows that the calibration may no longer suit."""
        return replace(self.with_best_decision(held_out), recalibration=fit_calibration(held_out))

    def tuned_for(self, prevalences: np.ndarray | None) -> Self:
        """Choose the decision again on the stored scores, weighted to any other prevalences."""
        held_out, rule = self.honest_scores(), replace(self, reserve=None, prevalences=prevalences)
        if prevalences is not None:
            held_out = held_out.at_prevalences(prevalences)
        return rule.recalibrated_on(held_out).for_later_rows().with_adjuster()

    def judging_scores(self) -> OutOfFoldScores:
        """Return the scores that bounds and adjusters rest on, which are backtests if any exist."""
        assert self.held_out is not None
        return self.honest_views()[-1] if self.later and self.later.are_backtests else self.held_out

    @property
    def is_judged(self) -> bool:
        """Whether the held-out scores have two classes, in rows that were new to the model."""
        return (
            self.held_out is not None
            and self.held_out.has_two_classes
            and not self.held_out.was_trained_on
        )

    def honest_scores(self) -> OutOfFoldScores:
        """Return the held-out scores, if they can judge the model."""
        if (held_out := self.held_out) is None or not self.is_judged:
            raise ValueError(
                "The model has no held-out rows of two classes, as with cv=False or at the "
                "start of a stream. Fit it with folds or X_val, or call update_threshold(X, y) "
                "with new labelled rows."
            )
        return held_out

    def honest_views(self) -> list[OutOfFoldScores]:
        """Return the held-out scores and, if they are known, those that stand for later rows."""
        later = [self.later.pooled()] if self.later else []
        return [self.honest_scores(), *(each for each in later if each.has_two_classes)]

    def cheapest(self, model: Predictor, X: object, costs: Any) -> np.ndarray:
        """Return the labels of least expected cost."""
        target = self.config.target
        proba = target.public((self.recalibration or self.calibration)(model.logits(X)))
        expected = np.einsum("rt,rtp->rp", proba, check_costs(costs, target.classes, len(proba)))
        return target.classes[expected.argmin(1)]

    def tuned(self, held_out: OutOfFoldScores) -> Self:
        summary = held_out.thinned().blurred()
        rule = replace(self, calibration=fit_calibration(held_out), held_out=summary)
        later = LaterRows.of(held_out.later) if held_out.later else None
        rule = replace(rule, prevalences=None, recalibration=None, reserve=None, later=later)
        if self.config.goal:  # Bounds between subgroups hold at one threshold only.
            return rule.with_best_decision(held_out.later or held_out)
        return rule.with_best_decision(held_out).for_later_rows().with_adjuster(held_out)

    def with_adjuster(self, held_out: OutOfFoldScores | None = None) -> Self:
        if (method := self.config.adjust) is None:
            return self
        if held_out is None:  # Only an adjuster that counts decisions depends on them.
            if not (self.adjuster and self.adjuster.method in COUNTING and self.held_out):
                return self
            held_out = self.judging_scores()
        if held_out.later and held_out.later.are_backtests:
            held_out = in_samples(held_out.later) if method == "auto" else held_out.later
        held_out = held_out.of_members()
        scored = self.counted(held_out.scores, method), held_out.y, held_out.weight
        groups = held_out.groups if method == "auto" and self.is_judged else None
        if method == "groups" or (groups is not None and are_samples(groups, *scored[1:])):
            assert held_out.groups is not None
            return replace(self, adjuster=GroupAdjuster.fit(*scored, held_out.groups))
        sizes = None if held_out.groups is None else held_out.sizes()
        return replace(self, adjuster=fit_adjuster(method, *scored, sizes))

    def updated(self, model: Predictor, data: FitData, half_life: float | None) -> Self:
        scored = self._scored(model, data)
        if self.held_out and self.is_judged:
            warn_if_too_good(scored, self.held_out)
        held_out = scored.after(self.held_out, half_life)
        later = self.later and self.later.followed_by(scored, half_life)
        rule = replace(
            self, held_out=held_out.blurred(), prevalences=None, reserve=None, later=later
        )
        if not held_out.has_two_classes:
            return rule
        rule = rule.recalibrated_on(held_out).for_later_rows()
        is_settled = isinstance(self.adjuster, GroupAdjuster) and self.config.adjust == "auto"
        if is_settled or self.config.adjust == "groups":
            return rule
        return rule.with_adjuster(
            rule.judging_scores() if later and later.are_backtests else held_out
        )

    def streamed(self, model: Predictor, data: FitData, rows_seen: int) -> Self:
        scored = self._scored(model, data)
        totals = np.bincount((known := self.held_out or scored).y, known.weight)
        rarest = totals[totals > 0].min() / totals.sum()
        half_life = min(HALF_LIFE_FRACTION * rows_seen, HALF_LIFE_RARE_ROWS / rarest)
        held_out = scored.after(self.held_out, half_life)
        rule = self.tuned(held_out) if held_out.has_two_classes else self
        later = self.later and self.later.followed_by(scored, half_life)
        return replace(rule, held_out=held_out.blurred(), later=later)

    def _scored(self, model: Predictor, data: FitData) -> OutOfFoldScores:
        """Score new rows in the way that the held-out rows were scored."""
        scored = model.scored(data)
        return scored.of_members() if self.held_out and self.held_out.by_one_member else scored

    def proba(self, model: Predictor, X: object) -> np.ndarray:
        return self.config.target.public(self.calibration(model.logits(X)))

    def out_of_fold_proba(self, held_out: OutOfFoldScores, n_rows: int) -> np.ndarray | None:
        if held_out.later and held_out.later.are_backtests:
            held_out = held_out.later
        if held_out.rows is None or held_out.was_trained_on:
            return None
        proba = self.config.target.public(self.calibration(held_out.blurred().ranked_as_held_out()))
        counts = np.bincount(held_out.rows, minlength=n_rows)  # A splitter may repeat a row.
        sums = np.stack([np.bincount(held_out.rows, column, n_rows) for column in proba.T], 1)
        return sums / np.where(counts, counts, np.nan)[:, None]

    def counted(self, logits: np.ndarray, method: str) -> np.ndarray:
        """Return what an adjuster of this method takes of each row."""
        proba = self.calibration(logits)
        return np.eye(proba.shape[-1])[self.decide(proba)] if method in COUNTING else proba

    def decided(self, held_out: OutOfFoldScores) -> np.ndarray:
        """Return the codes that it predicts from these scores."""
        return self.decide(self.calibration(held_out.scores))

    def confusion(self, held_out: OutOfFoldScores) -> np.ndarray:
        """Return the confusion matrix of the decisions on these scores."""
        n_classes = len(self.config.target.classes)
        return count_confusion(held_out.y, self.decided(held_out), n_classes, held_out.weight)

    def value(self, held_out: OutOfFoldScores) -> float:
        if self.config.goal:
            return subgroups.value_of_decisions(self.config, held_out, self.decided(held_out))
        confusion = self.confusion(held_out)
        # At the training prevalences, any tuned quantifier has no error.
        if self.adjuster is not None:
            shifted = TRIAL_SHIFT * np.eye(len(confusion)) + (1 - TRIAL_SHIFT) / len(confusion)
            confusion = shifted[:, :, None] * divide(confusion, confusion.sum(1, keepdims=True))
        return float(np.mean(self.config.objective().value(confusion, len(held_out.y))))

    def review(self, held_out: OutOfFoldScores) -> None:
        if isinstance(self.adjuster, Adjuster):
            warn_if_weak(self.adjuster)
        if self.config.goal and not subgroups.review(self.config, held_out, self.decided(held_out)):
            return
        if self.reserve or (self.held_out and not self._review_bound(held_out)):
            return
        if np.count_nonzero(self.confusion(held_out).sum(0)) > 1:
            return
        if self.held_out:
            rows, name = "held-out", self.config.objective().name
            cause = f"nothing scored a better {name}. The features may carry little signal"
        else:
            rows, cause = "training" if held_out.was_trained_on else "held-out", UNTUNED
        kind = "tuned model" if self.held_out else "model"
        warn(f"The {kind} predicts one class for every {rows} row: {cause}.", ReliabilityWarning)

    def review_update(self) -> None:
        if self.held_out is not None and self.held_out.has_two_classes and not self.reserve:
            scores = self.judging_scores()
            prevalences = scores.prevalences() if self.prevalences is None else self.prevalences
            self._review_bound(scores.at_prevalences(prevalences))

    def _review_bound(self, held_out: OutOfFoldScores) -> bool:
        """Tell whether these scores support an operating point's bound, and warn if not."""
        point = self.config.objective()
        if isinstance(point, RecallAtBudget):  # A budget can always be kept.
            flagged = self.confusion(held_out)[:, 1].sum() / held_out.weight.sum()
            return is_spent(point, flagged, held_out.scores[:, 0])
        if not isinstance(point, OperatingPoint):
            return True
        curve = confusion_curve(held_out.y, held_out.scores[:, 0], held_out.weight)[1]
        if (slack := point.value(self.confusion(held_out))) < 0:
            problem = f"cannot be met on held-out rows; the best threshold is {-slack:.3f} short"
        elif not is_within_reach(point, curve, held_out.class_units()):
            problem = "is met on too few held-out rows to rule out luck, so new rows may miss it"
        else:
            return True
        warn(
            f"The constraint of {point} {problem}. Relax the bound, add rows or improve the model.",
            ReliabilityWarning,
        )
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class ThresholdRule(ClassRule):
    """Predicts the positive class where its probability reaches a threshold."""

    threshold: float

    @classmethod
    def plain(cls, config: RuleConfig) -> Self:
        return cls(config, threshold=0.5, adjuster=_untrained(config))

    def decide(self, proba: np.ndarray) -> np.ndarray:
        return (proba[..., 1] >= self.threshold) * 1

    def margins(self, proba: np.ndarray) -> np.ndarray:
        is_flipped = self.config.target.is_flipped
        positive = proba[:, 0 if is_flipped else 1]
        odds = logit(np.clip(np.r_[positive, self.threshold], TINY, 1 - 1e-16))
        distance = np.maximum(np.abs(odds[:-1] - odds[-1]), TINY)
        return np.where((positive >= self.threshold) != is_flipped, distance, -distance)

    def labels(self, margins: np.ndarray) -> np.ndarray:
        return self.config.target.classes[(margins > 0) * 1]

    def offset(self) -> np.ndarray:
        boundary = logit(np.clip(self.threshold, 1e-9, 1 - 1e-9))
        return (self.calibration.intercept - boundary) / self.calibration.slope

    def with_best_decision(self, held_out: OutOfFoldScores) -> Self:
        proba = self.calibration(held_out.scores)[:, 1]
        if self.config.goal:
            return replace(
                self, threshold=subgroups.best_within_bounds(self.config, held_out, proba)[0]
            )
        return replace(self, threshold=self.config.threshold(held_out, proba))

    def halfway(self, other: Self) -> Self:
        own, others = logit(np.clip([self.threshold, other.threshold], 1e-9, 1 - 1e-9))
        return replace(self, threshold=float(expit(_halfway(own, others))))

    def recalibrated_on(self, held_out: OutOfFoldScores) -> Self:
        # On stale probabilities, a rising positive prevalence would raise the threshold, where it
        # has to fall. So tune on recalibrated ones, and express the result in the model's own.
        fresh = replace(self, calibration=fit_calibration(held_out)).with_best_decision(held_out)
        threshold = float(self.calibration(-fresh.offset())[1])
        return replace(self, threshold=threshold, recalibration=fresh.calibration)


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightRule(ClassRule):
    """Predicts the class with the greatest expected gain."""

    weights: np.ndarray  # This is a matrix of gains, or only its diagonal if the rest is 0.

    @classmethod
    def plain(cls, config: RuleConfig) -> Self:
        n_classes = len(config.target.classes)
        return cls(config, weights=np.full(n_classes, 1 / n_classes), adjuster=_untrained(config))

    def decide(self, proba: np.ndarray) -> np.ndarray:
        return expected_gains(proba, self.weights).argmax(-1)

    def margins(self, proba: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(expected_gains(proba, self.weights), TINY))

    def labels(self, margins: np.ndarray) -> np.ndarray:
        return self.config.target.classes[margins.argmax(1)]

    def offset(self) -> np.ndarray:
        weights = self.weights if self.weights.ndim == 1 else np.ptp(self.weights, axis=1)
        return (
            self.calibration.intercept + np.log(weights + 1e-12 * (weights == 0))
        ) / self.calibration.slope

    def with_best_decision(self, held_out: OutOfFoldScores) -> Self:
        if self.config.goal:  # Training has set the boundaries, which calibration must not move.
            return replace(self, weights=softmax(-self.calibration.intercept))
        scored = held_out.y, self.calibration(held_out.scores), held_out.weight
        return replace(self, weights=best_weights(self.config.objective(), *scored))

    def halfway(self, other: Self) -> Self:
        if self.weights.ndim + other.weights.ndim > 2:
            own, others = (expected_gains(np.eye(len(w)), w) for w in (self.weights, other.weights))
            return replace(self, weights=(own + others) / 2)
        logs = np.log(np.maximum([self.weights, other.weights], TINY))
        return replace(self, weights=softmax(_halfway(logs[0], logs[1])))


def _halfway(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    return own + np.clip((other - own) / 2, -FARTHEST_MOVE, FARTHEST_MOVE)


def is_spent(budget: RecallAtBudget, flagged: float, scores: np.ndarray) -> bool:
    """Warn, and return False, if no row is flagged because the highest ones are tied."""
    if flagged or np.count_nonzero(scores == scores.max()) <= max(budget.share * len(scores), 1):
        return True
    warn(
        f"More rows share the highest score than {budget} allows, so none is flagged. Use a model "
        "with finer scores, such as a larger forest, or raise the budget.",
        ReliabilityWarning,
    )
    return False


def _untrained(config: RuleConfig) -> Adjuster | None:
    """Return a quantifier's adjuster before any scores, whose intervals are [0, 1]."""
    if config.adjust is None:
        return None
    n_classes = len(config.target.classes)
    method = config.adjust if config.adjust == "pcc" else "cc"
    alike = np.full((n_classes, n_classes), 1 / n_classes)
    return fit_adjuster(method, alike, np.arange(n_classes), np.ones(n_classes))
