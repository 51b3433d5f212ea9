"""The present stored format: which fields each kind of object has.

A state holds NumPy arrays, plain values, and the user's own objects, such as a wrapped model.
A part of it that has a class is a dict, with its kind under `KIND`.
"""

import inspect
import re
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from scipy import sparse
from sklearn.base import BaseEstimator

State = dict[str, Any]

KIND = "__kind__"
SPARSE = {"csc": sparse.csc_array, "csr": sparse.csr_array}

CLASS_RULE = (
    "tuner=config calibration evidence=held_out adjuster shares=prevalences recalibration "
    "reserve later"
)

# Each kind's class, and its fields. "stored=attribute" lets a class rename an attribute.
SCHEMA = {
    "estimator": ("estimators._base:Estimator", "fitted=_fitted"),
    "fitted": (
        "estimators._fitted:FittedState",
        "columns model=predictor rule rows_seen weight_unit horizons=last_dates order "
        "out_of_fold_proba profile subgroup_rates seen",
    ),
    "table digest": ("_checks.seen:TableDigest", "value total_weight"),
    "class profile": ("_checks.profile:ClassProfile", "components means covariances sizes"),
    "components": (
        "_checks.components:Components",
        "n_columns numbers texts ranges used centres scales means axes",
    ),
    "horizon": ("_checks.dates:LastDate", "position order end"),
    "class order": ("_checks.order:ClassOrder", "counts last run"),
    "columns": ("_utils.frames:Columns", "count names"),
    "target": ("_data.target:Target", "classes positive matrix_dtype is_sparse is_tags order"),
    "held out": (
        "_data.out_of_fold:OutOfFoldScores",
        "scores y weight units groups inflation was_trained_on member_scores by_one_member rows "
        "subgroups periods are_backtests later",
    ),
    # Rules
    "tuner": ("_decision.config:RuleConfig", "target measure search grid adjust seed top_k goal"),
    "subgroup goal": ("measures._subgroups:SubgroupGoal", "for_worst constraints"),
    "later rows": ("_decision.later:LaterRows", "periods are_backtests is_open"),
    "calibration": ("_decision.calibration:Calibration", "slope intercept"),
    "threshold": ("_decision.classes:ThresholdRule", f"{CLASS_RULE} threshold"),
    "weights": ("_decision.classes:WeightRule", f"{CLASS_RULE} weights"),
    "label thresholds": ("_decision.labels:LabelRule", "tuner=config threshold counts"),
    "top labels": (
        "_decision.top_labels:TopLabelsRule",
        "tuner=config threshold counts factors pull",
    ),
    "adjuster": (
        "prevalence._adjuster:Adjuster",
        "method prior=_prior sizes=_sizes rows=_rows distinct_share=_distinct_share "
        "tables=_tables unseen=_unseen evening=_evening",
    ),
    "group adjuster": (
        "prevalence._groups:GroupAdjuster",
        "base prior weights excess spread freedom",
    ),
    "ofo": ("thresholds._online:OFO", "beta a b"),
    # Models
    "network model": (
        "_predictors.network:NetworkPredictor",
        "encoder network history stage_kept design folds rows_digest stream reservoir plan shift",
    ),
    "plan": (
        "_predictors.plan:Plan",
        "preprocess n_members hidden_layer_sizes dropout fine_frequency pretrain measure stream "
        "module_output",
    ),
    "stage plan": (
        "_predictors.plan:StagePlan",
        "name epochs steps_per_epoch batch_size lr final_lr_factor patience averages_weights head "
        "may_be_undone holds_rate",
    ),
    "reservoir": ("_predictors.reservoir:Reservoir", "rows y weight counts fitted_at"),
    "built-in network": ("_predictors.tabular:TabularWeights", "arrays is_sparse frozen"),
    "own module": ("_training.network.modules:OwnNetwork", "module takes_integers device"),
    "stream": (
        "_predictors.network:Stream",
        "rows mean_weight class_totals steps weights optimizer criterion schedulers",
    ),
    "wrapped model": ("_predictors.wrapped:WrappedPredictor", "target members least_probability"),
    "member": ("_predictors.wrapped:Member", "estimator codes training_rows was_sparse"),
    "given scores": (
        "_predictors.precomputed:GivenScores",
        "target are_logits least_probability order",
    ),
    "wrapped network": ("_predictors.wrapped:WrappedNetwork", "estimator"),
    "blend": ("_predictors.blend:BlendPredictor", "parts weights slopes intercept"),
    "tree model": ("_predictors.trees:TreePredictor", "encoding rates members"),
    "trees": ("_predictors.trees:Trees", "features thresholds tests left_leaves values"),
    "forest": ("_predictors.forest:Forest", "roots features thresholds children fractions floor"),
    "plt": (
        "extreme._plt:PLTClassifier",
        "columns=_columns target=_target seed=_seed scale=_scale cap=_cap "
        "weight_unit=_weight_unit trees=_trees positives=_positives coef=coef_ "
        "intercept=intercept_",
    ),
    "fastxml": (
        "extreme._fastxml:FastXMLClassifier",
        "columns=_columns target=_target seed=_seed scale=_scale cap=_cap "
        "weight_unit=_weight_unit forest=_forest",
    ),
    # Encoders
    "table encoder": ("tables._encoder:TableEncoder", "encoding=_encoding"),
    "table transformer": (
        "tables._transformer:TableTransformer",
        "columns=_columns encoding=_encoding rates=_rates",
    ),
    "encoding": ("tables._encoding:Encoding", "layout scaler usual_gaps sizes"),
    "sizes": ("tables._changes:Sizes", "slots=indices bounds"),
    "time range": ("tables._time_range:TimeRange", "slots=indices starts ends hidden stand_ins"),
    "dropped": ("tables._kinds:Dropped", "reason"),
    "number and code": ("tables._categories:NumberAndCode", "number values spellings"),
    "layout": ("tables._layout:Layout", "kinds intervals time_ranges hiding contrast"),
    "contrast": ("tables._contrast:Contrast", "slots=indices weights"),
    "mixed layout": (
        "tables._mixed:MixedLayout",
        "kinds intervals time_ranges hiding contrast filled scaler coefficients",
    ),
    "empty": ("tables._kinds:Empty", ""),
    "number": ("tables._kinds:Number", "style lenient=was_text unit strays knows_dashes"),
    "date": ("tables._kinds:Date", "order lenient=was_text zone strays period periods"),
    "category": ("tables._categories:Category", "codes of_numbers unread spellings"),
    "text": ("tables._texts:Text", "vocabulary idf coefficients"),
    "dense scaler": (
        "tables._scalers:DenseScaler",
        "continuous knots two_valued centres spans pairs with_gaps gap_shares one_hot coded "
        "n_levels typical",
    ),
    "sparse scaler": ("tables._scalers:SparseScaler", "slots=indices scales n_outputs"),
    "text encoder": ("text._encoder:TextEncoder", "vocabulary=vocabulary_"),
    "text embedder": (
        "text._embedder:TextEmbedder",
        "revision=revision_ probe=_probe vocabulary=vocabulary_ idf=_idf is_plain=_is_plain",
    ),
}

