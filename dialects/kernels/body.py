"""A kernel, the scopes inside it, and its reads and writes.

    %y = kernels.kernel [N:?, H:100] -> (%out: !kernels.tensor<N:?, H:100, f32>) {
      %sum = kernels.stage [F:784] reduce [sum] {
        %a = kernels.read %x[N, F] : f32
        %b = kernels.read %w[F, H] : f32
        %p = kernels.apply mul %a, %b : f32
        kernels.yield %p
      } : f32
      kernels.write %sum to %out[N, H]
    }

Kernels, stages and lookups bind iteration axes by name. Index maps are attributes over those names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Self, cast

from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import scalars
from ngraph.dialects.attributes import (
    AxesAttr,
    Bound,
    BoundsAttr,
    IndicesAttr,
    LengthAttr,
    LiteralAttr,
    NameAttr,
    NamesAttr,
    as_axes,
)
from ngraph.dialects.kernels.types import (
    SCALAR_TYPES,
    BufferType,
    TensorType,
    computed_dtype,
    dtype_of,
    scalar_dtype,
)
from ngraph.dialects.symbolic.lengths import Length, is_symbol, names, product, size_hint, stride
from ngraph.dialects.symbolic.ranges import Ranges, linearize
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import INTEGERS, NAMES

UNEVEN = 2**62
"""The distance along an axis that moves an access by no fixed step."""


class BodyOp(Op):
    """An op inside a kernel."""

    def indices(self) -> Sequence[Length]:
        """The index expressions that this op holds."""
        return ()

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        pass

    def scopes(self) -> Iterator[Scope]:
        """The ops that bind axes around this one, innermost first."""
        parent = self.parent_op()
        while isinstance(parent, (BodyOp, KernelOp)):
            if isinstance(parent, Scope):
                yield parent
            parent = parent.parent_op()

    @property
    def kernel(self) -> KernelOp:
        *_, kernel = self.scopes()
        assert isinstance(kernel, KernelOp)
        return kernel

    def ranges(self) -> dict[str, Length]:
        return {name: length for scope in self.scopes() for name, length in scope.axes.data}

    @property
    def is_rare(self) -> bool:
        """Whether this op is in the body of a fallback."""
        parent = self.parent_op()
        return isinstance(parent, FallbackOp) or (isinstance(parent, BodyOp) and parent.is_rare)

    def trips(self) -> Length:
        """How many times the kernel runs this op."""
        return product(scope.volume for scope in self.scopes() if isinstance(scope, Loop))

    def verify_(self) -> None:
        if not any(isinstance(scope, KernelOp) for scope in self.scopes()):
            raise VerifyException("must be inside a kernel")
        bound = self.ranges()
        for name in sorted({name for index in self.indices() for name in names(index)}):
            if not is_symbol(name) and name not in bound:
                raise VerifyException(f"no enclosing kernel, stage or lookup has an axis '{name}'")
        self.check()

    def check(self) -> None:
        pass


def ops_within(root: Operation) -> list[BodyOp]:
    """In order."""
    return cast("list[BodyOp]", nested_ops(root))


class Scope(Op):
    """An op that binds iteration axes for its body."""

    axes = prop_def(AxesAttr)
    body = region_def("single_block")

    @property
    def lengths(self) -> dict[str, Length]:
        return dict(self.axes.data)

    @property
    def volume(self) -> Length:
        return product(self.lengths.values())

    def set_axes(self, lengths: Ranges) -> None:
        self.axes = AxesAttr(as_axes(lengths))

    def check_axes(self, outer: Ranges) -> None:
        for position, (name, length) in enumerate(self.axes.data):
            if name in outer or name in dict(self.axes.data[:position]):
                raise VerifyException(f"axis '{name}' is already bound")
            if isinstance(length, int) and length < 0:
                raise VerifyException(f"axis '{name}' has the negative length {length}")
            if not all(map(is_symbol, names(length))):
                raise VerifyException(f"the length of axis '{name}' may depend on symbols alone")


class Loop(Scope):
    """A scope that visits every point of its axes. With `vector 8`, the last goes 8 at a time."""

    vector = opt_prop_def(LengthAttr)

    @property
    def width(self) -> int:
        width = self.vector.data if self.vector else 1
        assert isinstance(width, int)
        return width

    def check_axes(self, outer: Ranges) -> None:
        super().check_axes(outer)
        width = self.vector.data if self.vector else None
        if width is not None and not (
            self.axes.data and isinstance(width, int) and width.bit_count() == 1 < width
        ):
            raise VerifyException("a vector needs an axis, and a width that is a power of two above 1")


@irdl_op_definition
class KernelOp(Loop):
    """Runs its body at every point of its axes, in any order. Its results are the tensors it writes.

    The rest is its schedule, which passes fill in:

    - `tile [6, 16]`: a contraction, whose last two axes go in register tiles of this many rows and columns;
    - `block [1, 64]`: the axes go in blocks of these sizes, which for a contraction count tiles;
    - `pack`: each block copies its panels of the right operand to scratch memory, where its tiles read them;
    - `pack_rows`: and likewise its rows of the left operand;
    - `parallel`: each block is a task for the thread pool.

    On a GPU a tile is what one block of threads computes, and:

    - `team 32`: this many threads work together at each point, or on each tile;
    - `mma bf16`: tensor cores multiply its operands, as this type;
    - `narrow`: its indices fit in 32 bits.
    """

    name = "kernels.kernel"
    tensors = var_result_def(TensorType)
    tile = opt_prop_def(IndicesAttr)
    block = opt_prop_def(IndicesAttr)
    pack = opt_prop_def(UnitAttr)
    pack_rows = opt_prop_def(UnitAttr)
    parallel = opt_prop_def(UnitAttr)
    team = opt_prop_def(LengthAttr)
    mma = opt_prop_def(NameAttr)
    narrow = opt_prop_def(UnitAttr)
    traits = traits_def(NoTerminator())

    @staticmethod
    def of(lengths: Ranges, results: Sequence[Attribute]) -> KernelOp:
        return KernelOp.create(
            result_types=results,
            properties={"axes": AxesAttr(as_axes(lengths))},
            regions=[Region(Block(arg_types=results))],
        )

    @property
    def tile_sizes(self) -> tuple[int, ...]:
        return cast(tuple[int, ...], self.tile.data if self.tile else ())

    @property
    def block_sizes(self) -> tuple[int, ...]:
        return cast(tuple[int, ...], self.block.data if self.block else ())

    @property
    def team_size(self) -> int:
        size = self.team.data if self.team else 1
        if (
            not isinstance(size, int)
            or size not in (1, 32, 64, 128, 256, 512, 1024)
            or (size > 1 and self.vector)
        ):
            raise VerifyException(
                "a team is one thread, or a power of two from 32 to 1024 that shares one point"
            )
        return size

    def add_result(self, type: Attribute) -> tuple[SSAValue, SSAValue]:
        """One more result, and the tensor that the body is to write it through."""
        self.results = SSAValues([*self.results, OpResult(type, self, len(self.results))])
        out = self.body.block.insert_arg(type, len(self.body.block.args))
        out.name_hint = "out"
        return self.results[-1], out

    def body_ops(self) -> list[BodyOp]:
        return ops_within(self)

    def reads(self) -> list[ReadOp]:
        return [op for op in self.body_ops() if type(op) is ReadOp]

    def writes(self) -> list[WriteOp]:
        return [op for op in self.body_ops() if type(op) is WriteOp]

    def stages(self) -> list[StageOp]:
        return [op for op in self.body_ops() if type(op) is StageOp]

    @property
    def can_fail(self) -> bool:
        return any(isinstance(op, LookupOp) for op in self.body_ops())

    def inputs(self) -> list[SSAValue]:
        """The tensors from outside that the body reads, in order of first use."""
        return list(dict.fromkeys(r.tensor for r in self.reads() if r.tensor.owner is not self.body.block))

    def verify_(self) -> None:
        self.check_axes({})
        _ = self.team_size
        if self.body.block.arg_types != self.result_types:
            raise VerifyException("its body must have one argument for each result, of the same type")
        for op in self.body.walk():
            if not isinstance(op, BodyOp):
                raise VerifyException(f"{op.name} cannot be part of a kernel's body")
        for sizes in (self.tile, self.block):
            if sizes and not all(isinstance(size, int) and size > 0 for size in sizes.data):
                raise VerifyException("tile and block sizes must be positive integers")
        if (self.block or self.tile or self.parallel) and len(self.block_sizes) != len(self.axes.data):
            raise VerifyException("its schedule needs one block size for each axis")
        if self.tile and not len(self.axes.data) >= len(self.tile.data) == 2:
            raise VerifyException("a tile has two sizes, for the last two axes")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.axes.spelling()}")
        for keyword in _SCHEDULE:
            if isinstance(value := self.properties.get(keyword), IndicesAttr | LengthAttr | NameAttr):
                printer.print_string(f" {keyword} {value.spelling()}")
            elif value is not None:
                printer.print_string(f" {keyword}")
        if self.results:
            printer.print_string(" -> ")
            with printer.in_parens():
                printer.print_list(self.body.block.args, printer.print_block_argument)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False, print_empty_block=False)
        printer.print_op_attributes(self.attributes, print_keyword=True)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"axes": AxesAttr(AxesAttr.parse_parameter(parser))}
        while keyword := parser.parse_optional_keyword_in(_SCHEDULE):
            kind = _SCHEDULE[keyword]
            properties[keyword] = UnitAttr() if kind is None else kind.new(kind.parse_parameter(parser))
        outputs = []
        if parser.parse_optional_punctuation("->"):
            outputs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        body = parser.parse_region(outputs)
        extra = parser.parse_optional_attr_dict_with_keyword()
        types, attributes = [out.type for out in outputs], extra.data if extra else {}
        return cls.create(result_types=types, properties=properties, attributes=attributes, regions=[body])


_SCHEDULE: dict[str, type[IndicesAttr | LengthAttr | NameAttr] | None] = {
    "tile": IndicesAttr,
    "block": IndicesAttr,
    "vector": LengthAttr,
    "pack": None,
    "pack_rows": None,
    "parallel": None,
    "team": LengthAttr,
    "mma": NameAttr,
    "narrow": None,
}


@irdl_op_definition
class YieldOp(BodyOp):
    """Ends a stage, a guard or a lookup with its values."""

    name = "kernels.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator())
    assembly_format = syntax("%values attr-dict")

    def check(self) -> None:
        if isinstance(self.parent_op(), KernelOp):
            raise VerifyException("cannot end a kernel, which gives its results by writing them")


def yielded(op: Operation) -> Sequence[SSAValue]:
    """The values that an op's body ends with, which match its results."""
    last = op.regions[0].block.last_op
    if not isinstance(last, YieldOp) or last.operand_types != op.result_types:
        raise VerifyException("its body must end by yielding one value for each result, of the same type")
    return last.operands


