"""Computes a convolution with fewer products, a patch of outputs at a time. Layout level in and out.

    weights[point, C, K]    = mix of the filter's taps              once, if the filter is constant
    patches[point, ..., C]  = mix of each patch of the image
    products[point, ..., K] = sum over C of patches * weights       an ordinary contraction
    each patch of outputs   = mix of its products, then the epilogue

A 4 x 4 patch of a 3 x 3 filter takes 36 products in place of 144. A patch whose inputs are far apart in
size, or not finite, falls back to the plain sum. It comes after fusion and before `tile`.
"""

from collections.abc import Mapping, Sequence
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
    substitute,
    variable,
)
from ngraph.dialects.symbolic.ranges import Ranges, linearize
from ngraph.support.dtypes import F32, Array
from ngraph.support.targets import Target, find_cpu
from ngraph.transforms.kernels.analysis.constants import Constants
from ngraph.transforms.kernels.analysis.contractions import Contraction, Operand
from ngraph.transforms.kernels.builder import Body, Fill, empty_kernel, kernel_of
from ngraph.transforms.kernels.cpu.winograd.matrices import form
from ngraph.transforms.kernels.cpu.winograd.outliers import unsafe_patches
from ngraph.transforms.kernels.cpu.winograd.selection import Slide, best_patch
from ngraph.transforms.kernels.editing import bound_names, drop_proven_guards, reindex
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

ZERO = LiteralAttr.of(0, F32)


def _at(axes: Ranges) -> list[Length]:
    return [variable(name) for name in axes]


def _reader(operand: Operand, values: Mapping[str, Length], limits: Sequence[Bound] = ()) -> Fill:
    """It reads an operand elsewhere, as zero beyond some limits. One that a bound implies is left out."""
    bounds = [Bound(substitute(position, values), length) for position, length in operand.bounds]
    for position, length in limits:
        spare = (length - own.length + own.position - position for own in bounds)
        if not any(names(n).isdisjoint(operand.read.ranges()) and is_nonnegative(n) for n in spare):
            bounds.append(Bound(position, length))
    at = [substitute(index, values) for index in operand.read.at.data]
    return lambda body: body.guard(bounds, ZERO, lambda inner: inner.read(operand.read.tensor, at))


