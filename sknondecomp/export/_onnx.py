"""Which models can be exported, and the whole graph."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sknondecomp._data.labels import encode
from sknondecomp._predictors.network import NetworkPredictor
from sknondecomp._predictors.tabular import TabularWeights
from sknondecomp._predictors.wrapped import WrappedNetwork, WrappedPredictor
from sknondecomp._storage import stored_as
from sknondecomp._utils.wrappers import unwrap
from sknondecomp.export._graph import Graph, Value
from sknondecomp.export._network import mean_logits
from sknondecomp.export._rules import decided
from sknondecomp.export._tables import OUTPUTS, encoded
from sknondecomp.tables._encoding import check_table

if TYPE_CHECKING:
    from onnx import ModelProto

TINY, EPSILON = float(np.finfo(float).tiny), float(np.finfo(float).eps)
WAY_OUT = "Use the built-in network on the raw table, or serve the pickled model from Python."


@stored_as("sknondecomp.export")
def to_onnx(model: Any, X_example: Any) -> "ModelProto":
    """Export the encoding, the built-in network, the calibration and the rule as one graph.

    A frame gives one input for each column, under its name and of shape (n, 1): double for
    numbers and booleans, with NaN for missing values; string for categories, with "" for missing
    values; and double seconds since 1970, in UTC, for dates. A dropped column has no input. An
    array or a sparse matrix gives the one dense input `X`, double, of shape (n, features).

    The outputs are `label` and `probabilities`, as from `predict` and `predict_proba`. With many
    labels, `label` is a matrix of 0 and 1. The metadata entry `classes` names the columns.

    Parameters
    ----------
    model : fitted estimator
        An estimator with the built-in network, a PluginFClassifier that wraps one (frozen or not),
        or a fitted search over either.
    X_example : frame, array or sparse matrix
        A few rows with the columns of `fit`.

    Returns
    -------
    onnx.ModelProto
        Save it with `onnx.save`.

    Notes
    -----
    A graph matches a level in any spelling that the example rows of `to_onnx` or several rows of
    `fit` had, and in lower, upper and title case. It gives no warning about shifted or infinite
    input. It holds the present threshold, so export again after `update_threshold`. A quantifier's
    graph labels rows, and has no `quantify`.
    """
    estimator = _estimator(model)
    fitted, example = estimator.__sknondecomp_fitted__(), check_table(X_example)
    fitted.columns.check(example, type(estimator).__name__)
    graph = Graph()
    logits = _logits(graph, estimator, example)
    outputs = dict(zip(OUTPUTS, decided(logits, fitted.rule), strict=True))
    return graph.model(outputs, {"classes": json.dumps(fitted.target.classes.tolist())})


def _estimator(model: Any) -> Any:
    """Return the estimator inside a search or a Pipeline that adds no step."""
    estimator, outer = unwrap(model)[0], model
    while outer is not estimator:
        if isinstance(outer, Pipeline):
            if steps := [name for name, step in outer.steps[:-1] if hasattr(step, "transform")]:
                raise ValueError(
                    f"The Pipeline's steps {steps} cannot be exported. Drop them, as the network "
                    "takes raw tables; or export pipeline[-1], and feed it their output."
                )
            outer = outer[-1]
        else:
            outer = vars(outer).get("best_estimator_", outer.estimator)
    if not hasattr(estimator, "__sknondecomp_fitted__"):
        raise ValueError(f"{type(estimator).__name__} cannot be exported. {WAY_OUT}")
    return estimator


def _logits(graph: Graph, estimator: Any, example: Any) -> Value:
    """Return what an estimator's predictor gives its rule."""
    model = estimator.__sknondecomp_fitted__().predictor
    if isinstance(model, WrappedNetwork):
        return _logits(graph, model.estimator, example)
    if isinstance(model, WrappedPredictor) and isinstance(model.estimator, FrozenEstimator):
        inner = _estimator(model.estimator)
        proba = decided(_logits(graph, inner, example), inner.__sknondecomp_fitted__().rule)[1]
        if model.target.is_matrix:
            proba = proba.clipped(TINY, 1 - EPSILON)
            return proba("Log") - (proba * -1.0 + 1.0)("Log")
        columns = encode(model.target.ordered, inner.classes_)
        logs = proba.columns(columns)("Max", model.least_probability)("Log")
        return logs.columns([1]) - logs.columns([0]) if len(columns) == 2 else logs
    if not isinstance(model, NetworkPredictor):
        name = type(getattr(model, "estimator", estimator)).__name__
        raise ValueError(f"{name} cannot be exported. {WAY_OUT}")
    if not isinstance(model.network, TabularWeights):
        raise ValueError(
            f"The module {type(estimator.module_.members[0]).__name__} cannot be exported. "
            f"{WAY_OUT} torch.onnx.export takes module_, without the calibration and the rule."
        )
    encoding = model.table_encoding
    indices = getattr(encoding and encoding.scaler, "indices", np.zeros(0, int))
    n_columns = model.encoder.n_outputs if model.encoder else example.shape[1]
    return mean_logits(encoded(graph, encoding, example), model.network, indices, n_columns)
