"""Loops-level IR to CUDA C++: a `__global__` function for each function that holds a grid.

It takes that function's parameters, after the call's status word if any kernel can fail. Entry functions
are left to the runtime, which walks them. A vector is one variable for each lane.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from itertools import count, islice

from xdsl.dialects import arith, func, memref, scf, vector
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, MemRefType, ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ngraph.backends.cuda.expressions import EXPRESSIONS, c_type, combination, literal
from ngraph.backends.unsupported import Unsupported
from ngraph.dialects import loops
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.functions import functions, is_entry
from ngraph.dialects.loops import element_of, width_of
from ngraph.dialects.walking import ops_of
from ngraph.support.targets import WIDEST_ACCESS
from ngraph.transforms.rewriting import LOOPS, check_level

Lanes = Sequence[str]


@dataclass(frozen=True)
class Emitted:
    source: str
    kernels: dict[str, str]
    """The name in C++ of each function's kernel."""
    messages: list[str]
    """What each status means, from 1 upwards. With none, the kernels take no status word."""


def emit(module: ModuleOp) -> Emitted:
    check_level(module, LOOPS, "the CUDA back end")
    kernels = [function for function in functions(module) if not is_entry(function)]
    checks = (op for function in kernels for op in ops_of(loops.CheckOp, function))
    messages = list(dict.fromkeys(check.message.data for check in checks))
    aliased = {
        (op.callee.string_value(), position)
        for op in ops_of(func.CallOp, module)
        if (counts := Counter(op.operands))
        for position, x in enumerate(op.operands)
        if counts[x] > 1
    }
    names = {
        f.sym_name.data: "k_" + re.sub(r"[^A-Za-z0-9_]", lambda c: f"X{ord(c[0]):x}", f.sym_name.data)
        for f in kernels
    }
    parts = [files(__package__).joinpath("prelude.cuh").read_text(encoding="utf-8")]
    for function in kernels:
        name = function.sym_name.data
        shared = [x for x in function.args if (name, x.index) in aliased]
        parts.append(_KernelEmitter(messages).kernel(function, names[name], shared))
    return Emitted("\n".join(parts), names, messages)