PUBLIC_CLASSES: dict[type, str] = {}  # `stored_as` fills this.
_KINDS = {f"sknondecomp.{path}": kind for kind, (path, _) in SCHEMA.items()}


def kind_of(cls: type) -> str | None:
    """Return the kind of a class, or of its nearest base that has one."""
    paths = (f"{base.__module__}:{base.__qualname__}" for base in cls.__mro__)
    return next(filter(None, map(_KINDS.get, paths)), None)


def attributes(kind: str | None) -> dict[str, str]:
    """Return the attribute that holds each of a kind's fields."""
    fields = SCHEMA[kind][1].split() if kind else []
    return {field.partition("=")[0]: field.rpartition("=")[2] for field in fields}


def parameter_names(cls: type) -> list[str]:
    """Return an estimator's parameters; other objects keep theirs among their fields."""
    return [*inspect.signature(cls).parameters] if issubclass(cls, BaseEstimator) else []


def state_of(instance: Any) -> dict[str, Any]:
    """Return an object's parameters, its fields, and what a user or scikit-learn set on it."""
    rest, cls = dict(vars(instance)), type(instance)
    names = {"parameters": {n: n for n in parameter_names(cls)}, "fields": attributes(kind_of(cls))}
    return {
        part: {stored: _encode(rest.pop(name)) for stored, name in pairs.items() if name in rest}
        for part, pairs in names.items()
    } | {"other": rest}


def restore(instance: Any, state: dict[str, Any]) -> None:
    """Invert `state_of`."""
    names = attributes(kind_of(type(instance)))
    fields = {names[stored]: value for stored, value in state["fields"].items()}
    vars(instance).update(_decode(state["parameters"] | fields), **state["other"])


def map_parts(change: Callable[[State], State], value: Any) -> Any:
    """Return a stored value with each part that has a kind changed, the innermost first."""
    if type(value) in (list, tuple):
        return type(value)(map_parts(change, item) for item in value)
    if type(value) is not dict:
        return value
    part = {key: map_parts(change, item) for key, item in value.items()}
    return change(part) if _is_part(part) else part


def _is_part(value: State) -> bool:
    """Tell a part from the codes of levels, one of which format 4 could store under `KIND`."""
    return isinstance(value.get(KIND), str)


def _encode(value: Any) -> Any:
    if type(value) is dict and KIND in value:  # The key is a user's text, so it is stored as one.
        return {KIND: "dict", "items": _encode([*value.items()])}
    if type(value) is dict:
        return {key: _encode(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_encode, value))
    if type(value) in SPARSE.values():
        parts = value.data, value.indices, value.indptr
        return {KIND: value.format, "parts": parts, "shape": value.shape}
    if inspect.isclass(value) and value in PUBLIC_CLASSES:
        return {KIND: "class", "path": PUBLIC_CLASSES[value]}
    is_part = type(value).__module__.startswith("sknondecomp.")
    if is_part and not isinstance(value, BaseEstimator) and (kind := kind_of(type(value))):
        return {KIND: kind, **state_of(value)["fields"]}
    return value


def _decode(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_decode, value))
    if type(value) is not dict:
        return value
    fields = {key: _decode(item) for key, item in value.items()}
    if not _is_part(fields):
        return fields
    if (kind := fields.pop(KIND)) == "dict":
        return dict(fields["items"])
    if kind in SPARSE:
        return SPARSE[kind](fields["parts"], shape=fields["shape"])
    if kind == "class":
        return _public_class(fields["path"])
    cls, names = resolve_name(f"sknondecomp.{SCHEMA[kind][0]}"), attributes(kind)
    vars(part := cls.__new__(cls)).update({names[name]: item for name, item in fields.items()})
    return part


def _public_class(path: str) -> type:
    """Resolve this library's classes alone, since skops loads files that are not trusted."""
    if not re.fullmatch(r"sknondecomp(\.[a-z]+)?:[A-Z]\w+", path):
        raise ValueError(f"The stored model names {path!r}, which is no class of sknondecomp.")
    return resolve_name(path)