@irdl_op_definition
class StageOp(Loop, BodyOp):
    """An inner loop. Each result is a reduction of the values yielded; with none, it only writes.

    It is `serial` if one step may read, or write over, what another wrote. A `direct` sum of products
    must be computed term by term, and not by Winograd's method.
    """

    name = "kernels.stage"
    kinds = prop_def(NamesAttr, default_value=NamesAttr(()))
    serial = opt_prop_def(UnitAttr)
    direct = opt_prop_def(UnitAttr)
    totals = var_result_def()
    assembly_format = (
        "$axes (`reduce` $kinds^)? (`serial` $serial^)? (`direct` $direct^)? "
        "(`vector` $vector^)? $body attr-dict (`:` type($totals)^)?"
    )

    def check(self) -> None:
        self.check_axes(self.ranges())
        if len(self.kinds.data) != len(yielded(self)):
            raise VerifyException("needs one kind of reduction for each result")
        for kind, total in zip(self.kinds.data, self.totals, strict=True):
            scalars.check_reduction(kind, computed_dtype(total))
        if self.vector and self.serial:
            raise VerifyException("cannot be both serial and a vector loop")
        if self.vector and any(isinstance(scope, Loop) and scope.vector for scope in self.scopes()):
            raise VerifyException("cannot be a vector loop inside another")


