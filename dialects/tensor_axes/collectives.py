"""Ops that pass tensors between ranks, each of which runs a program of its own.

All that take part must reach them in the same order, so they are never moved, merged or dropped as unused.
A derivative is that of the sum of all the ranks' results, and each rank's must pass through the same ones.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from xdsl.dialects.builtin import I64 as I64Type
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, prop_def, var_operand_def, var_result_def
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NameAttr, Spelled
from ngraph.dialects.ranks import Route, share, share_start
from ngraph.dialects.symbolic.lengths import Length, evaluate
from ngraph.dialects.tensor_axes.base import (
    Named,
    Requirement,
    TensorOp,
    TensorType,
    check_axes,
    tensor_syntax,
    type_of,
)
from ngraph.dialects.tensor_axes.composites import CompositeOp
from ngraph.dialects.tensors import Communicating
from ngraph.dialects.text.grammar import parse_ranks, spell_list
from ngraph.dialects.text.syntax import syntax
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import F32, F64, I32, I64, NAMES

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder

SUMMABLE = (F32, F64, I32, I64)
TOKEN = TensorType.of({}, F32)


class Group(NamedTuple):
    """`[0, 1, 2] as 1`: some ranks, and which of them runs this program."""

    ranks: tuple[int, ...]
    own: int

    def share(self, length: Length) -> Length:
        return share(length, len(self.ranks), self.ranks.index(self.own))

    def start(self, length: Length) -> Length:
        return share_start(length, len(self.ranks), self.ranks.index(self.own))


@irdl_attr_definition
class GroupAttr(Spelled[Group]):
    name = "axes.group"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Group:
        ranks = parse_ranks(parser)
        parser.parse_keyword("as")
        if (own := parser.parse_integer()) not in ranks:
            parser.raise_error(f"rank {own} is not in the group")
        return Group(ranks, own)

    def spelling(self) -> str:
        return f"{spell_list(self.data.ranks)} as {self.data.own}"


@irdl_op_definition
class RankScatterOp(CompositeOp):
    """`axes.rank_scatter %x along N among [0, 1] as 1`: this rank's share of what every rank has whole."""

    name = "axes.rank_scatter"
    along = prop_def(NameAttr)
    group = prop_def(GroupAttr)
    assembly_format = tensor_syntax("%x `along` $along `among` $group")
    ONLY_MOVES: ClassVar[bool] = True

    @property
    def _whole(self) -> Length:
        return type_of(self.x).lengths[self.along.data]

    def infer(self) -> TensorType:
        check_axes([self.along.data], x := type_of(self.x))
        return TensorType.of(x.lengths | {self.along.data: self.group.data.share(self._whole)}, x.dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,), group, whole = inputs, self.group.data, evaluate(self._whole, lengths)
        places = evaluate(group.start(whole), {}) + np.arange(evaluate(group.share(whole), {}))
        return Named(x.values.take(places, x.names.index(self.along.data)), x.names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        group = self.group.data
        return build.slice(self.x, self.along.data, group.start(self._whole), group.share(self._whole))

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        return build.place(cotangent, self.along.data, self.group.data.start(self._whole), self._whole)


class CollectiveOp(TensorOp, Communicating):
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)

    @property
    def route(self) -> Route:
        raise NotImplementedError

    @property
    def posts(self) -> bool:
        """Whether the other ranks get its operands."""
        return True

    @property
    def collects(self) -> bool:
        """Whether its results come from the other ranks. If not, see `at_home`."""
        return True

    def at_home(self, build: AxesBuilder) -> SSAValue:
        return self.inputs[0]

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        """For each operand."""
        raise NotImplementedError

    def check_types(self) -> None:
        if len(self.inputs) != 1 or len(self.outputs) != 1:
            raise VerifyException("takes one tensor, and gives one")

    def all_requirements(self) -> Iterator[Requirement]:
        given = {length for x in self.inputs for length in type_of(x).shape}
        for y in self.outputs:
            yield from (Requirement.not_negative(*a) for a in type_of(y).data.axes if a.length not in given)

    def _check_unchanged(self) -> None:
        if not self.inputs or self.operand_types != self.result_types:
            raise VerifyException("its results must have the types of its operands")


