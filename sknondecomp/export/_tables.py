"""From a graph's raw inputs to what the network takes, as `tables` does it."""

from typing import Any

import numpy as np

from sknondecomp._utils.frames import as_frame
from sknondecomp.export._graph import DOUBLE, FLOAT, INTEGER, STRING, Graph, Value
from sknondecomp.tables._categories import Category, NumberAndCode, level_name
from sknondecomp.tables._columns import MISSING, PLACEHOLDERS, read_column
from sknondecomp.tables._encoding import Encoding
from sknondecomp.tables._kinds import DAY, DAYS_IN_YEAR, Date, Dropped, Number
from sknondecomp.tables._layout import Layout
from sknondecomp.tables._mixed import MixedLayout
from sknondecomp.tables._scalers import FARTHEST_CELL, FLAG_BOUND, DenseScaler, SparseScaler
from sknondecomp.tables._time_range import TimeRange

OUTPUTS = "label", "probabilities"


def encoded(graph: Graph, encoding: Encoding | None, example: Any) -> Value:
    """Add the inputs, and return the scaled matrix. A sparse one keeps its columns' order."""
    layout = encoding.layout if encoding else Layout([Number()] * example.shape[1], [])
    matrix = _matrix(graph, layout, example)
    for time_range in layout.time_ranges:
        matrix = _within(matrix, time_range, len(layout.owners()) - bool(layout.contrast))
    if isinstance(layout, MixedLayout):
        scores = _sparse_scaled(matrix, layout.scaler) @ layout.coefficients[layout.scaler.indices]
        matrix = graph.joined([matrix.columns(layout.filled), scores])
    if contrast := layout.contrast:
        matrix = graph.joined(
            [matrix, matrix.columns(contrast.indices) @ contrast.weights[:, None]]
        )
    if encoding is None:
        return matrix
    if isinstance(encoding.scaler, SparseScaler):
        return _sparse_scaled(matrix, encoding.scaler)
    return _dense_scaled(matrix, encoding.scaler)


def _matrix(graph: Graph, layout: Layout, example: Any) -> Value:
    frame, kinds = as_frame(example), layout.kinds
    names = [*map(str, range(len(kinds)) if frame is None else frame.columns)]
    if texts := [name for name, kind in zip(names, kinds, strict=True) if kind.name == "text"]:
        raise ValueError(
            f"The free text in {texts} cannot be exported. Fit a model without it, or turn it into "
            "numeric columns yourself, as with TextEmbedder(words=False)."
        )
    whole = None
    if frame is None:
        if any(k.name in ("category", "date") or getattr(k, "spellings", None) for k in kinds):
            raise ValueError("The model reads categories or dates, so X_example must be a frame.")
        whole = graph.input("X", DOUBLE, len(kinds))
        if layout.is_plain:
            return whole
    if taken := {*names} & {*OUTPUTS, ""}:
        raise ValueError(f"No input of the graph can be called {min(taken)!r}. Rename that column.")

    inputs: dict[int, Value] = {}
    parts: list[Any] = []
    for position, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        if whole is not None:
            value = whole.columns([position])
        elif isinstance(kind, Dropped):  # A dropped column has no input.
            parts.append(None)
            continue
        else:
            is_text = kind.name == "category" or (
                isinstance(kind, NumberAndCode) and kind.spellings
            )
            value = graph.input(name, STRING if is_text else DOUBLE, 1)
        inputs[position] = value
        if isinstance(kind, Category):
            shown = read_column(example, position, "category").as_levels().levels or []
            parts.append(graph.lookup(value, _spellings(kind, shown)))
        elif isinstance(kind, Date):
            parts += _date_parts(value, kind)
        elif isinstance(kind, NumberAndCode):
            parts += _number_and_code(value, kind)
        else:
            parts.append(value)
    unused = next(part for part in parts if part is not None)
    parts = [unused if part is None else part for part in parts]
    return graph.joined(parts + [inputs[b] - inputs[a] for a, b in layout.intervals])


def _spellings(kind: Category, shown: list[Any]) -> dict[str, int]:
    """Return the code of each way to write a level, since a graph can only compare strings."""
    usual = [*MISSING, "True", "true", "TRUE", "False", "false", "FALSE"]
    decimals = (f"{name}.0" for name in kind.codes)
    texts = {*kind.codes, *kind.spellings, *usual, *decimals, *map(str, shown)}
    texts |= {
        case(text) for text in texts for case in (str.lower, str.upper, str.title, str.capitalize)
    }
    found = {text: kind.code(level_name(text)) for text in sorted(texts)}
    return {text: code for text, code in found.items() if code >= 0 or not text}


