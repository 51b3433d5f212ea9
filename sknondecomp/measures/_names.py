"""Measures by name."""

from collections.abc import Callable

import numpy as np

from sknondecomp.measures._base import CustomMeasure, Measure
from sknondecomp.measures._concave import GMean, HMean, MinRecall, QMean
from sknondecomp.measures._nested import BAKLD, NSS, NegativeCQB, NegativeKLD, QMeasure
from sknondecomp.measures._pseudo_linear import FBeta, GowerLegendre, Jaccard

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
    )
} | {"min_recall": MinRecall()}

TRAINERS = {
    "pseudo-linear": "DAMEClassifier",
    "linear": "DAMEClassifier",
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


def get_measure_of_family(measure: MeasureLike, family: str) -> Measure:
    """Return a measure that the family's method can train for."""
    found = get_measure(measure)
    takes_costs = found.family == "linear" and family != "nested concave"
    if found.family not in (family, "custom") and not takes_costs:
        raise ValueError(
            f"The measure {found.name} is {found.family}, and {TRAINERS[family]} trains "
            f"for {family} measures. Use {TRAINERS[found.family]}."
        )
    return found