@irdl_op_definition
class AllReduceOp(CollectiveOp):
    """`axes.all_reduce %a, %b among [0, 1] as 1`: the sum of each over the ranks. They travel together."""

    name = "axes.all_reduce"
    group = prop_def(GroupAttr)
    assembly_format = syntax("%inputs `among` $group attr-dict `:` type($outputs)")

    @property
    def route(self) -> Route:
        return Route("all_reduce", self.group.data.ranks)

    def check_types(self) -> None:
        self._check_unchanged()
        dtypes = {type_of(x).dtype for x in self.inputs}
        if len(dtypes) > 1 or not dtypes.issubset(SUMMABLE):
            raise VerifyException(f"its operands must all be one of {', '.join(NAMES[t] for t in SUMMABLE)}")

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        return build.all_reduce(cotangents, self.group.data)


@irdl_op_definition
class RankGatherOp(CollectiveOp):
    """`axes.rank_gather %x along N among [0, 1] as 1`: every rank gets all the shares, joined."""

    name = "axes.rank_gather"
    along = prop_def(NameAttr)
    group = prop_def(GroupAttr)
    assembly_format = syntax("%inputs `along` $along `among` $group attr-dict `:` type($outputs)")

    @property
    def route(self) -> Route:
        return Route("gather", self.group.data.ranks)

    def check_types(self) -> None:
        super().check_types()
        x, whole, along = type_of(self.inputs[0]), type_of(self.outputs[0]), self.along.data
        check_axes([along], x)
        if (
            TensorType.of(whole.lengths | {along: x.lengths[along]}, whole.dtype) != x
            or along not in whole.names
        ):
            raise VerifyException("its result may differ from its operand only in the length of that axis")

    def all_requirements(self) -> Iterator[Requirement]:
        own, whole = (type_of(x).lengths[self.along.data] for x in (*self.inputs, *self.outputs))
        wanted = self.group.data.share(whole)
        yield from super().all_requirements()
        yield Requirement.equal(own, wanted, f"this rank's share of {whole} is {wanted}, not {own}")

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        return [
            build.rank_scatter(build.summed(cotangents[0], self.group.data), self.along.data, self.group.data)
        ]


@irdl_op_definition
class RankBroadcastOp(CollectiveOp):
    """`axes.rank_broadcast %x among [2, 0, 1] as 1`: every rank gets the first one's operand."""

    name = "axes.rank_broadcast"
    group = prop_def(GroupAttr)
    assembly_format = syntax("%inputs `among` $group attr-dict `:` type($outputs)")

    @property
    def route(self) -> Route:
        return Route("broadcast", self.group.data.ranks)

    @property
    def posts(self) -> bool:
        return self.group.data.own == self.group.data.ranks[0]

    @property
    def collects(self) -> bool:
        return not self.posts

    def check_types(self) -> None:
        super().check_types()
        self._check_unchanged()

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        total = build.summed(cotangents[0], self.group.data)
        return [total if self.posts else build.full(0, type_of(total))]


class _PairOp(CollectiveOp):
    """A token is an f32 scalar, always 0. A gradient follows it from one rank to the other."""

    peer = prop_def(IntegerAttr[I64Type])

    @property
    def route(self) -> Route:
        return Route("send", (self.peer.value.data,))

    @property
    def collects(self) -> bool:
        return not self.posts

    def check_types(self) -> None:
        super().check_types()
        if (self.outputs if self.posts else self.inputs)[0].type != TOKEN or self.peer.value.data < 0:
            raise VerifyException("needs a rank of at least 0, and a token of type <f32>")


@irdl_op_definition
class SendOp(_PairOp):
    """`axes.send %x to 1` gives a token."""

    name = "axes.send"
    assembly_format = syntax("%inputs `to` $peer attr-dict `:` type($outputs)")

    def at_home(self, build: AxesBuilder) -> SSAValue:
        return build.full(0, TOKEN)

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        return [build.receive(cotangents[0], self.peer.value.data, type_of(self.inputs[0]))]


@irdl_op_definition
class ReceiveOp(_PairOp):
    """`axes.receive %token from 0 : !axes.tensor<N:8, f32>`: what that rank sends."""

    name = "axes.receive"
    assembly_format = syntax("%inputs `from` $peer attr-dict `:` type($outputs)")

    @property
    def posts(self) -> bool:
        return False

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        return [build.send(cotangents[0], self.peer.value.data)]


def peer(rank: int) -> IntegerAttr[I64Type]:
    return IntegerAttr(rank, i64)


def communicates(op: Operation) -> bool:
    return any(isinstance(each, Communicating) for each in (op, *nested_ops(op)))
