"""From logits to a graph's labels and probabilities, as `_decision` decides."""

import numpy as np

from sknondecomp._decision import LabelRule, Rule, ThresholdRule, WeightRule
from sknondecomp._decision.top_labels import TopLabelsRule
from sknondecomp.export._graph import INTEGER, Value


def decided(logits: Value, rule: Rule) -> tuple[Value, Value]:
    """Return the labels, and the probabilities in the order of `classes_`."""
    if isinstance(rule, LabelRule):
        proba = logits("Sigmoid")
        chosen = _top(proba, rule) if isinstance(rule, TopLabelsRule) else proba >= rule.threshold
        return chosen.cast(INTEGER), proba
    assert isinstance(rule, ThresholdRule | WeightRule)
    scaled = logits * float(rule.calibration.slope) + rule.calibration.intercept.astype(float)
    target = rule.config.target
    if isinstance(rule, ThresholdRule):
        proba = (scaled * target.public(np.array([-1.0, 1.0])))("Sigmoid")
        codes = (proba.columns(0 if target.is_flipped else 1) >= float(rule.threshold)).cast(
            INTEGER
        )
    else:
        proba = scaled("Softmax", axis=1)
        weights = np.asarray(rule.weights, float)
        codes = (proba @ weights if weights.ndim == 2 else proba * weights)(
            "ArgMax", axis=1, keepdims=0
        )
    labels = np.array(target.ordered.tolist())
    labels = labels.astype(object) if labels.dtype.kind == "U" else labels
    return logits.graph.node("Gather", labels, codes), proba


def _top(proba: Value, rule: TopLabelsRule) -> Value:
    k, factors = rule.config.top_k or 0, 1.0 if rule.factors is None else rule.factors
    likely = proba("TopK", [rule.n_candidates], n_outputs=2)
    gains = ((proba - rule.pull * rule.threshold) * factors)("GatherElements", likely, axis=1)
    best = likely("GatherElements", gains("TopK", [k], n_outputs=2), axis=1)
    return (proba * 0.0)("ScatterElements", best, best.cast() * 0.0 + 1.0, axis=1)
