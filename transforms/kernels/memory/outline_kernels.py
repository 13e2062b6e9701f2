"""Bufferizes the program, and outlines each kernel into a function of its own over flat buffers.

    %y = kernels.kernel ... read %x[N, F] ...     becomes     %y = kernels.alloc
                                                              kernels.launch @tanh_0(%x, %y)

An entry function is left with allocations, launches, and loops and branches that pass no values. Its results
become trailing arguments that the caller provides, or update its variables in place. The input and the output
are at the layout level.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ngraph.dialects import kernels
from ngraph.dialects.attributes import IndicesAttr
from ngraph.dialects.functions import functions_by_name
from ngraph.dialects.symbolic.ranges import simplify
from ngraph.dialects.walking import ops_of
from ngraph.transforms.kernels.editing import detach_ops
from ngraph.transforms.kernels.memory.destinations import (
    BufferizeControlFlow,
    BufferizeResults,
    CopyUnsafeUpdates,
    allocate,
)
from ngraph.transforms.kernels.memory.in_place_updates import InPlaceUpdates
from ngraph.transforms.rewriting import LAYOUT, Pass, rewrite

MAX_WORDS_IN_NAME = 4


def _describe(kernel: kernels.KernelOp) -> str:
    """Return a name that says what a kernel does, such as `contract_add_relu`, for IR dumps and profiles."""
    if any(isinstance(op, kernels.SoftmaxOp) for op in kernel.body.ops):
        return "attend"
    if kernel.sort:
        return "sort"
    # A cold op is in a `kernels.fallback`, and hardly ever runs.
    ops = [op for op in kernel.body_ops() if not op.is_cold]
    if kernel.tile:
        words = ["contract"]
        ops = [op for op in ops if op.parent_op() is kernel]  # Only the epilogue is spelled out.
    else:
        stages = [op for op in ops if isinstance(op, kernels.StageOp)]
        words = [kind for stage in stages for kind in stage.kinds.data]
    if any(isinstance(op, kernels.MixOp) for op in ops):
        words.append("mix")
    words += [op.function.data for op in ops if isinstance(op, kernels.ApplyOp)]
    distinct_words = list(dict.fromkeys(words))
    return "_".join(distinct_words[:MAX_WORDS_IN_NAME]) or "copy"


def _move_into_function(kernel: kernels.KernelOp, inputs: list[SSAValue], name: str) -> func.FuncOp:
    """Move a kernel's body into a new function, which takes a flat buffer for each input and each result."""
    tensors: list[SSAValue] = [*inputs, *kernel.body.block.args]
    buffer_types = [kernels.BufferType(kernels.dtype_of(tensor)) for tensor in tensors]
    function = func.FuncOp(name, (buffer_types, []), visibility="private")
    for position, buffer in enumerate(function.args):
        buffer.name_hint = "in" if position < len(inputs) else "out"

    buffers = dict(zip(tensors, function.args, strict=True))
    for access in kernel.body_ops():
        if isinstance(access, kernels.AccessOp):
            access.at = IndicesAttr((simplify(access.offset, access.ranges()),))
            # The tensor is the last operand of both a read and a write.
            tensor_position = len(access.operands) - 1
            access.operands[tensor_position] = buffers[access.tensor]

    outlined = kernels.KernelOp.of({}, [])
    outlined.properties = kernel.properties  # These are its axes and its schedule.
    outlined.location = kernel.location
    outlined.body.block.add_ops(detach_ops(kernel.body.block))
    function.body.block.add_ops([outlined, func.ReturnOp()])
    return function


class OutlineKernel(RewritePattern):
    """Replace a kernel with allocations for its results and the launch of a new function."""

    def __init__(self, module: ModuleOp, chains: Iterable[Sequence[SSAValue]]) -> None:
        """Each chain has the successive values of a tensor that is updated in place."""
        self._module = module
        self._chains = {value: chain for chain in chains for value in chain}
        self._taken_names = set(functions_by_name(module))
        self._numbers = count()
        self._buffers: dict[SSAValue, SSAValue] = {}
        """The buffer of each tensor that has been allocated. The pieces of a join all have the same one."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.KernelOp, rewriter: PatternRewriter) -> None:
        if not op.results:  # The kernel is already outlined, and writes to buffers.
            return
        inputs = op.inputs()
        name = self._unique_name(_describe(op))
        self._module.body.block.add_op(_move_into_function(op, inputs, name))

        outputs = [self._buffer_for(result, rewriter) for result in op.results]
        launch = kernels.LaunchOp.create(
            operands=[*inputs, *outputs], properties={"callee": SymbolRefAttr(name)}
        )
        rewriter.replace(op, launch, outputs)

    def _unique_name(self, description: str) -> str:
        while True:
            name = f"{description}_{next(self._numbers)}"
            if name not in self._taken_names:
                return name

    def _buffer_for(self, result: SSAValue, rewriter: PatternRewriter) -> SSAValue:
        if result not in self._buffers:
            aliases = self._chains.get(result) or kernels.aliases_of(result)
            self._buffers |= dict.fromkeys(aliases, allocate(result.type, rewriter))
        return self._buffers[result]


class BufferizeCollect(RewritePattern):
    """Make a `kernels.collect` receive into buffers that are its operands, instead of having results.

    A collect ends a collective between ranks, by waiting for the tensors that the others send.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.CollectOp, rewriter: PatternRewriter) -> None:
        if op.results:
            buffers = [allocate(type, rewriter) for type in op.result_types]
            rewriter.replace(op, op.create(operands=buffers, properties=op.properties), buffers)


class EraseJoin(RewritePattern):
    """Replace a join with the one buffer that all its pieces have become.

    A `kernels.join` is a concat whose pieces are each written straight into the result.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: kernels.JoinOp, rewriter: PatternRewriter) -> None:
        rewriter.replace(op, [], op.operands[:1])


@dataclass(frozen=True)
class OutlineKernels(Pass):
    """The `outline-kernels` pass."""

    name = "outline-kernels"
    level = LAYOUT

    def run(self, module: ModuleOp) -> None:
        in_place = InPlaceUpdates()
        for terminator in (*ops_of(func.ReturnOp, module), *ops_of(kernels.NextOp, module)):
            in_place.claim(terminator)
        rewrite(module, [CopyUnsafeUpdates(in_place.kernels)], repeat=False)
        rewrite(
            module, [OutlineKernel(module, in_place.chains), BufferizeCollect(), EraseJoin()], repeat=False
        )
        rewrite(module, [BufferizeControlFlow(), BufferizeResults()], repeat=False)
