"""Computes a convolution by Winograd's method, which takes fewer multiplications for a patch of outputs.

    out[H, K] = epilogue(sum [C, R] image[H + R, C] * filter[R, C, K])

becomes four kernels, in which H counts patches and `point` is a position in the transformed domain:

    patches[point, H, C]  = input transform of each patch of the image
    weights[point, C, K]  = filter transform of the taps              hoisted, if the filter is constant
    products[point, H, K] = sum [C] patches * weights                 an ordinary batched matmul
    each patch of out     = epilogue(output transform of products)

Each transform is a `kernels.mix`. A 4 x 4 patch of a 3 x 3 filter takes 36 multiplications in place of 144.
A patch whose inputs differ greatly in magnitude, or are not finite, falls back to the plain sum, and four
small kernels find those patches first.

The input and the output are at the layout level, after fusion and before `tile`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import Bound, LiteralAttr, fresh_name
from ngraph.dialects.symbolic.lengths import (
    Length,
    ceildiv,
    is_nonnegative,
    names,
    product,
    size_hint,
    variable,
)
from ngraph.dialects.symbolic.ranges import Ranges, linearize
from ngraph.support.dtypes import F32, Array
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.axes import bound_names, non_unit_axes
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand
from ngraph.transforms.kernels.builder import BodyBuilder, Fill, empty_kernel, identity_indices, kernel_of
from ngraph.transforms.kernels.cpu.winograd.matrices import transform_matrices
from ngraph.transforms.kernels.cpu.winograd.outliers import find_unsafe_patches
from ngraph.transforms.kernels.cpu.winograd.selection import Window, choose_patch
from ngraph.transforms.kernels.editing import detach_ops, drop_proven_guards, reindex, simplify_indices
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

ZERO = LiteralAttr.of(0, F32)


class _WinogradRewrite:
    """The rewrite of one convolution, whose left operand is the image and whose right one is the filter.

    The new kernels reuse the names of its axes. In them a window's position axis counts patches, and its tap
    axis runs over what a transform takes: the inputs of a patch, the taps, or the transformed points.
    """

    def __init__(
        self, contraction: Contraction, windows: Sequence[Window], rewriter: PatternRewriter
    ) -> None:
        self.contraction = contraction
        self.windows = windows
        self.rewriter = rewriter
        self.kernel = contraction.stage.kernel

        summed = contraction.stage.lengths
        self.taps = {window.tap: summed[window.tap] for window in windows}
        self.channels = {name: length for name, length in summed.items() if name not in self.taps}
        self.patch_inputs = {window.tap: window.outputs + summed[window.tap] - 1 for window in windows}
        self.point_axis = {fresh_name("point", bound_names(self.kernel)): product(self.patch_inputs.values())}
        self.matrices = [
            transform_matrices(window.outputs, size_hint(summed[window.tap])) for window in windows
        ]

        lengths = self.kernel.lengths
        for window in windows:
            lengths[window.position] = ceildiv(lengths[window.position], window.outputs)
        batch, rows, columns = (
            {name: lengths[name] for name in group} for group in contraction.axis_groups()
        )
        self.image_axes = batch | rows | self.channels
        self.filter_axes = batch | self.channels | columns
        self.output_axes = batch | rows | columns

    def run(self) -> None:
        unsafe = find_unsafe_patches(self.contraction, self.windows, self._insert)
        patches = self._transform_image()
        weights = self._transform_filter()
        products = self._multiply(patches, weights)
        self._transform_output(products, unsafe)

    def _old_positions(self, offset_axes: Iterable[str]) -> dict[str, Length]:
        """Return each window's original position, from the patch's number and an axis within the patch."""
        return {
            window.position: variable(window.position) * window.outputs + variable(offset)
            for window, offset in zip(self.windows, offset_axes, strict=True)
        }

    def _transform_image(self) -> SSAValue:
        positions = self._old_positions(self.taps)
        # The last patch may overhang the image, and must not read what the convolution itself would not.
        limits = []
        for window in self.windows:
            padded_length = self.kernel.lengths[window.position] + self.taps[window.tap] - 1
            limits.append(Bound(positions[window.position], padded_length))
        # The image depends only on `position + tap`. The new positions include the tap, so the old tap is 0.
        read_image = _operand_reader(self.contraction.left, positions | dict.fromkeys(self.taps, 0), limits)
        matrices = [each.input for each in self.matrices]
        return self._insert_transform(self.image_axes, self.patch_inputs, matrices, read_image)

    def _transform_filter(self) -> SSAValue:
        read_filter = _operand_reader(self.contraction.right, {}, [])
        matrices = [each.filter for each in self.matrices]
        return self._insert_transform(self.filter_axes, self.taps, matrices, read_filter)

    def _multiply(self, patches: SSAValue, weights: SSAValue) -> SSAValue:
        """Insert the matmul over the channels, which has the transformed points as a batch axis."""

        def term(body: BodyBuilder) -> SSAValue:
            return body.apply("mul", [body.read_own_axes(patches), body.read_own_axes(weights)], F32)

        type = kernels.TensorType.of(self.point_axis | self.output_axes, F32)
        return self._insert(kernel_of(type, lambda body: body.reduce("sum", self.channels, term)))

    def _transform_output(self, products: SSAValue, unsafe: SSAValue) -> None:
        """Rebuild the convolution's own kernel so that it finishes one patch at each point.

        The new body is:

            outputs = mix of the patch's products
            stage [within] {
              if the output is inside the image:
                epilogue(the plain sum if the patch is unsafe, or else outputs[within])
            }
        """
        kernel = self.kernel
        plain_sum = self.contraction.stage
        taken = bound_names(kernel)
        within_patch: dict[str, Length] = {}
        for window in self.windows:
            within_patch[fresh_name("within", {*taken, *within_patch})] = window.outputs
        positions = self._old_positions(within_patch)
        in_image = [Bound(position, kernel.lengths[name]) for name, position in positions.items()]

        uses_of_sum = list(plain_sum.results[0].uses)
        epilogue = [op for op in detach_ops(kernel.body.block) if op is not plain_sum]

        body = BodyBuilder(kernel.body.block)
        product_indices = [_row_major(self.patch_inputs), *identity_indices(self.output_axes)]
        matrices = [each.output for each in self.matrices]
        outputs = body.mix(self.patch_inputs, matrices, lambda inner: inner.read(products, product_indices))
        assert isinstance(outputs.owner, kernels.MixOp)
        outputs.owner.location = plain_sum.location
        is_unsafe = body.read_own_axes(unsafe)

        def finish_output(inner: BodyBuilder) -> SSAValue:
            transformed = inner.pick(outputs, _row_major(within_patch))
            total = inner.fallback(is_unsafe, transformed, lambda rare: rare.add(plain_sum))
            for use in uses_of_sum:
                use.operation.operands[use.index] = total
            inner.block.add_ops(epilogue)
            return total

        each_output = body.stage(within_patch, serial=True)
        # The guard only skips the outputs beyond the image, so its value, and `ZERO`, are unused.
        each_output.guard(in_image, ZERO, finish_output)
        each_output.end()

        kernel.set_axes(self.output_axes)
        for op in (plain_sum, *epilogue):
            reindex(op, positions)
        simplify_indices(kernel)
        drop_proven_guards(kernel, self.rewriter)

    def _insert_transform(
        self, axes: Ranges, inputs: Ranges, matrices: Sequence[Array], read: Fill
    ) -> SSAValue:
        """Insert a kernel over `axes` that transforms what `read` gives over `inputs`, and return its result.

        The result has the transformed points as its first axis, followed by `axes`.
        """
        type = kernels.TensorType.of({**self.point_axis, **axes}, F32)
        kernel, out = empty_kernel(axes, type)
        body = BodyBuilder(kernel.body.block)
        transformed = body.mix(inputs, matrices, read)
        each_point = body.stage(self.point_axis, serial=True)
        (point,) = identity_indices(self.point_axis)
        each_point.write(each_point.pick(transformed, point), out, identity_indices(type.names))
        each_point.end()
        return self._insert(kernel)

    def _insert(self, kernel: kernels.KernelOp) -> SSAValue:
        """Insert a kernel before the convolution, with the same source location, and return its result."""
        for op in (kernel, *kernel.body_ops()):
            op.location = self.contraction.stage.location
        self.rewriter.insert(kernel)
        simplify_indices(kernel)
        drop_proven_guards(kernel, self.rewriter)
        return kernel.results[0]


def _row_major(axes: Ranges) -> Length:
    """Return the row-major position of the current point of some axes."""
    return linearize(identity_indices(axes), list(axes.values()))


def _operand_reader(operand: Operand, values: Mapping[str, Length], limits: Sequence[Bound]) -> Fill:
    """Return a callback that reads an operand with `values` for its axes, and gives zero beyond `limits`."""
    bounds = operand.bounds_at(values)
    ranges = operand.read.ranges()
    for limit in limits:
        if not any(_implies_upper_limit(bound, limit, ranges) for bound in bounds):
            bounds.append(limit)
    indices = operand.indices_at(values)
    return lambda body: body.guard(bounds, ZERO, lambda inner: inner.read(operand.read.tensor, indices))


def _implies_upper_limit(bound: Bound, limit: Bound, ranges: Ranges) -> bool:
    """Tell whether `limit.position < limit.length` is sure to hold wherever `bound` does."""
    slack = (limit.length - limit.position) - (bound.length - bound.position)
    return names(slack).isdisjoint(ranges) and is_nonnegative(slack)


@dataclass
class UseWinograd(RewritePattern):
    """Rewrite an f32 convolution by Winograd's method, if the cost model finds that faster."""

    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        found = Contraction.match(op)
        # The transforms are built for operands stored in f32. A `direct` sum must be computed term by term.
        if found is None or not found.is_plain or found.dtype != F32 or found.stage.direct:
            return
        # It is too late for a kernel that is scheduled or outlined, and a constant one runs only once.
        if op.block or not op.results or op in self.constants:
            return
        # The new matmul sums over channels that both operands have, so each summed axis must index both.
        in_both_operands = found.left.axes & found.right.axes
        if not in_both_operands.issuperset(non_unit_axes(found.stage)):
            return
        for contraction in (found, found.swapped()):
            is_filter_constant = contraction.right.read.tensor in self.constants
            if windows := choose_patch(contraction, self.target, is_filter_constant):
                _WinogradRewrite(contraction, windows, rewriter).run()
                return


@dataclass(frozen=True)
class Winograd(Pass):
    """The `winograd` pass."""

    name = "winograd"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [UseWinograd(find_cpu(self.target), Constants(module))], repeat=False)
