"""Reading off a planned entry function the plain data that its runner needs."""

from collections.abc import Collection

from xdsl.dialects import func

from ngraph.dialects import kernels
from ngraph.dialects.diagnostics import place
from ngraph.dialects.functions import result_names
from ngraph.dialects.symbolic.lengths import Length, names
from ngraph.dialects.tensor_axes import type_of
from ngraph.runtime.footprint import Footprint, Sizes
from ngraph.runtime.program import Program


def footprint_of(function: func.FuncOp) -> Footprint:
    module = function.parent_op()
    assert module is not None
    computing = {
        op.kernel.parent_op().sym_name.data  # type: ignore[union-attr]
        for op in module.walk()
        if isinstance(op, kernels.ApplyOp | kernels.LookupOp | kernels.MixOp)
        or (isinstance(op, kernels.StageOp) and op.results)
    }
    callees = [op.callee.string_value() for op in function.walk() if isinstance(op, kernels.LaunchOp)]
    buffers = [
        (kernels.type_of(a.result).nbytes, first, last) for a, first, last in kernels.lifetimes(function)
    ]
    arenas = [kernels.Interface.of(function).arena_bytes or 0]
    arenas += [op.arena.data for op in kernels.arena_numbers(function) if op and op.arena]
    return Footprint(len(callees), sum(name not in computing for name in callees), sum(arenas), buffers)


def tensors_of(function: func.FuncOp, symbols: Collection[str]) -> dict[Length, str]:
    """The first of each size that follows from the symbols, and where it is made."""
    found: dict[Length, str] = {}
    for op in function.walk():
        for type in map(type_of, op.results):
            if type.size not in found and names(type.size).issubset(symbols):
                found[type.size] = f"{type.brief()}, from {place(op)}{op.name}"
    return found


def sizes_of(program: Program, interface: kernels.Interface) -> Sizes:
    results = dict(zip(result_names(program.function), program.output_types, strict=False))
    return Sizes(
        interface.symbols,
        [type.shape for type in interface.results.values()],
        [results[name].dtype for name in interface.results],
        interface.arena_bytes or 0,
        tensors_of(program.function, interface.symbols),
        [
            (position, type.shape, type.dtype, *interface.kept[name])
            for position, (name, type) in enumerate(results.items())
            if name in interface.kept
        ],
    )
