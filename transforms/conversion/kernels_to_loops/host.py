"""A function's own ops: checks, memory, launches and the loops around them, or else its one kernel."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr, i8, i64
from xdsl.ir import Operation, Region, SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.attributes import NameAttr, NamesAttr
from ngraph.dialects.diagnostics import error_at, place
from ngraph.dialects.symbolic.lengths import Length, variable
from ngraph.dialects.tensors import MAX_MEASURED, NOT_A_LENGTH
from ngraph.support.dtypes import NAMES, U8
from ngraph.transforms.conversion.kernels_to_loops.cpu.flash_attention import lower_attention
from ngraph.transforms.conversion.kernels_to_loops.cpu.nests import lower_nest
from ngraph.transforms.conversion.kernels_to_loops.cpu.tiles import lower_tiles
from ngraph.transforms.conversion.kernels_to_loops.gpu.blocks import lower_blocks
from ngraph.transforms.conversion.kernels_to_loops.gpu.thread_groups import lower_teams
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder
from ngraph.transforms.loops.values import INDEX, dense, flat_memory

NOT_READY = "is not ready for loops; run outline-kernels and plan-arena first"


@dataclass
class Host:
    build: LoopBuilder
    memory: dict[SSAValue, SSAValue]
    weights: Mapping[str, SSAValue]
    symbols: Mapping[str, list[str]]
    """Those that each function takes."""
    notes: SSAValue | None
    """Where the caller finds the value of each measure."""

    def lower_function(self, function: func.FuncOp, arena_bytes: Length | None) -> None:
        """Its own checks and its arena come first, so that they fail before anything is written."""
        build = self.build
        self._owners, self._numbers = kernels.arena_owners(function), kernels.arena_numbers(function)
        self._arenas: dict[kernels.MeasureOp | None, SSAValue] = {}
        self._check(function.body.block.first_op)
        if arena_bytes is not None and None in self._owners.values():
            self._reserve(None, arena_bytes)
        self._lower_ops(function.body)
        build.insert(func.ReturnOp())

    def _check(self, op: Operation | None) -> None:
        """Make the checks from an op up to the next measure."""
        while op is not None and not isinstance(op, kernels.MeasureOp):
            if isinstance(op, kernels.RequireOp):
                self._require(self.build.index(op.slack.data), op.message)
            op = op.next_op

    def _require(self, slack: SSAValue, message: StringAttr) -> None:
        holds = self.build.compare("sge", slack, 0)
        self.build.insert(loops.CheckOp.create(operands=[holds], properties={"message": message}))

    def _reserve(self, owner: kernels.MeasureOp | None, size: Length) -> None:
        number = IntegerAttr(self._numbers[owner], i64)
        self._arenas[owner] = self.build.make(
            loops.ArenaOp, [self.build.index(size)], flat_memory(U8), number=number
        )

    def _measure(self, op: kernels.MeasureOp) -> None:
        build, message = self.build, StringAttr(place(op) + NOT_A_LENGTH)
        assert self.notes is not None
        build.store(value := build.load(self.memory[op.x], 0, i64), self.notes, self._numbers[op] - 1)
        self._require(value := build.convert(value, INDEX), message)
        self._require(build.index(MAX_MEASURED - build.bind(value, op.symbol)), message)
        self._check(op.next_op)
        if op.arena:
            self._reserve(op, op.arena.data)

    def _lower_region(self, region: Region) -> Carried:
        self._check(region.block.first_op)
        return self._lower_ops(region)

    def _lower_ops(self, region: Region) -> Carried:
        for op in list(region.ops)[:-1]:
            if op.results:
                self.memory[op.results[0]] = self._memory_of(op)
            else:
                self._run(op)
        return ()

    def _memory_of(self, op: Operation) -> SSAValue:
        build, dtype = self.build, kernels.dtype_of(op.results[0])
        match op:
            case kernels.WeightOp():
                return self.weights[op.key.data]
            case kernels.ConstantOp():
                return build.make(
                    loops.DataOp, [], flat_memory(dtype), value=dense(op.value.data.array(dtype))
                )
            case kernels.AllocOp() if op.offset and self._owners[op] in self._arenas:
                return build.view(self._arenas[self._owners[op]], op.offset.data, flat_memory(dtype))
            case kernels.SlotOp():
                return build.view(self.memory[op.stack], op.step.data * kernels.type_of(op.result).size)
        raise error_at(op, NOT_READY)

    def _run(self, op: Operation) -> None:
        build = self.build
        match op:
            case kernels.KernelOp() if all(isinstance(x.type, kernels.BufferType) for x in op.inputs()):
                if isinstance(build, GridBuilder):
                    (lower_blocks if op.tile else lower_teams)(op, build, self.memory)
                elif any(isinstance(inner, kernels.SoftmaxOp) for inner in op.body_ops()):
                    lower_attention(op, build, self.memory)
                else:
                    (lower_tiles if op.tile else lower_nest)(op, build, self.memory)
            case kernels.LaunchOp():
                lengths = [build.index(variable(symbol)) for symbol in self.symbols[op.callee.string_value()]]
                build.insert(
                    call := func.CallOp(op.callee, [*lengths, *(self.memory[x] for x in op.tensors)], [])
                )
                call.location = op.location
            case kernels.RepeatOp():
                build.each(0, op.count.data, lambda step: self._step(op, step))
            case kernels.WhileOp():
                build.repeat_while(lambda: self._holds(op.condition), lambda: self._lower_region(op.body))
            case kernels.IfOp():
                then, otherwise = op.regions
                build.branch(
                    self._holds(op.condition),
                    lambda: self._lower_region(then),
                    lambda _: self._lower_region(otherwise),
                )
            case kernels.MeasureOp():
                self._measure(op)
            case kernels.PostOp() | kernels.CollectOp():
                self._transfer(op)
            case kernels.PrintOp():
                self._print(op)
            case kernels.CommitOp():
                build.insert(loops.CommitOp())
            case kernels.RequireOp() | kernels.KeepOp():
                pass
            case _:
                raise error_at(op, NOT_READY)

    def _transfer(self, op: kernels.PostOp | kernels.CollectOp) -> None:
        for count, x in enumerate(op.tensors, 1):
            type = kernels.type_of(x)
            flags = {"post": isinstance(op, kernels.PostOp), "last": count == len(op.tensors)}
            sizes = map(self.build.index, (type.nbytes, (*type.shape, 1)[0]))
            properties = {"route": op.route, **{name: UnitAttr() for name in flags if flags[name]}}
            self.build.insert(
                loops.TransferOp.create(operands=[self.memory[x], *sizes], properties=properties)
            )

    def _print(self, op: kernels.PrintOp) -> None:
        type = kernels.type_of(op.x)
        properties = {"label": op.label, "dtype": NameAttr(NAMES[op.dtype]), "axes": NamesAttr(type.names)}
        operands = [self.memory[op.x], *map(self.build.index, type.shape)]
        self.build.insert(loops.PrintOp.create(operands=operands, properties=properties))

    def _step(self, op: kernels.RepeatOp, step: Length) -> None:
        self.build.bind(self.build.index(op.count.data - 1 - step if op.reverse else step), op.symbol)
        self._lower_region(op.body)

    def _holds(self, condition: SSAValue) -> SSAValue:
        build = self.build
        return build.compare("ne", build.make(memref.LoadOp, [self.memory[condition], build.index(0)], i8), 0)
