"""Performance measures, as functions of the confusion matrix.

One object serves as the training objective, the threshold's target and the score.
"""

from sknondecomp.measures._agreement import Accuracy, CohenKappa, MatthewsCorrelation
from sknondecomp.measures._base import CustomMeasure, Measure
from sknondecomp.measures._concave import BalancedAccuracy, GMean, HMean, MinRecall, QMean
from sknondecomp.measures._costs import ExpectedCost
from sknondecomp.measures._names import get_measure
from sknondecomp.measures._nested import BAKLD, NSS, NegativeCQB, NegativeKLD, QMeasure
from sknondecomp.measures._operating_points import (
    PrecisionAtRecall,
    RecallAtBudget,
    RecallAtPrecision,
    TPRAtFPR,
)
from sknondecomp.measures._pseudo_linear import FBeta, GowerLegendre, Jaccard, PseudoLinear
from sknondecomp.measures._subgroups import RateGap, WorstSubgroup

__all__ = [
    "BAKLD",
    "NSS",
    "Accuracy",
    "BalancedAccuracy",
    "CohenKappa",
    "CustomMeasure",
    "ExpectedCost",
    "FBeta",
    "GMean",
    "GowerLegendre",
    "HMean",
    "Jaccard",
    "MatthewsCorrelation",
    "Measure",
    "MinRecall",
    "NegativeCQB",
    "NegativeKLD",
    "PrecisionAtRecall",
    "PseudoLinear",
    "QMean",
    "QMeasure",
    "RateGap",
    "RecallAtBudget",
    "RecallAtPrecision",
    "TPRAtFPR",
    "WorstSubgroup",
    "get_measure",
]
