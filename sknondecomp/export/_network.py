"""The built-in network in a graph, as `_predictors/tabular.py` computes it."""

import numpy as np

from sknondecomp._predictors.tabular import TabularWeights
from sknondecomp.export._graph import INTEGER, Value


def mean_logits(x: Value, weights: TabularWeights, indices: np.ndarray, n_columns: int) -> Value:
    """Return (rows, outputs); `indices` has each sparse column's row of the first layer."""
    weights.follow_view()
    arrays, layers = weights.arrays, weights.layers
    # Inside, tensors are (members, rows, features).
    if weights.is_sparse:
        h = x @ arrays["table"][arrays["starts"][:, None] + indices] + arrays["table_bias"].mT
    else:
        h = _first_layer(x, arrays, *layers.pop(0), n_columns)
    for weight, bias in layers:
        h = h("Max", 0.0) @ weight.mT + bias.mT
    return h("ReduceMean", [0], keepdims=0) + arrays["offset"]


def _first_layer(
    x: Value, arrays: dict[str, np.ndarray], weight: np.ndarray, bias: np.ndarray, n_columns: int
) -> Value:
    scale = arrays["scale"].astype(float) * arrays.get("gain", 1)
    frequency, starts, (n_members, n_plain, _) = arrays["frequency"], arrays["starts"], scale.shape
    n_embedded, n_frequencies, n_coded = *frequency.shape[1:3], starts.shape[2]
    ends = n_plain, weight.shape[2] - n_coded * arrays["table"].shape[1]
    on_plain, on_periodic, on_levels = np.split(weight.mT, ends, 1)
    columns = arrays.get("columns", np.arange(n_plain)[None])

    def by_member(positions: np.ndarray) -> Value:
        # No Transpose: onnxruntime before 1.26 fuses it with a MatMul, which then takes no doubles.
        parts = [x.columns(each)("Unsqueeze", [0]) for each in positions]
        return x.graph.node("Concat", *parts, axis=0)

    if n_plain:
        h = by_member(columns) @ (on_plain * scale) + bias.mT
    else:
        h = by_member(np.zeros((1, 1))) * 0.0 + bias.mT
    if n_embedded:
        slopes = (frequency * scale[:, :n_embedded, None]).reshape(n_members, 1, -1)
        angles = by_member(columns[:, :n_embedded].repeat(n_frequencies, 1)) * slopes
        sines = (angles + arrays["phase"].reshape(slopes.shape))("Sin")
        # Mixing the sines and the first layer are both linear, so they are one product.
        mix = arrays["mix"].reshape(n_members, n_embedded, -1, n_frequencies).astype(float)
        both = mix.mT @ on_periodic.reshape(n_members, n_embedded, mix.shape[2], -1)
        h = h + sines @ both.reshape(n_members, n_embedded * n_frequencies, -1)
    if n_coded:
        codes = by_member(np.arange(n_columns - n_coded, n_columns)[None]).cast(INTEGER) + starts
        levels = x.graph.node("Gather", arrays["table"], codes)
        h = h + levels("Reshape", [0, 0, on_levels.shape[1]]) @ on_levels
    return h
