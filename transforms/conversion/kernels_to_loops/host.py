"""The lowering of the ops that stand directly in a function.

An outlined kernel's function holds just that kernel. An entry function becomes the host program:

    check the requirements on its dimensions
    reserve the arena
    for each op in order:
        an allocation, weight or constant    a view of memory
        a launch                             a call of the kernel's function
        a loop or a branch                   the same in `scf`
        a measure                            load the data-dependent dimension, check it, reserve its arena
"""

from collections.abc import Mapping

from xdsl.dialects import func
from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr, i8, i64
from xdsl.ir import Attribute, Operation, Region, SSAValue

from ngraph.dialects import kernels, loops
from ngraph.dialects.attributes import NameAttr, NamesAttr
from ngraph.dialects.diagnostics import error_at, location_prefix
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensors import MAX_MEASURED, NOT_A_LENGTH
from ngraph.support.dtypes import NAMES, U8
from ngraph.transforms.conversion.kernels_to_loops.cpu.attention import lower_attention
from ngraph.transforms.conversion.kernels_to_loops.cpu.nests import lower_nest
from ngraph.transforms.conversion.kernels_to_loops.cpu.tiles import lower_tiles
from ngraph.transforms.conversion.kernels_to_loops.gpu.blocks import lower_blocks
from ngraph.transforms.conversion.kernels_to_loops.gpu.thread_groups import lower_thread_groups
from ngraph.transforms.loops.builder import Carried, LoopBuilder
from ngraph.transforms.loops.gpu.grid_builder import GridBuilder
from ngraph.transforms.loops.values import INDEX, dense_attr, flat_memory

NOT_READY = "is not ready for loops; run outline-kernels and plan-arena first"


