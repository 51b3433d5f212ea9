"""Measures by name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sknondecomp.measures._agreement import Accuracy, CohenKappa, MatthewsCorrelation
from sknondecomp.measures._base import CustomMeasure, Measure
from sknondecomp.measures._concave import BalancedAccuracy, GMean, HMean, MinRecall, QMean
from sknondecomp.measures._nested import BAKLD, NSS, NegativeCQB, NegativeKLD, QMeasure
from sknondecomp.measures._pseudo_linear import AVERAGES, FBeta, GowerLegendre, Jaccard

MeasureLike = str | Measure | Callable[[np.ndarray], float]

NAMED: dict[str, Measure] = {
    measure.name: measure
    for measure in (
        FBeta(),
        FBeta(2.0),
        FBeta(0.5),
        FBeta(average="macro"),
        FBeta(average="micro"),
        Jaccard(),
        GowerLegendre(),
        MinRecall(),
        QMean(),
        HMean(),
        GMean(),
        NegativeKLD(),
        BAKLD(),
        NSS(),
        QMeasure(),
        NegativeCQB(),
        Accuracy(),
        BalancedAccuracy(),
        MatthewsCorrelation(),
        *map(CohenKappa, (None, "linear", "quadratic")),
    )
}
# The other names are those of segmentation and of scikit-learn's `scoring`.
NAMED |= {
    "min_recall": MinRecall(),
    "dice": FBeta(),
    "iou": Jaccard(),
    "recall_macro": BalancedAccuracy(),
}
NAMED |= {f"f1_{average}": FBeta(average=average) for average in AVERAGES[1:]}
NAMED |= {f"jaccard_{average}": Jaccard(average) for average in AVERAGES[1:]}

METHODS = {"DAMEClassifier": "DAME", "DUPLEClassifier": "DUPLE", "DENIMQuantifier": "DENIM"}
TRAINERS = {
    "pseudo-linear": "DAMEClassifier",
    "linear": "DAMEClassifier",
    "differentiable": "DAMEClassifier",
    "concave": "DUPLEClassifier",
    "nested concave": "DENIMQuantifier",
    "score only": "PluginFClassifier",
}


def get_measure(measure: MeasureLike) -> Measure:
    """Return the measure object for a name, an object or a function.

    Parameters
    ----------
    measure : str, Measure or callable
        A name such as "f1", a measure object, or a function of the confusion matrix
        (see `CustomMeasure`).

    Returns
    -------
    Measure

    Examples
    --------
    >>> get_measure("q_mean")
    QMean()
    """
    if isinstance(measure, Measure):
        return measure
    if isinstance(measure, str) and measure in NAMED:
        return NAMED[measure]
    if isinstance(measure, type):
        raise ValueError(f"measure is a class. Pass an instance, as in {measure.__name__}(...).")
    if callable(measure):
        _refuse_score_function(measure)
        return CustomMeasure(measure)
    if isinstance(measure, str) and measure in ("precision", "recall"):
        raise ValueError(
            f"Unknown measure {measure!r}: alone, it is maximised by flagging almost no row or "
            "every row. Put a bound on the other rate, as in RecallAtPrecision(0.8) or "
            "PrecisionAtRecall(0.8)."
        )
    raise ValueError(
        f"Unknown measure {measure!r}. Use one of {sorted(NAMED)}, a measure object "
        "such as FBeta(beta=3), or a function of the confusion matrix."
    )


def _refuse_score_function(given: Any) -> None:
    """Name our equivalent of a metric or a scorer of scikit-learn's, which would take labels."""
    function = getattr(given, "_score_func", getattr(given, "func", given))
    if not str(getattr(function, "__module__", "")).startswith(("sklearn.", "imblearn.")):
        return
    options = getattr(given, "_kwargs", getattr(given, "keywords", {}))
    name, average = function.__name__.removesuffix("_score"), options.get("average")
    name = {"geometric_mean": "g_mean"}.get(name, name)
    name = f"{options['weights']}_kappa" if options.get("weights") else name
    name = f"{name}_{average}" if f"{name}_{average}" in NAMED else name
    fix = f"It is no measure of the confusion matrix that has a name here. Use one of {[*NAMED]}."
    if name == "fbeta":
        averaged = f", average={average!r}" if average in AVERAGES else ""
        fix = f"Pass sknondecomp.measures.FBeta({options.get('beta', 'beta')}{averaged})."
    elif name in ("precision", "recall"):
        fix = "Bound the other rate, as in RecallAtPrecision(0.8) or PrecisionAtRecall(0.8)."
    elif name in NAMED:
        fix = f"Pass measure={name!r}, and set any pos_label on the estimator."
    raise ValueError(
        f"{function.__name__} scores labels, and a measure takes one argument, the confusion "
        f"matrix. {fix}"
    )


def get_measure_of_family(measure: MeasureLike, family: str) -> Measure:
    """Return a measure that the family's method can train for."""
    found = get_measure(measure)
    takes_costs = found.family == "linear" and family != "nested concave"
    is_for_dame = found.family == "differentiable" or isinstance(found, BalancedAccuracy)
    if found.family not in (family, "custom") and not (
        takes_costs or (is_for_dame and family == "pseudo-linear")
    ):
        other = TRAINERS[found.family]
        criterion = f", or {METHODS[other]}Criterion in your own loop" if other in METHODS else ""
        raise ValueError(
            f"The measure {found.name} is {found.family}, and {METHODS[TRAINERS[family]]} trains "
            f"for {family} measures. Use {other}{criterion}."
        )
    return found
