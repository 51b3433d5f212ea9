"""From format 1, which was each object's attributes, to format 2.

Objects inside a state, such as an encoder or a wrapped estimator, have upgraded themselves.
"""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from sknondecomp._storage.schema import KIND, State, kind_of, parameter_names


def upgrade(cls: type, state: State) -> State:
    """Return the same object's state in format 2."""
    old = dict(state)  # each step pops what it uses, and what is left was set by the user
    parameters = {name: old.pop(name) for name in parameter_names(cls) if name in old}
    kind = kind_of(cls)
    fields: State
    if kind == "estimator":
        fields = {"fitted": _fitted(old, parameters | old)} if "classes_" in old else {}
        added = {"n_jobs": None, "top_k": None, "distributed": False}
        parameters |= {
            name: added[name] for name in (added.keys() - parameters) & {*parameter_names(cls)}
        }
        rule = fields.get("fitted", {}).get("rule", {})
        if parameters.get("tuner") == "auto" and rule.get(KIND) == "threshold":
            parameters["tuner"] = rule["tuner"]["search"]  # "auto" has another meaning now
    elif kind in ("plt", "fastxml"):
        fields = _label_trees(old) if "classes_" in old else {}
        parameters.setdefault("n_estimators", 1)
    elif kind == "table encoder":
        fields = {"encoding": _encoding(old)}
    else:
        names = "method _prior _sizes _rows _distinct_share _tables beta a b vocabulary_"
        fields = _take(old, names)
        if "prior" in fields:  # a fitted Adjuster
            fields |= {"unseen": np.zeros(0, int), "evening": None}
    return {"parameters": parameters, "fields": fields, "other": old}


def _part(kind: str, **fields: Any) -> State:
    return {KIND: kind, **fields}


def _take(old: State, names: str) -> State:
    return {name.strip("_"): old.pop(name) for name in names.split() if name in old}


def _columns(old: State) -> State:
    count, names = old.pop("n_features_in_", None), old.pop("feature_names_in_", None)
    return _part("columns", count=count, names=names)


def _target(old: State) -> State:
    is_matrix = old.pop("_is_multilabel")
    dtype, is_sparse = old.pop("_label_dtype", None), old.pop("_labels_are_sparse", False)
    return _part(
        "target",
        classes=old.pop("classes_"),
        positive=old.pop("pos_label_"),
        matrix_dtype=dtype.name if is_matrix else None,
        is_sparse=is_matrix and is_sparse,
        is_tags=False,
    )


def _fitted(old: State, parameters: State) -> State:
    target, is_network = _target(old), "module_" in old
    rule = _rule(old, target, _rule_config(old, parameters, target))
    if rule.get("evidence") and parameters.get("cv") is False:
        is_frozen = isinstance(parameters.get("estimator"), FrozenEstimator)
        rule["evidence"]["was_trained_on"] = not (is_network or is_frozen)
    model = _network_model(old) if is_network else _wrapped_model(old, target)
    # A network divided its weights by their mean, which only a stream kept.
    unit = (model["stream"] or {}).get("mean_weight") if is_network else 1.0
    rows_seen, columns = old.pop("_rows_seen", 0), _columns(old)
    return _part(
        "fitted", columns=columns, model=model, rule=rule, rows_seen=rows_seen, weight_unit=unit
    ) | {"horizons": (), "order": None}


def _rule_config(old: State, parameters: State, target: State) -> State:
    adjust = None
    if "_tuner" in old:
        search = old.pop("_tuner")
    elif "_adjuster" in old:
        unadjusted = "pcc" if parameters.get("reward") == "sigmoid" else "cc"
        search, adjust = "sto", parameters["adjust"] or unadjusted
    else:  # DAME has a head and DUPLE a reward; the baselines tune nothing
        search = "expected" if "head" in parameters or "reward" in parameters else None
    given = {"measure": old.pop("_measure"), "grid": parameters.get("grid"), "top_k": None}
    return _part(
        "tuner", target=target, search=search, adjust=adjust, seed=old.pop("_seed"), **given
    )


