"""Reads the plain data that a runner needs off an entry function, once its memory has been planned."""

from collections.abc import Collection

from xdsl.dialects import func
from xdsl.ir import Operation

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import location_prefix
from ngraph.dialects.functions import result_names
from ngraph.dialects.symbolic.lengths import Length, evaluate, names
from ngraph.dialects.tensor_axes import type_of
from ngraph.dialects.walking import nested_ops, ops_of
from ngraph.runtime.footprint import ArenaResult, Footprint, Sizes
from ngraph.runtime.program import Program


def footprint_of(function: func.FuncOp) -> Footprint:
    """Count an entry function's launches, and list its buffers and their live ranges."""
    module = function.parent_op()
    assert module is not None
    computing = _computing_kernels(module)
    callees = [op.callee.string_value() for op in ops_of(kernels.LaunchOp, function)]
    copies = [name for name in callees if name not in computing]
    buffers = [
        (kernels.type_of(alloc.result).nbytes, first, last)
        for alloc, first, last in kernels.lifetimes(function)
    ]
    # After the first arena, each op that measures a data-dependent dimension may open another.
    interface = kernels.Interface.of(function)
    arenas = [interface.arena_bytes or 0]
    arenas += [measure.arena.data for measure in kernels.arena_numbers(function) if measure and measure.arena]
    weight_bytes = sum(evaluate(type.nbytes, {}) for type in interface.weights.values())
    return Footprint(len(callees), len(copies), sum(arenas), buffers, weight_bytes)


def _computing_kernels(module: Operation) -> set[str]:
    """Return the names of the outlined kernels that do more than move data."""
    return {
        op.kernel.parent_op().sym_name.data  # type: ignore[union-attr]
        for op in nested_ops(module)
        # These ops apply a scalar function, index by data, and apply a linear map such as Winograd's. A stage
        # is an inner loop, which reduces if it has results and otherwise only writes.
        if isinstance(op, kernels.ApplyOp | kernels.LookupOp | kernels.MixOp | kernels.SortOp)
        or (isinstance(op, kernels.StageOp) and op.results)
    }


def sizes_of(program: Program, interface: kernels.Interface) -> Sizes:
    """Return the sizes of a call, given a program and the interface of the entry function made from it."""
    # The results after the outputs are the variables' new values, which `zip` leaves out.
    output_types = dict(zip(result_names(program.function), program.output_types, strict=False))
    arena_results = []
    for position, (name, type) in enumerate(output_types.items()):
        # A result with a data-dependent shape is "kept" in an arena, since the caller cannot allocate it.
        if name in interface.kept:
            arena, offset = interface.kept[name]
            arena_results.append(ArenaResult(position, type.shape, type.dtype, arena, offset))
    return Sizes(
        symbols=interface.symbols,
        shapes=[type.shape for type in interface.results.values()],
        dtypes=[output_types[name].dtype for name in interface.results],
        arena_bytes=interface.arena_bytes or 0,
        tensors=_describe_tensors(program.function, interface.symbols),
        arena_results=arena_results,
    )


def _describe_tensors(function: func.FuncOp, symbols: Collection[str]) -> dict[Length, str]:
    """Describe the first tensor of each size that depends only on `symbols`, with the op that makes it."""
    descriptions: dict[Length, str] = {}
    for op in nested_ops(function):
        for type in map(type_of, op.results):
            if type.size not in descriptions and names(type.size).issubset(symbols):
                descriptions[type.size] = f"{type.brief()}, from {location_prefix(op)}{op.name}"
    return descriptions
