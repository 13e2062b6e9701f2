"""The base classes of the ops in a kernel's body, and the ops that nest: stages, guards and lookups.

Kernels, stages and lookups bind iteration axes by name. Index maps are attributes over those names.
`kernel.py` has an example.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeGuard

from xdsl.dialects.builtin import UnitAttr, i1
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects import scalars
from ngraph.dialects.attributes import (
    AxesAttr,
    Bound,
    BoundsAttr,
    LengthAttr,
    LiteralAttr,
    NamesAttr,
    as_axes,
)
from ngraph.dialects.kernels.types import arithmetic_dtype, scalar_dtype
from ngraph.dialects.symbolic.lengths import Length, is_symbol, names, product
from ngraph.dialects.symbolic.ranges import Ranges
from ngraph.dialects.text.syntax import Op, syntax
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import INTEGERS
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.kernels.kernel import KernelOp


class BodyOp(Op):
    """The base of every op inside a kernel."""

    def indices(self) -> Sequence[Length]:
        """Return the index expressions that this op holds."""
        return ()

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        """Apply `change` to each of this op's index expressions, in place."""

    def scopes(self) -> Iterator[Scope]:
        """Yield the ops that bind axes around this one, innermost first. The last is the kernel."""
        parent = self.parent_op()
        while isinstance(parent, BodyOp):
            if isinstance(parent, Scope):
                yield parent
            parent = parent.parent_op()
        if isinstance(parent, Scope):
            yield parent

    @property
    def kernel(self) -> KernelOp:
        parent = self.parent_op()
        while isinstance(parent, BodyOp):
            parent = parent.parent_op()
        assert _is_kernel(parent)
        return parent

    def ranges(self) -> dict[str, Length]:
        """Return the length of every iteration axis that is bound around this op."""
        ranges: dict[str, Length] = {}
        for scope in self.scopes():
            ranges.update(scope.axes.data)
        return ranges

    @property
    def is_cold(self) -> bool:
        """Whether this op is in the body of a `kernels.fallback`, and so hardly ever runs."""
        parent = self.parent_op()
        return isinstance(parent, FallbackOp) or (isinstance(parent, BodyOp) and parent.is_cold)

    def trip_count(self) -> Length:
        """Return how many times the kernel runs this op: the product of the enclosing loops' trip counts."""
        return product(scope.volume for scope in self.scopes() if isinstance(scope, Loop))

    def verify_(self) -> None:
        if not any(_is_kernel(scope) for scope in self.scopes()):
            raise VerifyException("must be inside a kernel")
        bound = self.ranges()
        used = {name for index in self.indices() for name in names(index)}
        for name in sorted(used):
            if not is_symbol(name) and name not in bound:
                raise VerifyException(f"no enclosing kernel, stage or lookup has an axis '{name}'")
        self.check()

    def check(self) -> None:
        """Verify the rules that are particular to this class of op."""


def ops_within(root: Operation) -> list[BodyOp]:
    """Return the ops at any depth inside a kernel, or inside one of its ops, in the order of their text."""
    return nested_ops(root)  # type: ignore[return-value]


class Scope(Op):
    """The base of an op that binds iteration axes for its body."""

    axes = prop_def(AxesAttr)
    body = region_def("single_block")

    @property
    def lengths(self) -> dict[str, Length]:
        return dict(self.axes.data)

    @property
    def volume(self) -> Length:
        """The number of points in the iteration space."""
        return product([length for _, length in self.axes.data])

    def set_axes(self, lengths: Ranges) -> None:
        self.axes = AxesAttr(as_axes(lengths))

    def check_axes(self, outer: Ranges) -> None:
        """Verify this op's axes, given the `outer` ones that are bound around it."""
        for position, (name, length) in enumerate(self.axes.data):
            if name in outer or name in dict(self.axes.data[:position]):
                raise VerifyException(f"axis '{name}' is already bound")
            if isinstance(length, int) and length < 0:
                raise VerifyException(f"axis '{name}' has the negative length {length}")
            if not all(map(is_symbol, names(length))):
                raise VerifyException(f"the length of axis '{name}' may depend on symbols alone")


def _is_kernel(op: Operation | None) -> TypeGuard[KernelOp]:
    """Tell whether an op is a `KernelOp`, without importing that class, whose module imports this one."""
    # Every other scope lies inside a kernel, and so is a `BodyOp`.
    return isinstance(op, Scope) and not isinstance(op, BodyOp)