def _rule(old: State, target: State, tuner: State) -> State:
    (slope, intercept), recent = old.pop("_calibration"), old.pop("_recent", None)
    if target["matrix_dtype"]:
        counts = old.pop("_counts", None)
        return _part("label thresholds", tuner=tuner, counts=counts, **_take(old, "threshold_"))
    shared = {
        "tuner": tuner,
        "calibration": _part("calibration", slope=slope, intercept=intercept),
        "evidence": recent and _evidence(*recent),
        "adjuster": old.pop("_adjuster", None),
    } | dict.fromkeys(("shares", "recalibration", "reserve"))
    if len(target["classes"]) == 2:
        return _part("threshold", threshold=old.pop("threshold_"), **shared)
    return _part("weights", weights=old.pop("decision_weights_"), **shared)


def _evidence(scores: Any, y: np.ndarray, weight: np.ndarray) -> State:
    totals, squares = (np.bincount(y, w, max(scores.shape[1], 2)) for w in (weight, weight**2))
    units = np.divide(squares, totals, out=np.ones(len(totals)), where=squares > 0)
    added = {"tail_gap": 0.0, "groups": None, "inflation": None, "was_trained_on": False}
    return _part("held out", scores=scores, y=y, weight=weight, units=units, **added)


def _wrapped_model(old: State, target: State) -> State:
    least = old.pop("_least_probability")
    if hasattr(type(old.get("estimator_")), "__sknondecomp_fit__"):
        return _part("wrapped network", estimator=old.pop("estimator_"))
    estimators = old.pop("estimators_") if "estimators_" in old else [old.pop("estimator_")]
    members = [_part("member", estimator=e, codes=None, training_rows=None) for e in estimators]
    return _part("wrapped model", target=target, members=members, least_probability=least)


def _network_model(old: State) -> State:
    from sknondecomp._utils.torch import as_arrays  # format 1 held tensors, so torch is loaded

    module, takes_integers = old.pop("module_"), old.pop("_takes_integers")
    if old.pop("_is_built_in"):
        arrays = as_arrays(module.state_dict())
        network = _part("built-in network", arrays=arrays, is_sparse=module.sparse, frozen=[])
    else:
        network = _part("own module", module=module, takes_integers=takes_integers, device="cpu")
    if stream := old.pop("_stream"):
        stream = _part("stream", **{k.replace(" ", "_"): as_arrays(v) for k, v in stream.items()})
        stream["schedulers"] = []
    return _part(
        "network model",
        network=network,
        stream=stream,
        reservoir=None,
        stage_kept=old.pop("measure_stage_kept_"),
        **_take(old, "encoder_ history_ _design _folds _rows_digest"),
    )


def _label_trees(old: State) -> State:
    names = "_seed _scale _positives coef_ intercept_ _forest"
    added: State = {"cap": 1e6, "weight_unit": 1.0}
    added |= {"trees": [old.pop("_tree")]} if "_tree" in old else {}
    return {"columns": _columns(old), "target": _target(old), **_take(old, names), **added}


def _encoding(old: State) -> State:
    sizes = _take(old, "is_sparse n_outputs n_continuous n_levels _has_only_numbers")
    if sizes["is_sparse"]:
        arrays = {"slots": old.pop("_slots"), "scales": old.pop("_slot_scales")}
        scaler = _part("sparse scaler", n_outputs=sizes["n_outputs"], **arrays)
    else:
        names = "_continuous _knots _two_valued _centres _spans _with_gaps _gap_shares _one_hot"
        arrays = _take(old, f"{names} _coded")
        arrays["pairs"] = np.full((len(arrays["spans"]), 2), np.nan)
        scaler = _part("dense scaler", n_levels=sizes["n_levels"], **arrays)
    layout = _part("layout", kinds=[*map(_kind, old.pop("_readings"))], intervals=[])
    return _part("encoding", layout=layout, scaler=scaler, usual_gaps=None)


def _kind(old: State) -> State:
    if old["kind"] == "category":
        unread = 0.01 if old["closed"] and "" not in old["codes"] else 1.0
        return _part("category", codes=old["codes"], of_numbers=False, unread=unread, spellings=[])
    if old["kind"] == "date":
        return _part("date", order="iso", lenient=old["lenient"], period=1, periods=None)
    return (
        _part("number", **_take(dict(old), "style lenient"))
        if old["kind"] == "number"
        else _part("empty")
    )
