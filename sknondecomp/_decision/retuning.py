"""Tuning a fitted rule again, with or without new labels."""

from typing import Any

import numpy as np

from sknondecomp._data import FitData
from sknondecomp._data.labels import is_missing
from sknondecomp._decision.base import Rule
from sknondecomp._decision.classes import ClassRule
from sknondecomp._decision.guarantees import certify_threshold, is_guarantee
from sknondecomp._decision.shift import Sample, followed
from sknondecomp._predictors import Predictor
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.measures import RecallAtPrecision
from sknondecomp.prevalence._groups import GroupAdjuster


def with_labels(rule: Rule, predictor: Predictor, data: FitData, half_life: float | None) -> Rule:
    """Add labelled rows to those that the rule was tuned on."""
    rule = rule.updated(predictor, data, half_life)
    if is_guarantee(rule.config.objective()):
        return certify_threshold(rule, predictor.scored(data))
    return rule


def without_labels(rule: ClassRule, sample: Sample | None) -> ClassRule:
    """Tune for the present measure and, given a sample, for its prevalences."""
    if not is_guarantee(point := rule.config.objective()):
        return rule.tuned_for(rule.prevalences) if sample is None else followed(rule, sample)
    if rule.reserve is None:
        raise ValueError(
            "A guarantee needs rows that nothing else has used, and this fit set none aside. Call "
            "fit with this measure, or update_threshold(X, y) with new labelled rows."
        )
    if sample is not None and isinstance(point, RecallAtPrecision):
        raise ValueError(
            "Precision depends on the prevalences, so no unlabelled sample can guarantee it. "
            "Pass y too, or drop confidence=."
        )
    # One class's rate does not depend on the prevalences.
    return certify_threshold(rule, rule.reserve)


def review_for_quantifier(rule: Rule, y: Any) -> None:
    """Keep labels that are meant for one sample's prevalences from being spent on a threshold."""
    advice = "To improve the prevalence estimate of a sample, pass its labels to quantify(X, y)."
    if is_missing(np.asarray(y, dtype=object)).any():
        raise ValueError(f"update_threshold needs a label for every row. {advice}")
    if isinstance(getattr(rule, "adjuster", None), GroupAdjuster):
        warn(
            "This quantifier has learnt from whole groups, so these labels change only the "
            f"decisions of predict. {advice}",
            ParameterWarning,
        )
