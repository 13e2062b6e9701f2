"""ONNX Runtime's LSTM with quantized weights, which quantizes its input and each step's state dynamically."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.frontends.onnx.declarations import BYTE_TYPES, declare
from ngraph.frontends.onnx.node import Node, translates
from ngraph.frontends.onnx.operators.microsoft.quantized_products import Quantized, dynamic_matmul
from ngraph.frontends.onnx.operators.operands import shape_with_rank, with_shape
from ngraph.frontends.onnx.operators.recurrent import Layer, Projection
from ngraph.frontends.positional import shape_of

declare(
    "com.microsoft.DynamicQuantizeLSTM",
    inputs="X: float, W: Q, R: Q, B: float?, sequence_lens: int32?, initial_h: float?, initial_c: float?, "
    "P: float?, W_scale: float, W_zero_point: Q, R_scale: float, R_zero_point: Q",
    outputs="Y: float?, Y_h: float?, Y_c: float?",
    attributes="activation_alpha: floats?, activation_beta: floats?, activations: strings?, clip: float?, "
    "direction: string?, hidden_size: int?, input_forget: int?",
    types={"Q": BYTE_TYPES},
)


@translates("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(node: Node) -> Sequence[SSAValue]:
    return _QuantizedLayer(node, "LSTM").results()


class _QuantizedLayer(Layer):
    """An LSTM whose W and R are codes, and are transposed so that the gates' units are their columns."""

    def default_units(self) -> Length:
        return shape_of(self.node["R"])[1]

    def input_product(self, direction: int) -> SSAValue:
        build = self.node.build
        weights = self._weights("W", self.lengths["F"], direction)
        return build.rename(dynamic_matmul(build, self.x, weights).value, ["T", "N", "GH"])

    def recurrent_projection(self, direction: int) -> Projection:
        build = self.node.build
        weights = self._weights("R", self.lengths["K"], direction)

        def project(hidden: SSAValue, gates: range) -> SSAValue:
            assert len(gates) == self.kind.gate_count, "only a GRU projects some of its gates apart"
            product = dynamic_matmul(build, self.named.reorder(hidden, "NK"), weights)
            return build.rename(product.value, ["N", "GH"])

        return project

    def _weights(self, name: str, depth: Length, direction: int) -> Quantized:
        """Return one direction's part of W or R, with one scale and zero point, or one for each column."""
        node = self.node
        directions = len(self.is_reversed)
        columns = self.kind.gate_count * self.lengths["H"]

        def part(input_name: str, shape: Sequence[Length]) -> SSAValue:
            return node.build.unstack(with_shape(node, input_name, shape), 0, directions)[direction]

        def parameter(input_name: str) -> SSAValue:
            rank = len(shape_with_rank(node, input_name, 1, 2))
            return part(input_name, [directions, columns][:rank])

        codes = part(name, [directions, depth, columns])
        return Quantized(codes, parameter(f"{name}_scale"), parameter(f"{name}_zero_point"))
