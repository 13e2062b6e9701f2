"""Reading off a planned entry function the plain data that its runner needs."""

from xdsl.dialects import func

from ngraph.dialects import kernels
from ngraph.dialects.functions import result_names
from ngraph.dialects.tensor_axes import type_of
from ngraph.runtime.footprint import Footprint, Sizes
from ngraph.runtime.program import Program
from ngraph.support.lengths import names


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


def sizes_of(program: Program, interface: kernels.Interface) -> Sizes:
    elements = dict.fromkeys(type_of(result).size for op in program.function.walk() for result in op.results)
    results = dict(zip(result_names(program.function), program.output_types, strict=False))
    return Sizes(
        interface.symbols,
        [type.shape for type in interface.results.values()],
        [results[name].dtype for name in interface.results],
        interface.arena_bytes or 0,
        [size for size in elements if names(size).issubset(interface.symbols)],
        [
            (position, type.shape, type.dtype, *interface.kept[name])
            for position, (name, type) in enumerate(results.items())
            if name in interface.kept
        ],
    )
