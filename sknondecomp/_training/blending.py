"""Fitting several predictors on the same folds, and weighting them by their held-out scores."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._decision.calibration import UNCALIBRATED, fit_calibration
from sknondecomp._predictors.blend import BlendPredictor
from sknondecomp._training import Trainer
from sknondecomp._training.cross_fitting import CrossFitTrainer, blocks_of_time
from sknondecomp._utils.bars import counted

FOLDS, FOLDS_FOR_CLASSES = 8, 5
PENALTY = 10  # This times the squared distance from equal weights is added to the summed log loss.


@dataclass(frozen=True)
class BlendTrainer(Trainer):
    """The trainer of a blend, whose held-out scores are the blend of its parts'."""

    trainers: list[Trainer]
    verbose: int = 0

    def fit(self, data: FitData) -> tuple[BlendPredictor, OutOfFoldScores]:
        """Fit every part on the same folds, and then the weights."""
        auto = data.folds_unless_large(FOLDS if data.target.n_outputs == 1 else FOLDS_FOR_CLASSES)
        is_foreign = any(isinstance(each, CrossFitTrainer) for each in self.trainers)
        folds = (blocks_of_time(data, auto) if is_foreign else None) or data.folds(auto)
        shared = data.split_by([*zip(*folds, strict=True)]) if folds.test else data
        trainers = counted(self.trainers, len(self.trainers), "member", self.verbose)
        parts, scores = map(list, zip(*(each.fit(shared) for each in trainers), strict=True))
        if data.validation is not None:
            scores = [part.scored(data.validation) for part in parts]
        calibrations = [*map(fit_calibration, scores)]
        # Scores of training rows would hand all the weight to the part that memorises most.
        is_judged, members = folds.test or data.validation, [each.of_members() for each in scores]
        weights = (
            _best_weights(members if folds.test else scores) if is_judged else np.ones(len(parts))
        )
        weights /= weights.sum()
        slopes = weights * [each.slope for each in calibrations]
        model = BlendPredictor(
            parts, weights, slopes, weights @ [c.intercept for c in calibrations]
        )
        last = fit_calibration(replace(scores[0], scores=model.mixed(lambda i: scores[i].scores)))
        model = replace(model, slopes=slopes * last.slope, intercept=last.scaled(model.intercept))
        held_out = _mixed(model, scores)
        if timed := next((each.later for each in scores if each.later), None):
            later = _mixed(model, [each.later or each for each in scores])
            return model, replace(held_out, later=replace(later, periods=timed.periods))
        return model, held_out


def _mixed(model: BlendPredictor, scores: list[OutOfFoldScores]) -> OutOfFoldScores:
    return replace(
        scores[0],
        scores=model.mixed(lambda i: scores[i].scores),
        member_scores=model.mixed(lambda i: scores[i].of_members().scores),
        later=None,
    )


def _best_weights(scores: list[OutOfFoldScores]) -> np.ndarray:
    """Minimise the log loss. Weights that scale a whole class have no say in which part is good."""
    y = scores[0].y
    weight = scores[0].weight / scores[0].class_units()[y]
    even = [replace(each, weight=weight / weight.mean()) for each in scores]
    logits = np.stack([fit_calibration(each).scaled(each.scores) for each in even], axis=-1)
    equal, rows = np.full(len(scores), 1 / len(scores)), np.arange(len(y))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        error = UNCALIBRATED(logits @ weights)
        value = -even[0].weight @ np.log(np.maximum(error[rows, y], 1e-300))
        error[rows, y] -= 1
        gradient = np.einsum("r,rk,rkp->p", even[0].weight, error[:, -logits.shape[1] :], logits)
        distance = weights - equal
        return value + PENALTY * distance @ distance, gradient + 2 * PENALTY * distance

    best = minimize(loss, equal, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(equal)).x
    return best if best.any() else equal
