"""Writing an ONNX graph as if it were arithmetic."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

try:
    import onnx
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError(
        "sknondecomp.export needs onnx. Install sknondecomp with the extra `onnx`, or run "
        "`pip install onnx`."
    ) from error

OPSETS, IR_VERSION = {"": 18, "ai.onnx.ml": 2}, 8
DOUBLE, INTEGER, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING
FLOAT = TensorProto.FLOAT
ROWS = "rows"  # This names the first dimension.


@dataclass(frozen=True)
class Value:
    """A tensor in a graph."""

    graph: "Graph"
    name: str

    def __call__(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """Apply an operator, of which this is the first input."""
        return self.graph.node(operator, self, *others, **attributes)

    def __add__(self, other: "Operand") -> "Value":
        return self("Add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self("Sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self("Mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self("Div", other)

    def __matmul__(self, other: "Operand") -> "Value":
        return self("MatMul", other)

    def __ge__(self, other: "Operand") -> "Value":
        return self("GreaterOrEqual", other)

    def __mod__(self, other: float) -> "Value":
        return self - (self / other)("Floor") * other

    def columns(self, positions: Any) -> "Value":
        """Select along the second axis."""
        return self("Gather", np.asarray(positions, np.int64), axis=1)

    def filled(self, value: "Operand") -> "Value":
        """Replace NaN."""
        return self("IsNaN")("Where", value, self)

    def clipped(self, low: "Operand", high: "Operand") -> "Value":
        """Bound the values, which must not be NaN."""
        return self("Max", low)("Min", high)

    def cast(self, to: int = DOUBLE) -> "Value":
        """Convert the type."""
        return self("Cast", to=to)


Operand: TypeAlias = "Value | np.ndarray | float"


class Graph:
    """Collects inputs, constants and nodes."""

    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[TensorProto] = []
        self.nodes: list[onnx.NodeProto] = []

    def input(self, name: str, kind: int, width: int) -> Value:
        """Add an input of shape (rows, width)."""
        self.inputs.append(helper.make_tensor_value_info(name, kind, [ROWS, width]))
        return Value(self, name)

    def constant(self, array: Any) -> Value:
        """Add a constant. Float32 is stored as it is, and computed with as double."""
        array, value = np.asarray(array), Value(self, f"/constant{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(array, value.name))
        return value.cast() if array.dtype == np.float32 else value

    def node(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> Value:
        """Add an operator on values and arrays, and return its last output."""
        names = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        outputs = [f"/{operator}{len(self.nodes)}.{i}" for i in range(n_outputs)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return Value(self, outputs[-1])

    def joined(self, parts: list[Value]) -> Value:
        """Put columns side by side."""
        return self.node("Concat", *parts, axis=1)

    def lookup(self, keys: Value, codes: dict[Any, int]) -> Value:
        """Return each string's or integer's code as a double, and -1 for any other."""
        kind = "keys_strings" if isinstance(next(iter(codes)), str) else "keys_int64s"
        table: Any = {kind: [*codes], "values_int64s": [*codes.values()], "default_int64": -1}
        return keys("LabelEncoder", domain="ai.onnx.ml", **table).cast()

    def model(self, outputs: dict[str, Value], metadata: dict[str, str]) -> onnx.ModelProto:
        """Return the model, with the types and shapes of its outputs inferred."""
        for name, value in outputs.items():
            self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "sknondecomp", self.inputs, ends, self.constants)
        opsets = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="sknondecomp"
        )
        helper.set_model_props(model, metadata)
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