@irdl_op_definition
class GuardOp(BodyOp):
    """`kernels.guard [H + R - 1 in 56] { ... } else 0.0`: its body's value where every bound holds."""

    name = "kernels.guard"
    bounds = prop_def(BoundsAttr)
    otherwise = prop_def(LiteralAttr)
    body = region_def("single_block")
    result = result_def()
    assembly_format = "$bounds $body `else` $otherwise attr-dict `:` type($result)"

    def indices(self) -> Sequence[Length]:
        return [part for bound in self.bounds.data for part in bound]

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        self.bounds = BoundsAttr(
            tuple(Bound(change(position), length) for position, length in self.bounds.data)
        )

    def check(self) -> None:
        yielded(self)
        if mismatch := self.otherwise.data.mismatch(scalar_dtype(self.result), scalar=True):
            raise VerifyException(mismatch)


@irdl_op_definition
class FallbackOp(BodyOp):
    """`kernels.fallback %condition { ... } else %usual`: its body's value where the condition holds.

    The condition is expected to be false, so schedules and profiles take the body as hardly ever run.
    """

    name = "kernels.fallback"
    condition = operand_def(i1)
    usual = operand_def()
    body = region_def("single_block")
    result = result_def()
    assembly_format = syntax("%condition $body `else` %usual attr-dict `:` type($result)")

    def check(self) -> None:
        yielded(self)
        if self.usual.type != self.result.type:
            raise VerifyException("its usual value must have the type of its result")