def _number_and_code(value: Value, kind: NumberAndCode) -> list[Value]:
    spelt = None
    if kind.spellings:  # With spellings, the input is text.
        spelt = value.graph.lookup(
            value, kind.spellings | dict.fromkeys(MISSING | PLACEHOLDERS, -2)
        )
        value = spelt("Equal", -2.0)("Where", np.array(["nan"], object), value).cast()
    keys = value("Equal", value("Floor"))("Where", value, value.cast(FLOAT).cast())
    distinct, firsts = np.unique(kind.values, return_index=True)
    codes = keys("Equal", distinct).cast() @ (firsts + 1.0)[:, None] - 1.0
    return [value, codes if spelt is None else (spelt >= 0.0)("Where", spelt, codes)]


def _within(matrix: Value, span: TimeRange, n_columns: int) -> Value:
    times = matrix.columns(span.indices)
    is_outside = times("Less", span.starts)("Or", times("Greater", span.ends)).cast()
    targets, stand_ins = np.zeros((len(span.indices), n_columns)), np.zeros(n_columns)
    targets[:, span.hidden], stand_ins[span.hidden] = 1, span.stand_ins
    return (is_outside @ targets)("Greater", 0.0)("Where", stand_ins, matrix)


def _date_parts(times: Value, kind: Date) -> list[Value]:
    weekday = ((times / float(DAY))("Floor") + 3.0) % 7.0
    parts = [times, times % float(DAY), weekday, times / float(DAY) % DAYS_IN_YEAR]
    if kind.periods is not None:
        periods = (times / float(kind.period))("Floor").filled(2.0**60).cast(INTEGER)
        codes = {int(period): code for code, period in enumerate(kind.periods)}
        parts.append(times.graph.lookup(periods, codes))
    return parts


def _sparse_scaled(matrix: Value, scaler: SparseScaler) -> Value:
    return (matrix * scaler.scales).filled(0.0).clipped(-FARTHEST_CELL, FARTHEST_CELL)


def _dense_scaled(matrix: Value, scaler: DenseScaler) -> Value:
    parts = []
    if len(scaler.continuous):
        parts.append(_interpolated(matrix.columns(scaler.continuous), scaler.knots))
    if len(scaler.two_valued):
        flags = (matrix.columns(scaler.two_valued) - scaler.centres) / scaler.spans
        parts.append(flags.filled(0.0).clipped(-float(FLAG_BOUND), float(FLAG_BOUND)))
    if len(scaler.with_gaps):
        parts.append(matrix.columns(scaler.with_gaps)("IsNaN").cast() - scaler.gap_shares)
    if len(scaler.one_hot):
        position, code, share = scaler.one_hot.T
        is_level = matrix.columns(position).cast(INTEGER)("Equal", code.astype(np.int64))
        parts.append(is_level.cast() - share)
    if len(scaler.coded):
        parts.append(matrix.columns(scaler.coded) + 1.0)
    return matrix.graph.joined(parts) if parts else matrix.columns([0]).filled(0.0)


def _interpolated(values: Value, knots: list[tuple[np.ndarray, np.ndarray]]) -> Value:
    """Do as `np.interp` for all columns at once, by bisection; a missing value gives 0."""
    depth = max(len(x) for x, _ in knots).bit_length()
    table = np.full((3, len(knots), 2**depth), np.inf)
    for j, (xs, ys) in enumerate(knots):
        table[:, j, : len(xs)] = xs, ys, np.r_[np.diff(ys) / np.diff(xs), 0]
    x, y, slope = (values.graph.constant(part.ravel()) for part in table)
    first, last = (np.array([each[end] for each, _ in knots]) for end in (0, -1))
    known = values.filled(0.0).clipped(first, last)
    at = values.graph.constant(np.arange(len(knots)) << depth)
    for step in 2 ** np.arange(depth)[::-1]:
        at = (known >= x("Gather", further := at + step))("Where", further, at)
    mapped = y("Gather", at) + slope("Gather", at) * (known - x("Gather", at))
    return values("IsNaN")("Where", 0.0, mapped)
