"""The SPMD partitioner, which walks the global program and builds one rank's local program.

`propagation` chooses each op's shardings, and `LocalShards` reshards its operands to match. This module
decides the order of the ops, groups the all-reduces into buckets, and handles loops and branches.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.ir import Block, Operation, SSAValue

from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.diagnostics import error_at
from ngraph.dialects.symbolic.lengths import size_hint
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.support.dtypes import F32, HALVES, DType
from ngraph.transforms.axes.editing import operands_and_captures
from ngraph.transforms.axes.partition.local_shards import LocalShards
from ngraph.transforms.axes.partition.propagation import accepts_partial_sums, choose_shardings
from ngraph.transforms.axes.partition.sharding import Sharding

BUCKET_BYTES = 2**20
"""The size at which a bucket of partial sums is all-reduced, even though other work could still be done."""
MAX_SHAPE_ONLY_RUNS = 3
"""The most runs over a body in search of stable carried shardings. Failing that, each step reshards."""

Values = Sequence[SSAValue]


def _can_stay_partial(x: SSAValue, block: Block | None) -> bool:
    """Tell whether a partial sum's all-reduce can be postponed, because its one user passes it on as such.

    That user, in the same block, is a linear op, or else a scan or a yield that takes it as a carried value.
    """
    use = x.first_use
    if use is None or not x.has_one_use() or use.operation.parent is not block:
        return False
    if type_of(x).dtype in HALVES:  # Its local part is in f32, and so is not of the type that the user takes.
        return False
    user = use.operation
    if accepts_partial_sums(user):
        return True
    scan = user.parent_op() if isinstance(user, axes.YieldOp) else user
    return isinstance(scan, axes.ScanOp) and use.index < len(scan.carried)


class _Buckets:
    """Partial sums that wait to be all-reduced together, grouped by sharding and element type."""

    def __init__(self, shards: LocalShards) -> None:
        self._shards = shards
        self._buckets: defaultdict[tuple[Sharding, DType], list[SSAValue]] = defaultdict(list)

    def add(self, x: SSAValue) -> None:
        """Put a partial sum in its bucket, and start the bucket's all-reduce if that fills it."""
        key = (self._shards.sharding_of(x), type_of(x).dtype)
        bucket = self._buckets[key]
        bucket.append(x)
        if sum(size_hint(type_of(each).nbytes) for each in bucket) >= BUCKET_BYTES:
            self._shards.all_reduce_together(self._buckets.pop(key))

    def flush(self) -> None:
        """Start the all-reduce of every bucket."""
        for bucket in self._buckets.values():
            self._shards.all_reduce_together(bucket)
        self._buckets.clear()


