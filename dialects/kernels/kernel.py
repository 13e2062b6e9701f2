"""The kernel op: a loop nest over named iteration axes, with a scalar body and a schedule.

This one multiplies two matrices:

    %y = kernels.kernel [N:?, H:100] -> (%out: !kernels.tensor<N:?, H:100, f32>) {
      %sum = kernels.stage [F:784] reduce [sum] {
        %a = kernels.read %x[N, F] : f32
        %b = kernels.read %w[F, H] : f32
        %p = kernels.apply mul %a, %b : f32
        kernels.yield %p
      } : f32
      kernels.write %sum to %out[N, H]
    }
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self, cast

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import (
    opt_prop_def,
    traits_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import (
    AxesAttr,
    IndicesAttr,
    LengthAttr,
    NameAttr,
    as_axes,
)
from ngraph.dialects.kernels.accesses import ReadOp, WriteOp
from ngraph.dialects.kernels.body import BodyOp, LookupOp, Loop, StageOp, ops_within
from ngraph.dialects.kernels.sorting import SortOp
from ngraph.dialects.kernels.types import (
    TensorType,
)
from ngraph.dialects.symbolic.ranges import Ranges
from ngraph.dialects.tensors import check_length
from ngraph.support.third_party.xdsl_ops import op_definition

MAX_STRIP_LENGTH = 32
_THREAD_GROUP_SIZES = (1, 32, 64, 128, 256, 512, 1024)
_KEYWORDS: dict[str, type[IndicesAttr | LengthAttr | NameAttr] | None] = {
    "checked": None,
    "when": LengthAttr,
    "tile": IndicesAttr,
    "block": IndicesAttr,
    "vector": LengthAttr,
    "transposes": None,
    "unroll": LengthAttr,
    "pack": None,
    "pack_rows": None,
    "parallel": None,
    "threads": LengthAttr,
    "mma": NameAttr,
    "narrow": None,
}
"""The keywords of a kernel, in printing order, each with its value's attribute, or None for a flag."""


