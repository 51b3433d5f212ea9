"""Which of `fit`'s arguments reach a wrapped classifier, with metadata routing on or off."""

from inspect import signature
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)

from sknondecomp._data import FitData
from sknondecomp._predictors.wrapped import Classifier
from sknondecomp._utils.nets import is_skorch_net
from sknondecomp._utils.warnings import warn
from sknondecomp._utils.wrappers import last_step
from sknondecomp.exceptions import ParameterWarning

METHODS = "fit", "partial_fit"
# LightGBM, XGBoost and CatBoost take each row's starting score under these names.
ROW_OFFSETS = "init_score", "base_margin", "baseline"
NEED_ROUTING = OneVsRestClassifier, ClassifierChain


def router_to(model: Classifier, owner: str, *, unless_told: bool) -> MetadataRouter:
    """Return a router to a model, which takes weights and groups `unless_told` otherwise."""
    request, mapping = get_routing_for_object(model), MethodMapping()
    for method in METHODS:
        mapping.add(caller=method, callee=method)
        asks = getattr(request, method) if isinstance(request, MetadataRequest) else None
        for name in ("sample_weight", "groups"):
            if asks is not None and asks.requests.get(name, False) is None:
                asks.add_request(param=name, alias=unless_told)
    return MetadataRouter(owner=owner).add(estimator=request, method_mapping=mapping)


def fit_arguments(model: Classifier, data: FitData, method: str) -> dict[str, Any]:
    """Return the keywords for a model's `fit` or `partial_fit` on all rows."""
    if isinstance(model, FrozenEstimator):
        if data.params:
            raise TypeError(f"A FrozenEstimator is not fitted, so it cannot use {[*data.params]}.")
        return {}
    for name in data.params:
        if name.rpartition("__")[2] in ROW_OFFSETS:
            raise ValueError(
                f"{name} would be used in training and missing from every prediction. Leave it "
                "out, and give those scores to the model as a column of X."
            )
    last, weight = last_step(model), data.weight if data.is_weighted else None
    if weight is not None and (reason := _why_no_weights(model, method)):
        warn(
            f"{reason}, so the weights reach only the calibration and the decision rule.",
            ParameterWarning,
        )
        weight = None
    can_request = hasattr(model, "get_metadata_routing") and not is_skorch_net(last)
    if not (can_request and get_config()["enable_metadata_routing"]):
        return _by_signature(model, method, weight, data.groups) | data.params
    router = router_to(model, type(model).__name__, unless_told=True)
    router.validate_metadata(method=method, params=data.params)
    groups = data.groups if router.consumes(method, ["groups"]) else None
    own = {k: v for k, v in (("sample_weight", weight), ("groups", groups)) if v is not None}
    return dict(router.route_params(caller=method, params=own | data.params).estimator[method])


def _why_no_weights(model: Classifier, method: str) -> str | None:
    last, parts = last_step(model), model.get_params().values()
    name, named = type(last).__name__, signature(getattr(last, method, last.fit)).parameters
    if any(hasattr(part, "fit_resample") for part in parts) and last is not model:
        return "A sampler cannot resample sample_weight"
    if isinstance(last, NEED_ROUTING) and not get_config()["enable_metadata_routing"]:
        return f"{name} takes sample_weight only with metadata routing on"
    # A voting ensemble hands its arguments on.
    hands_on = any(p.kind is p.VAR_KEYWORD for p in named.values())
    takes = "sample_weight" in named or (hands_on and not is_skorch_net(last))
    return None if takes else f"{name} takes no sample_weight"


def _by_signature(
    model: Classifier, method: str, weight: np.ndarray | None, groups: Any
) -> dict[str, Any]:
    if isinstance(model, Pipeline):
        steps = [(name, step) for name, step in model.steps if hasattr(step, "fit")]
        return {
            f"{name}__{key}": value
            for name, step in steps
            for key, value in _by_signature(
                step, "fit", weight if step is model[-1] else None, groups
            ).items()
        }
    if last_step(model) is not model and weight is not None and hasattr(model, "estimator"):
        # A search hands its arguments on.
        arguments = _by_signature(model.estimator, "fit", weight, None)
    else:
        arguments = {} if weight is None else {"sample_weight": weight}
    splitter = get_routing_for_object(getattr(model, "cv", None))
    is_named = "groups" in signature(getattr(model, method)).parameters
    if groups is not None and (is_named or splitter.consumes("split", ["groups"])):
        arguments["groups"] = groups
    return arguments
