"""What a rule is tuned for, and by which search."""

from dataclasses import dataclass

import numpy as np

from sknondecomp._data import OutOfFoldScores, Target
from sknondecomp.measures import FBeta, Measure, get_measure
from sknondecomp.measures._labels import of_one_label
from sknondecomp.measures._names import MeasureLike
from sknondecomp.measures._operating_points import MARGIN, OperatingPoint, clearance
from sknondecomp.measures._subgroups import SubgroupGoal
from sknondecomp.thresholds import ofo_threshold
from sknondecomp.thresholds._search import best_threshold, check_grid, confusion_curve

# The "expected" search counts each row's label this much, in case the calibration is poor.
LABEL_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class RuleConfig:
    """The settings of a rule, which it keeps so that later rows can retune it."""

    target: Target
    measure: MeasureLike
    search: str | None  # This is "expected", "margin", "ofo", "sto" or "fta". None tunes nothing.
    seed: int
    grid: np.ndarray | None = None
    adjust: str | None = None  # A quantifier names its Adjuster's method here.
    top_k: int | None = None  # Each row gets so many labels.
    goal: SubgroupGoal | None = None

    def __post_init__(self) -> None:
        self.objective()  # This refuses a measure that does not suit the target.

    def objective(self) -> Measure:
        """Return the measure, for confusion matrices of codes."""
        measure = get_measure(self.measure)
        if self.target.is_matrix:
            of_one_label(measure)
            return measure
        return measure._with_order(self.target.order)._for_classes(self.target.ordered)

    def threshold(self, held_out: OutOfFoldScores, proba: np.ndarray) -> float:
        """Return the best threshold on the positive class's calibrated probabilities."""
        measure, positive, weight = self.objective(), held_out.y, held_out.weight
        if self.search == "ofo" and isinstance(measure, FBeta):
            return ofo_threshold(
                positive, proba, beta=measure.beta, sample_weight=weight, random_state=self.seed
            )
        candidates = check_grid(self.grid) if self.search == "fta" else None
        # Expected counts are smooth, whereas the exact maximum follows single rows.
        if self.search == "expected":
            positive = LABEL_FRACTION * positive + (1 - LABEL_FRACTION) * proba
        elif self.search == "margin" and isinstance(measure, OperatingPoint):
            thresholds, curve = confusion_curve(positive, proba, weight)
            is_clear = clearance(measure, curve, held_out.class_units()) >= MARGIN
            candidates = thresholds[is_clear] if is_clear.any() else None
        return best_threshold(measure, positive, proba, weight, candidates)[0]