@irdl_op_definition
class LookupOp(Scope, BodyOp):
    """`kernels.lookup %id as [V:30522] { ... }` binds each axis to an integer, as `axes.gather` reads it."""

    name = "kernels.lookup"
    positions = var_operand_def()
    messages = prop_def(NamesAttr)
    result = result_def()
    assembly_format = syntax("%positions `as` $axes $body `else` $messages attr-dict `:` type($result)")

    def check(self) -> None:
        self.check_axes(self.ranges())
        yielded(self)
        if not len(self.positions) == len(self.axes.data) == len(self.messages.data):
            raise VerifyException("needs one position and one message for each axis")
        for position in self.positions:
            scalars.common_dtype([scalar_dtype(position)], INTEGERS)


class AccessOp(BodyOp):
    at = prop_def(IndicesAttr)

    @property
    def tensor(self) -> SSAValue:
        return self.operands[-1]

    def indices(self) -> Sequence[Length]:
        return self.at.data

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        self.at = IndicesAttr(tuple(map(change, self.at.data)))

    @property
    def offset(self) -> Length:
        """The element's place in memory."""
        type = self.tensor.type
        return linearize(self.at.data, type.shape) if isinstance(type, TensorType) else self.at.data[0]

    def distance(self, axis: str) -> int:
        """Typically how many elements apart it is along an axis, for ranking axes."""
        step = stride(self.offset, axis)
        return UNEVEN if step is None else abs(size_hint(step))

    def check_access(self, element: SSAValue) -> None:
        type = self.tensor.type
        rank = len(type.shape) if isinstance(type, TensorType) else 1
        if len(self.at.data) != rank:
            raise VerifyException(
                f"needs one index for each axis, which is {rank}, but has {len(self.at.data)}"
            )
        if scalar_dtype(element) != dtype_of(self.tensor):
            raise VerifyException(f"the tensor holds {NAMES[dtype_of(self.tensor)]}, not {element.type}")


@irdl_op_definition
class ReadOp(AccessOp):
    """`kernels.read %x[N, 2*H + R] : f32`: one element of a tensor."""

    name = "kernels.read"
    source = operand_def(TensorType | BufferType)
    result = result_def()
    assembly_format = syntax("%source `` $at attr-dict `:` type($result)")

    @staticmethod
    def of(tensor: SSAValue, indices: Sequence[Length]) -> ReadOp:
        properties = {"at": IndicesAttr(tuple(indices))}
        return ReadOp.create(
            operands=[tensor], result_types=[SCALAR_TYPES[dtype_of(tensor)]], properties=properties
        )

    def check(self) -> None:
        self.check_access(self.result)


@irdl_op_definition
class WriteOp(AccessOp):
    """`kernels.write %v to %out[N, H]` sets one element of a tensor."""

    name = "kernels.write"
    value = operand_def()
    destination = operand_def(TensorType | BufferType)
    assembly_format = syntax("%value `to` %destination `` $at attr-dict")

    @staticmethod
    def of(value: SSAValue, tensor: SSAValue, indices: Sequence[Length]) -> WriteOp:
        return WriteOp.create(operands=[value, tensor], properties={"at": IndicesAttr(tuple(indices))})

    def check(self) -> None:
        self.check_access(self.value)
        if isinstance(self.tensor.type, TensorType) and self.tensor.owner is not self.kernel.body.block:
            raise VerifyException("a kernel may write only its own results")