class _KernelEmitter:
    def __init__(self, messages: list[str]) -> None:
        self._messages = messages
        self._lines: list[str] = []
        self._depth, self._numbers = 0, count()
        self._values: dict[SSAValue, Lanes] = {}

    def kernel(self, function: func.FuncOp, name: str, aliased: Sequence[SSAValue]) -> str:
        grids = ops_of(loops.GridOp, function)
        if len(grids) != 1 or grids[0].parent_op() is not function or function.function_type.outputs:
            raise error_at(function, "a CUDA kernel is one loops.grid; run cuda-pipeline")
        (grid,), parameters = grids, ["i32 *status"] if self._messages else []
        aliased = [*aliased, *_exchanged(grid)]
        for x in function.args:
            self._values[x] = [self._fresh("p" if isinstance(x.type, MemRefType) else "n")]
            with _reported_at(function):
                pointer = f"{c_type(x.type)} *{'' if x in aliased else '__restrict__ '}"
            parameters.append(f"{pointer if isinstance(x.type, MemRefType) else 'i64 '}{self._values[x][0]}")
        # Otherwise the assembler would spill a tile's sums to make room for one more block.
        is_tile = any(loops.UNROLL in op.attributes for op in grid.walk())
        limits = f"{grid.block_size}{', 1' if is_tile else ''}"
        head = f'extern "C" __global__ void __launch_bounds__({limits}) {name}({", ".join(parameters)})'
        with self._braces(head):
            bits = 32 if grid.narrow else 64
            self._line(f"typedef i{bits} idx; typedef u{bits} uidx;")
            # After a failure no variable may be written. A kernel that can fail itself writes none.
            if self._messages and not ops_of(loops.CheckOp, grid):
                self._line("if (*status) return;")
            self._block(function.body.block)
        return "\n".join(self._lines) + "\n"

    def _line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._line("}")

    def _fresh(self, letter: str = "v") -> str:
        return f"{letter}{next(self._numbers)}"

    def _define(self, type: str, expressions: Iterable[str]) -> Lanes:
        named = {self._fresh(): expression for expression in expressions}
        self._line(f"{type} {', '.join(f'{name} = {value}' for name, value in named.items())};")
        return list(named)

    def _block(self, block: Block, targets: Sequence[Lanes] = ()) -> None:
        """What it yields is assigned to `targets`."""
        for op in block.ops:
            operands = [self._values[x] for x in op.operands]
            with _reported_at(op):
                if isinstance(op, scf.YieldOp):
                    self._assign(targets, operands, op.operands)
                else:
                    self._values.update(zip(op.results, self._results(op, operands), strict=True))

    def _assign(self, targets: Sequence[Lanes], values: Sequence[Lanes], like: Sequence[SSAValue]) -> None:
        assigned = {name for target in targets for name in target}
        changes = [  # A value that is itself a target is set aside first.
            (target, self._define(c_type(x.type), lanes) if assigned & set(lanes) else lanes)
            for target, lanes, x in zip(targets, values, like, strict=True)
            if target != lanes
        ]
        for target, lanes in changes:
            self._line(" ".join(f"{a} = {b};" for a, b in zip(target, lanes, strict=True)))

    def _results(self, op: Operation, operands: list[Lanes]) -> Sequence[Lanes]:
        type = op.results[0].type if op.results else None
        if (spell := EXPRESSIONS.get(op.__class__)) and type:
            if isinstance(type, MemRefType):
                raise Unsupported("choosing between memories")
            lanes = ([x[lane % len(x)] for x in operands] for lane in range(width_of(type)))
            return [self._define(f"const {c_type(type)}", (spell(op, *each) for each in lanes))]
        match op:
            case arith.ConstantOp(value=IntegerAttr() | FloatAttr() as number):
                return [[literal(number.value.data, op.result.type)]]
            case arith.ConstantOp(value=DenseIntOrFPElementsAttr() as numbers):
                return [[literal(number, op.result.type) for number in numbers.get_values()]]
            case vector.BroadcastOp() if width_of(op.source.type) == 1:
                return [list(operands[0]) * width_of(op.vector.type)]
            case vector.ExtractOp() if not op.dynamic_position:
                return [[operands[0][position] for position in op.static_position.get_values()]]
            case vector.CreateMaskOp():
                return [
                    self._define(
                        "const bool",
                        (f"{lane} < {operands[0][0]}" for lane in range(width_of(op.results[0].type))),
                    )
                ]
            case vector.ReductionOp():
                return [self._reduce(op, operands[0])]
            case loops.MmaOp():
                *words, sums = operands
                given = ", ".join([*(word for (word,) in words), _pack("float", sums)])
                return [self._unpack("float", 4, f"ng_mma_{op.element.data}({given})")]
            case loops.LoadMatricesOp():
                (memory,), (offset,), form = *operands, "_transposed" if op.transposed else ""
                return [
                    [word] for word in self._unpack("u32", 4, f"ng_load_matrices{form}({memory} + {offset})")
                ]
            case loops.BarrierOp():
                self._line("__syncwarp();" if op.warp else "__syncthreads();")
            case loops.CheckOp():  # The first failure stands.
                status = self._messages.index(op.message.data) + 1
                self._line(f"if (!{operands[0][0]}) atomicCAS(status, 0, {status});")
            case loops.GridOp():
                ids = self._define("const idx", ["blockIdx.x", "threadIdx.x"])
                self._values |= {x: [name] for x, name in zip(op.body.block.args, ids, strict=True)}
                self._block(op.body.block)
            case scf.ForOp():
                return self._loop(op, operands)
            case scf.IfOp():
                return self._branch(op, operands[0][0])
            case func.ReturnOp():
                pass
            case _:
                return self._access(op, operands)
        return []

    def _reduce(self, op: vector.ReductionOp, lanes: Lanes) -> Lanes:
        """By a fixed tree, so that the rounding is too."""
        while (half := len(lanes) // 2) > 0:
            pairs = zip(lanes[:half], lanes[half:], strict=False)
            lanes = [
                *self._define(
                    f"const {c_type(op.results[0].type)}", (combination(op, *pair) for pair in pairs)
                ),
                *lanes[2 * half :],
            ]
        return lanes

    def _loop(self, op: scf.ForOp, operands: list[Lanes]) -> Sequence[Lanes]:
        (start,), (stop,), (step,), *first = operands
        carried = [self._define(c_type(x.type), lanes) for x, lanes in zip(op.results, first, strict=True)]
        i = self._fresh("k")
        self._values.update(zip(op.body.block.args, [[i], *carried], strict=True))
        if loops.UNROLL in op.attributes:
            self._line("#pragma unroll")
        with self._braces(f"for (idx {i} = {start}; {i} < {stop}; {i} += {step})"):
            self._block(op.body.block, carried)
        return carried

    def _branch(self, op: scf.IfOp, condition: str) -> Sequence[Lanes]:
        results = [[self._fresh() for _ in range(width_of(x.type))] for x in op.results]
        for x, lanes in zip(op.results, results, strict=True):
            self._line(f"{c_type(x.type)} {', '.join(lanes)};")
        for head, region in zip((f"if ({condition})", "else"), op.regions, strict=True):
            if head != "else" or results or (region.blocks and len(region.block.ops) > 1):
                with self._braces(head):
                    self._block(region.block, results)
        return results

    def _unpack(self, element: str, width: int, expression: str) -> Lanes:
        (pack,) = self._define(f"const Pack<{element}, {width}>", [expression])
        return [f"{pack}.lane[{lane}]" for lane in range(width)]

    def _access(self, op: Operation, operands: list[Lanes]) -> Sequence[Lanes]:
        match op, operands:
            case loops.SharedOp() | memref.AllocaOp(), []:
                type, name = op.results[0].type, self._fresh("m")
                assert isinstance(type, MemRefType)
                if not type.has_static_shape():
                    raise Unsupported("memory of a run-time size")
                place = f"__shared__ __align__({WIDEST_ACCESS}) " if isinstance(op, loops.SharedOp) else ""
                self._line(f"{place}{c_type(type)} {name}[{type.element_count()}];")
                return [[name]]
            case loops.ViewOp(), [[memory], [offset]]:
                pointer = f"{c_type(op.results[0].type)} *"
                return [self._define(f"{pointer}const", [f"({pointer})({memory} + {offset})"])]
            case memref.LoadOp() | vector.LoadOp(), [[memory], [offset]]:
                type, lanes = op.results[0].type, list[str]()
                for width, place in _pieces(op.operands[0], memory, offset, width_of(type)):
                    lanes += (
                        self._unpack(c_type(type), width, place)
                        if width > 1
                        else self._define(f"const {c_type(type)}", [place])
                    )
                return [lanes]
            case memref.StoreOp() | vector.StoreOp(), [values, [memory], [offset]]:
                element, rest = c_type(op.operands[0].type), iter(values)
                for width, place in _pieces(op.operands[1], memory, offset, len(values)):
                    lanes = list(islice(rest, width))
                    self._line(f"{place} = {_pack(element, lanes) if width > 1 else lanes[0]};")
                return []
            case loops.GatherOp(), [[memory], offsets, mask]:
                loads = (f"{on} ? {memory}[{offset}] : 0" for on, offset in zip(mask, offsets, strict=True))
                return [self._define(f"const {c_type(op.results[0].type)}", loads)]
            case loops.ScatterOp(), [[memory], offsets, mask, values]:
                for on, offset, value in zip(mask, offsets, values, strict=True):
                    self._line(f"if ({on}) {memory}[{offset}] = {value};")
                return []
        raise Unsupported("this op")


def _exchanged(grid: loops.GridOp) -> Iterator[SSAValue]:
    """Memory that may carry values between threads. NVRTC moves a restricted access across a barrier."""
    if not ops_of(loops.BarrierOp, grid):
        return
    for op in grid.walk():
        if isinstance(op, memref.StoreOp | vector.StoreOp | loops.ScatterOp):
            memory: SSAValue = next(x for x in op.operands if isinstance(x.type, MemRefType))
            while isinstance(memory.owner, loops.ViewOp):
                memory = memory.owner.source
            yield memory


def _pack(element: str, lanes: Lanes) -> str:
    return f"Pack<{element}, {len(lanes)}>{{{{{', '.join(lanes)}}}}}"


def _pieces(memory: SSAValue, name: str, offset: str, width: int) -> Iterator[tuple[int, str]]:
    """The instructions that move a vector: how many elements each takes, and from where."""
    element = element_of(memory.type)
    # A thread's own array is meant to become registers, one for each element.
    most = (
        1
        if isinstance(memory.owner, memref.AllocaOp)
        else WIDEST_ACCESS // getattr(element, "size", WIDEST_ACCESS)
    )
    size = min(width, most)
    for first in range(0, width, size):
        at = f"{offset} + {first}" if first else offset
        yield size, f"*(Pack<{c_type(element)}, {size}> *)({name} + {at})" if size > 1 else f"{name}[{at}]"


@contextmanager
def _reported_at(op: Operation) -> Iterator[None]:
    try:
        yield
    except Unsupported as missing:
        raise missing.at(op, "CUDA") from None