class Partitioner:
    """Builds the local program of one rank with `build`.

    No choice of sharding or order depends on `rank`, which only decides which ops are built. That keeps the
    collectives of all ranks in the same order.
    """

    def __init__(self, build: AxesBuilder, rank: int, rank_count: int) -> None:
        self.replicated = Sharding.replicated(range(rank_count))
        """The sharding in which every rank of the job has the whole tensor."""
        self._build = build
        self._rank = rank
        self._shards = LocalShards(build, rank)

    # Bodies.

    def partition_body(
        self,
        block: Block,
        argument_shardings: Sequence[Sharding],
        local_arguments: Values,
        result_shardings: Sequence[Sharding],
    ) -> list[SSAValue]:
        """Build this rank's part of a block, and return its shards of the terminator's operands."""
        with self._shards.scope():
            results = self._partition_block(block, argument_shardings, local_arguments)
            return self._local_values(results, result_shardings)

    def infer_carried_shardings(
        self, block: Block, initial: Sequence[Sharding], back_edges: Mapping[int, int]
    ) -> tuple[list[Sharding], list[Sharding]]:
        """Return shardings for the arguments and for the results of a block that runs repeatedly.

        `back_edges` maps the position of each carried argument to that of the result that it becomes next
        time. Starting from `initial`, this looks for a fixed point, at which no carried value is resharded.
        """
        # Only a scan carries a partial sum, to all-reduce it once after the last step.
        carries_partial_sums = isinstance(block.parent_op(), axes.ScanOp)
        arguments = list(initial)
        results = self._shape_only_run(block, arguments)
        for _ in range(MAX_SHAPE_ONLY_RUNS - 1):
            next_arguments = []
            for position, sharding in enumerate(arguments):
                if position in back_edges:
                    sharding = results[back_edges[position]]
                stays_partial = carries_partial_sums and sharding.is_partial_sum
                next_arguments.append(sharding if stays_partial else sharding.reduced())
            if next_arguments == arguments:
                break
            arguments = next_arguments
            results = self._shape_only_run(block, arguments)

        results = [sharding.reduced() for sharding in results]
        for argument, result in back_edges.items():
            results[result] = arguments[argument]
        return arguments, results

    def _shape_only_run(self, block: Block, argument_shardings: Sequence[Sharding]) -> list[Sharding]:
        """Return the shardings in which a block produces its results. The ops that it builds are dropped."""
        result_shardings: list[Sharding] = []

        def scratch_body(local_arguments: Values) -> Values:
            with self._shards.scope():
                results = self._partition_block(block, argument_shardings, local_arguments)
            result_shardings.extend(self._shards.sharding_of(y) for y in results)
            return []

        local_types = [
            sharding.local_type(type_of(x), self._rank)
            for x, sharding in zip(block.args, argument_shardings, strict=True)
        ]
        self._build.region(local_types, scratch_body).drop_all_references()
        return result_shardings

    # The order of the ops.

    def _partition_block(
        self, block: Block, argument_shardings: Sequence[Sharding], local_arguments: Values
    ) -> Values:
        """Partition every op of a block but its terminator, and return the terminator's global operands."""
        for x, sharding, shard in zip(block.args, argument_shardings, local_arguments, strict=True):
            self._shards.define(x, sharding, shard)
        *remaining, terminator = block.ops
        done: set[Operation] = set()
        while remaining:
            remaining = self._partition_round(remaining, done)
        return terminator.operands

    def _partition_round(self, ops: Sequence[Operation], done: set[Operation]) -> list[Operation]:
        """Partition the ops that need none of the all-reduces that this round starts, and return the others.

        Running all independent work first fills the buckets, and lets communication overlap with computation.
        `done` holds the ops that have been partitioned already, some of them ahead of their turn.
        """
        buckets = _Buckets(self._shards)
        deferred: list[Operation] = []
        unavailable: set[SSAValue] = set()
        has_deferred_measure = False
        has_deferred_print = False
        for op in ops:
            if op in done:
                continue
            must_defer = (
                has_deferred_measure  # The op may use the data-dependent dimension that the measure defines.
                or (has_deferred_print and axes.contains_print(op))  # Prints keep their order.
                or not unavailable.isdisjoint(operands_and_captures(op))
            )
            if must_defer:
                deferred.append(op)
                unavailable.update(op.results)
                has_deferred_measure |= isinstance(op, axes.MeasureOp)
                has_deferred_print |= axes.contains_print(op)
                continue
            for y in self._partition_with_views(op, done):
                if self._shards.sharding_of(y).is_partial_sum and not _can_stay_partial(y, op.parent):
                    unavailable.add(y)
                    buckets.add(y)
        buckets.flush()
        return deferred

    def _partition_with_views(self, op: Operation, done: set[Operation]) -> list[SSAValue]:
        """Partition an op, and then any chain of views of a partial sum that it produces.

        Left until their turn, those views would delay the all-reduce. Return the op's results, with the end
        of each such chain in place of its start.
        """
        self._partition_op(op)
        done.add(op)
        values = []
        for y in op.results:
            user = y.get_user_of_unique_use()
            is_partial_sum = self._shards.sharding_of(y).is_partial_sum
            if is_partial_sum and isinstance(user, axes.ViewOp) and _can_stay_partial(y, op.parent):
                values += self._partition_with_views(user, done)
            else:
                values.append(y)
        return values

    # Single ops.

    def _partition_op(self, op: Operation) -> None:
        self._build.location = op.location
        if isinstance(op, axes.AxesOp):
            self._partition_ordinary_op(op)
        elif isinstance(op, axes.ScanOp):
            self._partition_scan(op)
        elif isinstance(op, axes.WhileOp):
            self._partition_while(op)
        elif isinstance(op, axes.IfOp):
            self._partition_branch(op)
        elif isinstance(op, axes.CollectiveOp):
            raise error_at(op, "belongs to one rank's program, which cannot be partitioned again")
        elif isinstance(op, axes.PrintOp):
            self._partition_print(op)
        else:
            # Every rank measures the data-dependent dimensions, and makes the shape checks.
            operands = [self._shards.get_or_placeholder(x, self.replicated) for x in op.operands]
            self._build.insert_any(op.create(operands=operands, properties=op.properties))

    def _partition_ordinary_op(self, op: axes.AxesOp) -> None:
        """Reshard the operands of an op with one result and no regions, and apply it to the local shards."""
        current = [self._shards.sharding_of(x) for x in op.operands]
        chosen = choose_shardings(op, current, self.replicated.ranks)
        # A rank that does not run the op may still have to send an operand.
        shards = [
            self._shards.get(x, sharding) for x, sharding in zip(op.operands, chosen.operands, strict=True)
        ]
        if self._rank not in chosen.result.ranks:
            self._shards.define(op.result, chosen.result, None)
            return

        operands = [shard for shard in shards if shard is not None]
        local_type = chosen.result.local_type(op.type, self._rank)
        # A partial result stays in f32, so that it is rounded only once, after the all-reduce.
        if chosen.result.is_partial and local_type.dtype in HALVES:
            operands = [self._build.cast(x, F32) for x in operands]
            local_type = axes.TensorType.of(local_type.lengths, F32)
        result = self._build.make(type(op), operands, local_type, **op.properties)
        result.name_hint = op.result.name_hint
        self._shards.define(op.result, chosen.result, result)

    def _partition_print(self, op: axes.PrintOp) -> None:
        """Bring the whole tensor to rank 0, which alone prints it."""
        whole = self._shards.get(op.x, Sharding.replicated([0]))
        if whole is not None:
            self._build.insert_any(op.create(operands=[whole], properties=op.properties))

    # Loops and branches. Every rank runs them, if only to take part in a collective.

    def _partition_scan(self, op: axes.ScanOp) -> None:
        block = op.body.block
        carried_count = len(op.carried)
        scan_axis, step_count = op.steps.data

        initial = []
        for x in op.operands:
            # `reduced` turns a partial sharding into a replicated one, and leaves any other as it is.
            sharding = self._shards.sharding_of(x).reduced()
            # Every rank takes every step, so none can have only a shard of the scanned axis.
            if sharding.axis == scan_axis:
                sharding = Sharding.replicated(sharding.ranks)
            initial.append(sharding)
        back_edges = {position: position for position in range(carried_count)}
        argument_shardings, result_shardings = self.infer_carried_shardings(block, initial, back_edges)

        operands = self._local_values(op.operands, argument_shardings)
        sequences = []
        for sequence in operands[carried_count:]:
            is_placeholder = not type_of(sequence).names
            if is_placeholder:  # The scan still needs an axis to slice.
                sequence = self._build.broadcast(sequence, {scan_axis: step_count})
            sequences.append(sequence)

        def step(carried: Values, slices: Values) -> Values:
            return self.partition_body(block, argument_shardings, [*carried, *slices], result_shardings)

        self._build.location = op.location
        results = self._build.scan(op.steps.data, operands[:carried_count], sequences, step, bool(op.reverse))
        self._define_results(op, result_shardings, results)

    def _partition_while(self, op: axes.WhileOp) -> None:
        block = op.body.block
        initial = [self._shards.sharding_of(x).reduced() for x in op.carried]
        # The body yields its next condition first, and then the carried values.
        back_edges = {position: position + 1 for position in range(len(op.carried))}
        shardings, _ = self.infer_carried_shardings(block, initial, back_edges)
        condition = self._shards.get_or_placeholder(op.condition, self.replicated)
        operands = self._local_values(op.carried, shardings)

        def step(carried: Values) -> Values:
            return self.partition_body(block, shardings, carried, [self.replicated, *shardings])

        self._build.location = op.location
        self._define_results(op, shardings, self._build.while_loop(condition, operands, step))

    def _partition_branch(self, op: axes.IfOp) -> None:
        # Both bodies must yield the same shardings. Take the first body's, unless that is fully replicated.
        then_shardings = self._shape_only_run(op.then.block, [])
        else_shardings = self._shape_only_run(op.otherwise.block, [])
        shardings = []
        for then_sharding, else_sharding in zip(then_shardings, else_shardings, strict=True):
            chosen = else_sharding if then_sharding == self.replicated else then_sharding
            shardings.append(chosen.reduced())

        condition = self._shards.get_or_placeholder(op.condition, self.replicated)
        then = partial(self.partition_body, op.then.block, [], [], shardings)
        otherwise = partial(self.partition_body, op.otherwise.block, [], [], shardings)
        self._build.location = op.location
        self._define_results(op, shardings, self._build.branch(condition, then, otherwise))

    def _local_values(self, values: Values, shardings: Sequence[Sharding]) -> list[SSAValue]:
        """Return this rank's shard of each value in its sharding, or a placeholder where it has none."""
        pairs = zip(values, shardings, strict=True)
        return [self._shards.get_or_placeholder(x, sharding) for x, sharding in pairs]

    def _define_results(self, op: Operation, shardings: Sequence[Sharding], shards: Values) -> None:
        for result, sharding, shard in zip(op.results, shardings, shards, strict=True):
            self._shards.define(result, sharding, shard)
