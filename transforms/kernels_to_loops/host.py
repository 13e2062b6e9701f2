"""A function's own ops: checks, memory, launches and the loops around them, or else its one kernel."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import i8
from xdsl.ir import Operation, Region, SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.diagnostics import error_at
from ngraph.support.dtypes import U8
from ngraph.support.lengths import Length, variable
from ngraph.transforms.kernels_to_loops.blocks import lower_blocks
from ngraph.transforms.kernels_to_loops.nests import lower_nest
from ngraph.transforms.kernels_to_loops.teams import lower_teams
from ngraph.transforms.kernels_to_loops.tiles import lower_tiles
from ngraph.transforms.loop_tools.builder import Carried, LoopBuilder
from ngraph.transforms.loop_tools.grid_builder import GridBuilder
from ngraph.transforms.loop_tools.values import dense, flat_memory

NOT_READY = "is not ready for loops; run outline-kernels and plan-arena first"


@dataclass
class Host:
    build: LoopBuilder
    memory: dict[SSAValue, SSAValue]
    weights: Mapping[str, SSAValue]
    symbols: Mapping[str, list[str]]
    """Those that each function takes."""
    arena: SSAValue | None = None

    def lower_function(self, function: func.FuncOp, arena_bytes: Length | None) -> None:
        """Its own checks and its arena come first, so that they fail before anything is written."""
        build = self.build
        self._check(function.body)
        if arena_bytes is not None and any(isinstance(op, kernels.AllocOp) for op in function.walk()):
            self.arena = build.make(loops.ArenaOp, [build.index(arena_bytes)], flat_memory(U8))
        self._lower_ops(function.body)
        build.insert(func.ReturnOp())

    def _check(self, region: Region) -> None:
        for op in region.ops:
            if isinstance(op, kernels.RequireOp):
                holds = self.build.compare("sge", self.build.index(op.slack.data), 0)
                self.build.insert(
                    loops.CheckOp.create(operands=[holds], properties={"complaint": op.complaint})
                )

    def _lower_region(self, region: Region) -> Carried:
        self._check(region)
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
            case kernels.AllocOp() if op.offset and self.arena:
                return build.view(self.arena, op.offset.data, flat_memory(dtype))
            case kernels.SlotOp():
                return build.view(self.memory[op.stack], op.step.data * kernels.type_of(op.result).size)
        raise error_at(op, NOT_READY)

    def _run(self, op: Operation) -> None:
        build = self.build
        match op:
            case kernels.KernelOp() if all(isinstance(x.type, kernels.BufferType) for x in op.inputs()):
                if isinstance(build, GridBuilder):
                    (lower_blocks if op.tile else lower_teams)(op, build, self.memory)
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
            case kernels.RequireOp():
                pass
            case _:
                raise error_at(op, NOT_READY)

    def _step(self, op: kernels.RepeatOp, step: Length) -> None:
        self.build.bind(self.build.index(op.count.data - 1 - step if op.reverse else step), op.symbol)
        self._lower_region(op.body)

    def _holds(self, condition: SSAValue) -> SSAValue:
        build = self.build
        return build.compare("ne", build.make(memref.LoadOp, [self.memory[condition], build.index(0)], i8), 0)