class FunctionLowering:
    """The state of lowering one function's body.

    `memory` maps each tensor to its memref, and `weights` each weight's key. `symbols` lists the symbols that
    each function takes. `measurements` is where the caller reads each data-dependent dimension, if any.
    """

    def __init__(
        self,
        function: func.FuncOp,
        build: LoopBuilder,
        memory: dict[SSAValue, SSAValue],
        weights: Mapping[str, SSAValue],
        symbols: Mapping[str, list[str]],
        measurements: SSAValue | None,
    ) -> None:
        self.function = function
        self.build = build
        self.memory = memory
        self.weights = weights
        self.symbols = symbols
        self.measurements = measurements
        # An arena's owner is the measure that its size waits for, or None for the call's own arena.
        self._arena_owners = kernels.arena_owners(function)
        self._arena_numbers = kernels.arena_numbers(function)
        self._arenas: dict[kernels.MeasureOp | None, SSAValue] = {}

    def lower(self, arena_bytes: Length | None) -> None:
        """Build the body. Its checks and its arena come first, so they fail before anything is written."""
        self._check_requirements(self.function.body.block.first_op)
        uses_own_arena = None in self._arena_owners.values()
        if arena_bytes is not None and uses_own_arena:
            self._reserve_arena(None, arena_bytes)
        self._lower_ops(self.function.body)
        self.build.insert(func.ReturnOp())

    def _check_requirements(self, op: Operation | None) -> None:
        """Check every `kernels.require` from `op` up to the next measure, ahead of the ops among them."""
        while op is not None and not isinstance(op, kernels.MeasureOp):
            if isinstance(op, kernels.RequireOp):
                self._check_nonnegative(self.build.index(op.slack.data), op.message)
            op = op.next_op

    def _check_nonnegative(self, value: SSAValue, message: StringAttr) -> None:
        holds = self.build.compare("sge", value, 0)
        self.build.insert(loops.CheckOp.create(operands=[holds], properties={"message": message}))

    def _reserve_arena(self, owner: kernels.MeasureOp | None, size: Length) -> None:
        number = IntegerAttr(self._arena_numbers[owner], i64)
        operands = [self.build.index(size)]
        self._arenas[owner] = self.build.make(loops.ArenaOp, operands, flat_memory(U8), number=number)

    def _lower_region(self, region: Region) -> Carried:
        """Lower the body of a loop or a branch, which yields nothing."""
        self._check_requirements(region.block.first_op)
        self._lower_ops(region)
        return ()

    def _lower_ops(self, region: Region) -> None:
        *ops, _terminator = region.ops
        for op in ops:
            if op.results:
                self.memory[op.results[0]] = self._memory_of(op)
            else:
                self._lower_statement(op)

    def _memory_of(self, op: Operation) -> SSAValue:
        """Return the memref for the tensor that an op defines."""
        build = self.build
        dtype = kernels.dtype_of(op.results[0])
        match op:
            case kernels.WeightOp():
                return self.weights[op.key.data]
            case kernels.ConstantOp():
                data = dense_attr(op.value.data.array(dtype))
                return build.make(loops.DataOp, [], flat_memory(dtype), value=data)
            # An allocation has its offset, and its arena a size, only once `plan-arena` has run.
            case kernels.AllocOp() if op.offset and self._arena_owners[op] in self._arenas:
                arena = self._arenas[self._arena_owners[op]]
                return build.view(arena, op.offset.data, flat_memory(dtype))
            # A slot is one step's entry in a tensor that stacks the results of a loop's steps.
            case kernels.SlotOp():
                return build.view(self.memory[op.stack], op.step.data * kernels.type_of(op.result).size)
        raise error_at(op, NOT_READY)

    def _lower_statement(self, op: Operation) -> None:
        """Lower an op that has no results."""
        build = self.build
        match op:
            # A kernel's inputs are buffers once it has been outlined, and tensors before that.
            case kernels.KernelOp() if all(isinstance(x.type, kernels.BufferType) for x in op.inputs()):
                if op.when:
                    runs = build.compare("sge", build.index(op.when.data), 0)
                    build.branch(runs, lambda: self._lower_kernel(op), lambda _: ())
                else:
                    self._lower_kernel(op)
            case kernels.LaunchOp():
                self._lower_launch(op)
            case kernels.RepeatOp():
                build.for_each(0, op.count.data, lambda step: self._lower_repeat_step(op, step))
            case kernels.WhileOp():
                build.repeat_while(lambda: self._load_bool(op.condition), lambda: self._lower_region(op.body))
            case kernels.IfOp():
                then, otherwise = op.regions
                build.branch(
                    self._load_bool(op.condition),
                    lambda: self._lower_region(then),
                    lambda _: self._lower_region(otherwise),
                )
            case kernels.MeasureOp():
                self._lower_measure(op)
            case kernels.PostOp() | kernels.CollectOp():
                self._lower_transfer(op)
            case kernels.PrintOp():
                self._lower_print(op)
            case kernels.CommitOp():  # Ctrl-C cannot stop the call after this, as it writes variables.
                build.insert(loops.CommitOp())
            case kernels.RequireOp() | kernels.KeepOp():
                pass  # A requirement has been checked already, and `keep` only guides the memory plan.
            case _:
                raise error_at(op, NOT_READY)

    def _lower_kernel(self, kernel: kernels.KernelOp) -> Carried:
        """Choose a kernel's lowering by its device and its schedule."""
        build = self.build
        if isinstance(build, GridBuilder):
            if kernel.tile:
                lower_blocks(kernel, build, self.memory)
            else:
                lower_thread_groups(kernel, build, self.memory)
        elif any(isinstance(op, kernels.SoftmaxOp) for op in kernel.body_ops()):
            lower_attention(kernel, build, self.memory)
        elif kernel.tile:
            lower_tiles(kernel, build, self.memory)
        else:
            lower_nest(kernel, build, self.memory)
        return ()

    def _lower_launch(self, op: kernels.LaunchOp) -> None:
        symbols = self.symbols[op.callee.string_value()]
        lengths = [self.build.index(op.value_of(symbol)) for symbol in symbols]
        buffers = [self.memory[tensor] for tensor in op.tensors]
        call = func.CallOp(op.callee, [*lengths, *buffers], [])
        call.location = op.location
        self.build.insert(call)

    def _lower_repeat_step(self, op: kernels.RepeatOp, step: Length) -> None:
        counter = op.count.data - 1 - step if op.reverse else step
        self.build.bind(self.build.index(counter), op.symbol)
        self._lower_region(op.body)

    def _load_bool(self, tensor: SSAValue) -> SSAValue:
        byte = self.build.load(self.memory[tensor], 0, i8)
        return self.build.compare("ne", byte, 0)

    def _lower_measure(self, op: kernels.MeasureOp) -> None:
        """Bind a data-dependent dimension to its symbol, then check and allocate what waited for it."""
        build = self.build
        assert self.measurements is not None
        measured = build.load(self.memory[op.x], 0, i64)
        build.store(measured, self.measurements, self._arena_numbers[op] - 1)  # Arena 0 is the call's own.
        length = build.convert(measured, INDEX)
        message = StringAttr(location_prefix(op) + NOT_A_LENGTH)
        self._check_nonnegative(length, message)
        symbol = build.bind(length, op.symbol)
        self._check_nonnegative(build.index(MAX_MEASURED - symbol), message)
        self._check_requirements(op.next_op)
        if op.arena:
            self._reserve_arena(op, op.arena.data)

    def _lower_transfer(self, op: kernels.PostOp | kernels.CollectOp) -> None:
        """Build a `loops.transfer` for each tensor that is sent to other ranks, or received from them.

        The tensors of one op travel together, and `last` tells the runtime that it has seen them all. It
        needs `rows` for the size of each rank's shard in an all-gather, which is along the first axis.
        """
        for position, tensor in enumerate(op.tensors):
            properties: dict[str, Attribute] = {"route": op.route}
            if isinstance(op, kernels.PostOp):
                properties["post"] = UnitAttr()
            if position == len(op.tensors) - 1:
                properties["last"] = UnitAttr()
            type = kernels.type_of(tensor)
            rows = type.shape[0] if type.shape else 1
            operands = [self.memory[tensor], self.build.index(type.nbytes), self.build.index(rows)]
            self.build.insert(loops.TransferOp.create(operands=operands, properties=properties))

    def _lower_print(self, op: kernels.PrintOp) -> None:
        type = kernels.type_of(op.x)
        properties = {"label": op.label, "dtype": NameAttr(NAMES[op.dtype]), "axes": NamesAttr(type.names)}
        lengths = [self.build.index(length) for length in type.shape]
        self.build.insert(loops.PrintOp.create(operands=[self.memory[op.x], *lengths], properties=properties))
