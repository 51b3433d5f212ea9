"""`partial_fit`: retune the rule on a chunk's scores, and then train the predictor on it."""

from dataclasses import replace
from typing import Any

import numpy as np

from sknondecomp._checks.order import ClassOrder
from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._data.target import require_classes
from sknondecomp._decision import fit_rule
from sknondecomp._decision.guarantees import is_guarantee
from sknondecomp._utils.validation import draw_seed
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.estimators._learner import Learner, refuse_subgroups
from sknondecomp.measures import get_measure


def partial_fit(
    learner: Learner,
    start: FittedState | None,
    X: Any,
    y: Any,
    classes: Any,
    sample_weight: Any,
    params: dict[str, Any],
) -> FittedState:
    """Read and check a chunk, and return the state after it."""
    if is_guarantee(get_measure(learner.measure)):
        raise ValueError(
            "A guarantee is for one model, and partial_fit changes it. Call partial_fit "
            "with a measure that has no confidence=. Afterwards, set the measure with "
            "confidence= and call update_threshold(X, y) on new rows."
        )
    if learner.options.distributed:
        raise ValueError("partial_fit trains in one process. Set distributed=False first.")
    if learner.params.get("adjust") == "groups":
        raise ValueError('partial_fit has no groups to learn from. Use fit, or adjust="auto".')
    require_classes(y, classes) if start is None else start.target.check_classes(classes)
    data = replace(learner.read(X, y, sample_weight, start, classes), params=params)
    order = start.order if start else None
    if not data.target.is_matrix:
        order = (order or ClassOrder(np.zeros(len(data.target.classes), int))).followed_by(data)
    fitted = take_chunk(learner, start, data)[0]
    fitted.rule.review_update()
    return replace(fitted, order=order)


def take_chunk(
    learner: Learner, start: FittedState | None, data: FitData
) -> tuple[FittedState, OutOfFoldScores | None]:
    """Return the state after a chunk, and the held-out scores of any refit."""
    if start is None:  # An untrained model's scores say nothing about a trained one's.
        data = replace(data, seed=draw_seed(learner.params.get("random_state")))
        rule = fit_rule(learner.rule_config(data.target, data.seed))
        refuse_subgroups("partial_fit", rule.config)
    elif (rule := learner.present_rule(start, "partial_fit")).config.search:
        rule = rule.streamed(start.predictor, data, start.rows_seen + len(data.weight))
    trainer = learner.trainer(rule.config, start.predictor if start else None)
    predictor, held_out = trainer.update(data)
    if held_out is not None:  # The model was refitted, so the older scores say nothing of it.
        rule = fit_rule(rule.config, held_out)
    return (start.after_chunk if start else FittedState.of)(data, predictor, rule), held_out