class Loop(Scope):
    """The base of a scope that visits every point of its axes.

    With `vector 8`, the last axis advances 8 points at a time, in the lanes of a vector.
    """

    vector = opt_prop_def(LengthAttr)

    @property
    def width(self) -> int:
        """The number of vector lanes, which is 1 for a scalar loop."""
        width = self.vector.data if self.vector else 1
        assert isinstance(width, int)
        return width

    def check_axes(self, outer: Ranges) -> None:
        super().check_axes(outer)
        if not self.vector:
            return
        width = self.vector.data
        is_valid_width = isinstance(width, int) and width > 1 and width.bit_count() == 1
        if not self.axes.data or not is_valid_width:
            raise VerifyException("a vector needs an axis, and a width that is a power of two above 1")


@op_definition
class YieldOp(BodyOp):
    """The terminator that gives the values of a stage, a guard or any other region inside a kernel.

    Example: `kernels.yield %p`
    """

    name = "kernels.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator())
    assembly_format = syntax("%values attr-dict")

    def check(self) -> None:
        if _is_kernel(self.parent_op()):
            raise VerifyException("cannot end a kernel, which gives its results by writing them")


def yielded(op: Operation) -> Sequence[SSAValue]:
    """Return the values that an op's body yields, after checking that they match the op's results."""
    last = op.regions[0].block.last_op
    if not isinstance(last, YieldOp) or last.operand_types != op.result_types:
        raise VerifyException("its body must end by yielding one value for each result, of the same type")
    return last.operands


@op_definition
class StageOp(Loop, BodyOp):
    """An inner loop of a kernel, each of whose results is a reduction of the values that its body yields.

    Example: `%sum = kernels.stage [F:784] reduce [sum] { ... kernels.yield %p } : f32`

    A stage with no results only writes. It is `serial` if one iteration may read, or write over, what another
    wrote. A `direct` sum of products must be computed term by term, and not by Winograd's method.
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
            scalars.check_reduction(kind, arithmetic_dtype(total))
        if self.vector and self.serial:
            raise VerifyException("cannot be both serial and a vector loop")
        if self.vector and any(isinstance(scope, Loop) and scope.vector for scope in self.scopes()):
            raise VerifyException("cannot be a vector loop inside another")


@op_definition
class GuardOp(BodyOp):
    """A bounds check, which gives its body's value where every index is in range, and a constant elsewhere.

    Example: `kernels.guard [H + R - 1 in 56] { ... } else 0.0 : f32`

    `i in n` means `0 <= i < n`. This is how a kernel reads padding.
    """

    name = "kernels.guard"
    bounds = prop_def(BoundsAttr)
    otherwise = prop_def(LiteralAttr)
    body = region_def("single_block")
    result = result_def()
    assembly_format = "$bounds $body `else` $otherwise attr-dict `:` type($result)"

    def indices(self) -> Sequence[Length]:
        return [part for bound in self.bounds.data for part in bound]

    def map_indices(self, change: Callable[[Length], Length]) -> None:
        # Callers substitute for iteration axes. A bound's length is that of a whole axis, and so depends on
        # symbols alone, which is why only the position changes.
        self.bounds = BoundsAttr(
            tuple(Bound(change(position), length) for position, length in self.bounds.data)
        )

    def check(self) -> None:
        yielded(self)
        if mismatch := self.otherwise.data.mismatch(scalar_dtype(self.result), scalar=True):
            raise VerifyException(mismatch)


@op_definition
class DecodeOp(BodyOp):
    """The decoding of one narrow weight, which gives its body's value.

    Example: `kernels.decode { ... kernels.yield %weight } : f32`

    It marks a formula as a contraction's operand, which the microkernel then computes in registers.
    """

    name = "kernels.decode"
    body = region_def("single_block")
    result = result_def()
    assembly_format = "$body attr-dict `:` type($result)"

    @staticmethod
    def around(type: Attribute) -> DecodeOp:
        """Return a decoding with an empty body."""
        return DecodeOp.create(result_types=[type], regions=[Region(Block())])

    def check(self) -> None:
        yielded(self)


@op_definition
class FallbackOp(BodyOp):
    """A cold path, which gives its body's value where a condition holds, and the usual value elsewhere.

    Example: `kernels.fallback %condition { ... } else %usual : f32`

    The condition is expected to be false, so schedules and profiles assume that the body hardly ever runs.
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


@op_definition
class LookupOp(Scope, BodyOp):
    """A scope that binds each of its axes to an integer value, so that its body can index by data.

    Example: `kernels.lookup %id as [V:30522] { ... } else ["id out of range"] : f32`

    As in `axes.gather`, a negative value counts from the end. One that is out of range fails the call, with
    that axis's message.
    """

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
