"""`update_threshold` and `expected_score`, which change or judge the rule alone."""

from dataclasses import replace
from typing import Any

from sknondecomp._decision import forecast, retuning
from sknondecomp._utils.validation import check_number
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.estimators._learner import Learner
from sknondecomp.estimators._predicting import Predictions
from sknondecomp.measures import Measure
from sknondecomp.measures._names import MeasureLike


def update_threshold(
    learner: Learner, new: Predictions, X: Any, y: Any, half_life: float | None, sample_weight: Any
) -> FittedState:
    """Return the state with a rule that is tuned for the present parameters, and any rows."""
    check_number("half_life", half_life, 0, strict=True, also=[None])
    fitted = new.fitted.with_rule(learner.present_rule(new.fitted, "update_threshold"))
    if X is not None and y is not None:
        if fitted.rule.config.adjust is not None:
            retuning.review_for_quantifier(fitted.rule, y)
        data = learner.read(X, y, sample_weight, fitted)
        if fitted.seen is not None:
            fitted.seen.require_new(data)
        rule = retuning.with_labels(fitted.rule, fitted.predictor, data, half_life)
        fitted = replace(fitted, weight_unit=data.weight_unit)
    elif any(value is not None for value in (y, half_life, sample_weight)):
        raise ValueError("y, half_life and sample_weight are for labelled rows. Pass X and y.")
    else:
        rule = fitted.class_rule("update_threshold without labels")
        rule = retuning.without_labels(rule, new.sample(X, rule))
    rule.review_update()
    return fitted.with_rule(rule)


def expected_score(
    new: Predictions, X: Any, measure: MeasureLike | None, own: MeasureLike, confidence: float
) -> forecast.ExpectedScore:
    """Forecast a measure, or else the estimator's `own`, which may be newer than the rule."""
    check_number("confidence", confidence, 0, 1, strict=True)
    rule = new.fitted.class_rule("expected_score")
    if isinstance(X, str | Measure):
        raise TypeError(f"X must be rows. Pass a measure by keyword, as measure={X!r}.")
    if measure is None and not rule.config.goal:
        measure = own
    return forecast.expected_score(rule, new.sample(X, rule), measure, confidence)