class _Patches:
    """In the new kernels, a slide's position counts patches."""

    def __init__(self, contraction: Contraction, slides: Sequence[Slide], rewriter: PatternRewriter) -> None:
        self.contraction, self.slides, self.rewriter = contraction, slides, rewriter
        self.kernel, summed = contraction.stage.kernel, contraction.stage.lengths
        self.taps = {slide.tap: summed.pop(slide.tap) for slide in slides}
        self.channels = summed
        self.forms = [form(slide.outputs, size_hint(self.taps[slide.tap])) for slide in slides]
        self.inputs = {slide.tap: slide.outputs + self.taps[slide.tap] - 1 for slide in slides}
        self.point = {fresh_name("point", bound_names(self.kernel)): product(self.inputs.values())}
        counts = {
            slide.position: ceildiv(self.kernel.lengths[slide.position], slide.outputs) for slide in slides
        }
        batch, rows, columns = (
            {name: counts.get(name, self.kernel.lengths[name]) for name in group}
            for group in contraction.axis_groups()
        )
        self.image_axes, self.filter_axes = batch | rows | summed, batch | summed | columns
        self.axes = batch | rows | columns

    def places(self, within: Sequence[str]) -> dict[str, Length]:
        """Each old position, from its patch and an axis within that."""
        pairs = zip(self.slides, within, strict=True)
        return {s.position: variable(s.position) * s.outputs + variable(name) for s, name in pairs}

    def rewrite(self) -> None:
        unsafe = unsafe_patches(self.contraction, self.slides, self._add)
        lengths, places = self.kernel.lengths, self.places(list(self.taps))
        limits = [Bound(places[s.position], lengths[s.position] + self.taps[s.tap] - 1) for s in self.slides]
        image = _reader(self.contraction.left, places | dict.fromkeys(self.taps, 0), limits)
        patches = self._spread(self.image_axes, self.inputs, [f.of_input for f in self.forms], image)
        filter = _reader(self.contraction.right, {})
        weights = self._spread(self.filter_axes, self.taps, [f.of_filter for f in self.forms], filter)

        def term(body: Body) -> SSAValue:
            return body.apply(
                "mul", [body.read(x, _at(kernels.type_of(x).lengths)) for x in (patches, weights)], F32
            )

        type = kernels.TensorType.of(self.point | self.axes, F32)
        products = self._add(kernel_of(type, lambda body: body.reduce("sum", self.channels, term)))
        self._finish(products, unsafe)

    def _add(self, kernel: kernels.KernelOp) -> SSAValue:
        for op in (kernel, *kernel.body_ops()):
            op.location = self.contraction.stage.location
        self.rewriter.insert(kernel)
        reindex(kernel, {})
        drop_proven_guards(kernel, self.rewriter)
        return kernel.results[0]

    def _spread(self, axes: Ranges, mixed: Ranges, matrices: Sequence[Array], fill: Fill) -> SSAValue:
        """A tensor with a mix of some values at each point."""
        kernel, out = empty_kernel(axes, kernels.TensorType.of({**self.point, **axes}, F32))
        values = Body(kernel.body.block).mix(mixed, matrices, fill)
        each = Body(kernel.body.block).stage(self.point, serial=True)
        each.write(each.pick(values, *_at(self.point)), out, [*_at(self.point), *_at(axes)])
        each.end()
        return self._add(kernel)

    def _finish(self, products: SSAValue, unsafe: SSAValue) -> None:
        """Make the kernel itself mix the products, and run its epilogue for each output of a patch."""
        kernel, block, stage = self.kernel, self.kernel.body.block, self.contraction.stage
        taken = bound_names(kernel)
        epilogue = [block.detach_op(op) for op in list(block.ops) if op is not stage]
        uses = list(stage.results[0].uses)
        block.detach_op(stage)
        within: dict[str, Length] = {}
        for slide in self.slides:
            within[fresh_name("within", {*taken, *within})] = slide.outputs
        places = self.places(list(within))
        inside = [Bound(place, kernel.lengths[name]) for name, place in places.items()]
        at = [linearize(_at(self.inputs), list(self.inputs.values())), *_at(self.axes)]
        values = Body(block).mix(self.inputs, [f.after for f in self.forms], lambda b: b.read(products, at))
        block.ops.last.location = stage.location  # type: ignore[union-attr]

        is_unsafe = Body(block).read(unsafe, _at(kernels.type_of(unsafe).lengths))

        def output(body: Body) -> SSAValue:
            mixed = body.pick(values, linearize(_at(within), list(within.values())))
            value = body.fallback(is_unsafe, mixed, lambda inner: inner.add(stage))
            for use in uses:
                use.operation.operands[use.index] = value
            body.block.add_ops(epilogue)
            return value

        each = Body(block).stage(within, serial=True)
        each.guard(inside, ZERO, output)
        each.end()
        kernel.set_axes(self.axes)
        for op in (stage, *epilogue):
            reindex(op, places)
        reindex(kernel, {})
        drop_proven_guards(kernel, self.rewriter)


@dataclass
class TakePatches(RewritePattern):
    target: Target
    constants: Constants

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        found = Contraction.match(op)
        if found is None or found.widens or found.dtype != F32 or op.block or not op.results:
            return
        if found.stage.direct:
            return
        summed = {name for name, length in found.stage.axes.data if length != 1}
        if op in self.constants or not summed <= found.left.axes & found.right.axes:
            return
        for contraction in (found, found.swapped()):
            if slides := best_patch(
                contraction, self.target, contraction.right.read.tensor in self.constants
            ):
                _Patches(contraction, slides, rewriter).rewrite()
                return


@dataclass(frozen=True)
class Winograd(Pass):
    name = "winograd"
    level = LAYOUT
    target: str = "host"

    def run(self, module: ModuleOp) -> None:
        rewrite(module, [TakePatches(find_cpu(self.target), Constants(module))], repeat=False)