@op_definition
class KernelOp(Loop):
    """A loop nest that runs its body at every point of its axes, in any order.

    Its results are the tensors that the body writes, through the body's arguments.

    Example: `%y = kernels.kernel [N:8] -> (%out: !kernels.tensor<N:8, f32>) { ... }`

    With `checked`, an earlier kernel has checked all that it looks up, so it cannot fail. With `when ?N - 2`,
    it runs only in calls for which that expression is not negative.

    The other properties are its schedule, which passes fill in. On a CPU:

    - `vector 8`: the last axis runs in this many vector lanes;
    - `transposes`: the last two axes go in squares of that size, in which reads are transposed in registers;
    - `unroll 7`: a window is computed at this many positions of the second last axis together;
    - `tile [6, 16]`: a contraction, whose last two axes go in register tiles of this many rows and columns;
    - `block [1, 64]`: the axes go in blocks of these sizes, which for a contraction count tiles;
    - `pack`: each block copies its panels of the right operand to scratch memory, where its tiles read them;
    - `pack_rows`: each block also copies its rows of the left operand;
    - `parallel`: each block is a task for the thread pool.

    On a GPU a tile is what one block of threads computes, and:

    - `threads 32`: a thread group of this size works together at each point, or on each tile;
    - `mma bf16`: tensor cores multiply the operands, as this type;
    - `narrow`: every index fits in 32 bits.
    """

    name = "kernels.kernel"
    tensors = var_result_def(TensorType)
    checked = opt_prop_def(UnitAttr)
    when = opt_prop_def(LengthAttr)
    tile = opt_prop_def(IndicesAttr)
    block = opt_prop_def(IndicesAttr)
    transposes = opt_prop_def(UnitAttr)
    unroll = opt_prop_def(LengthAttr)
    pack = opt_prop_def(UnitAttr)
    pack_rows = opt_prop_def(UnitAttr)
    parallel = opt_prop_def(UnitAttr)
    threads = opt_prop_def(LengthAttr)
    mma = opt_prop_def(NameAttr)
    narrow = opt_prop_def(UnitAttr)
    traits = traits_def(NoTerminator())

    @staticmethod
    def of(lengths: Ranges, results: Sequence[Attribute]) -> KernelOp:
        """Return a kernel with these iteration axes and result types, and an empty body."""
        return KernelOp.create(
            result_types=results,
            properties={"axes": AxesAttr(as_axes(lengths))},
            regions=[Region(Block(arg_types=results))],
        )

    @property
    def tile_sizes(self) -> tuple[int, ...]:
        """The rows and columns of the tile, or () if the kernel is not tiled."""
        return cast(tuple[int, ...], self.tile.data if self.tile else ())

    @property
    def block_sizes(self) -> tuple[int, ...]:
        """The block size for each axis, or () if the kernel is not blocked."""
        return cast(tuple[int, ...], self.block.data if self.block else ())

    @property
    def strip_length(self) -> int:
        """The number of positions of the second last axis that an untiled kernel takes together."""
        return cast(int, self.unroll.data) if self.unroll else self.width if self.transposes else 1

    @property
    def thread_group_size(self) -> int:
        """The number of GPU threads in each thread group. Reading it verifies `threads`."""
        size = self.threads.data if self.threads else 1
        if not isinstance(size, int) or size not in _THREAD_GROUP_SIZES or (size > 1 and self.vector):
            raise VerifyException(
                "a thread group is one thread, or a power of two from 32 to 1024 that shares one point"
            )
        return size

    def add_result(self, type: Attribute) -> tuple[SSAValue, SSAValue]:
        """Add a result in place, and return it with the argument through which the body is to write it."""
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
    def sort(self) -> SortOp | None:
        """The sort that makes up the kernel's body, if one does."""
        last = self.body.block.last_op
        return last if isinstance(last, SortOp) else None

    @property
    def can_fail(self) -> bool:
        """Whether the kernel can fail the call, as a lookup does with an index that is out of range."""
        return not self.checked and any(isinstance(op, LookupOp) for op in self.body_ops())

    def inputs(self) -> list[SSAValue]:
        """Return the tensors from outside that the body reads, in order of first use."""
        tensors = [read.tensor for read in self.reads() if read.tensor.owner is not self.body.block]
        return list(dict.fromkeys(tensors))

    def verify_(self) -> None:
        self.check_axes({})
        _ = self.thread_group_size  # Reading this property verifies it.
        if self.body.block.arg_types != self.result_types:
            raise VerifyException("its body must have one argument for each result, of the same type")
        for op in self.body.walk():
            if not isinstance(op, BodyOp):
                raise VerifyException(f"{op.name} cannot be part of a kernel's body")
        if self.when:
            check_length(self.when.data)
        self._check_schedule()

    def _check_schedule(self) -> None:
        for sizes in (self.tile, self.block):
            if sizes and not all(isinstance(size, int) and size > 0 for size in sizes.data):
                raise VerifyException("tile and block sizes must be positive integers")
        if (self.block or self.tile or self.parallel) and len(self.block_sizes) != len(self.axes.data):
            raise VerifyException("its schedule needs one block size for each axis")
        if self.tile and (len(self.tile.data) != 2 or len(self.axes.data) < 2):
            raise VerifyException("a tile has two sizes, for the last two axes")
        if self.transposes or self.unroll:
            is_alone = [self.tile, self.threads, self.transposes, self.unroll].count(None) == 3
            if not is_alone or not self.vector or len(self.axes.data) < 2:
                raise VerifyException(
                    "transposes and unroll each need two axes and a vector, and no other tile"
                )
            if self.strip_length not in range(2, MAX_STRIP_LENGTH + 1):
                raise VerifyException(f"it can transpose or unroll from 2 to {MAX_STRIP_LENGTH} positions")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.axes.spelling()}")
        for keyword in _KEYWORDS:
            value = self.properties.get(keyword)
            if isinstance(value, IndicesAttr | LengthAttr | NameAttr):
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
        while keyword := parser.parse_optional_keyword_in(_KEYWORDS):
            kind = _KEYWORDS[keyword]
            properties[keyword] = UnitAttr() if kind is None else kind.new(kind.parse_parameter(parser))
        outputs = []
        if parser.parse_optional_punctuation("->"):
            outputs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        body = parser.parse_region(outputs)
        extra = parser.parse_optional_attr_dict_with_keyword()
        attributes = extra.data if extra else {}
        types = [out.type for out in outputs]
        return cls.create(result_types=types, properties=properties, attributes=attributes, regions=[body])
