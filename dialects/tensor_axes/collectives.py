"""Collectives: the ops that pass tensors between MPI ranks, each of which runs a program of its own.

All the ranks that take part must reach these ops in the same order, so they are never moved, merged or
dropped as unused. Autodiff differentiates the sum of all the ranks' results, so every rank's gradient must
pass through the same collectives.

In `among [0, 1] as 1`, the list has the ranks that take part, and `as 1` says that this is rank 1's program.
Rank 0's program has the same op with `as 0`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from xdsl.dialects.builtin import I64 as I64Type
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_attr_definition, prop_def, var_operand_def, var_result_def
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.attributes import NameAttr, TextAttr
from ngraph.dialects.ranks import Route, shard_length, shard_start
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
from ngraph.dialects.tensors import CommunicationOp
from ngraph.dialects.text.grammar import parse_ranks, spell_list
from ngraph.dialects.text.syntax import syntax
from ngraph.dialects.walking import nested_ops
from ngraph.support.dtypes import F32, F64, I32, I64, NAMES
from ngraph.support.third_party.xdsl_ops import op_definition

if TYPE_CHECKING:
    from ngraph.dialects.tensor_axes.builder import AxesBuilder

SUMMABLE = (F32, F64, I32, I64)
"""The element types that an all-reduce takes."""
TOKEN = TensorType.of({}, F32)
"""The type of a token, which is always 0. It gives autodiff a path through a send and a receive."""


class Group(NamedTuple):
    """The ranks that take part in a collective, and the one that runs this program: `[0, 1, 2] as 1`."""

    ranks: tuple[int, ...]
    own_rank: int

    def shard_length(self, length: Length) -> Length:
        """Return the length of this rank's shard of an axis."""
        return shard_length(length, len(self.ranks), self.ranks.index(self.own_rank))

    def shard_start(self, length: Length) -> Length:
        """Return the index at which this rank's shard of an axis starts."""
        return shard_start(length, len(self.ranks), self.ranks.index(self.own_rank))


@irdl_attr_definition
class GroupAttr(TextAttr[Group]):
    """A `Group` as an attribute."""

    name = "axes.group"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Group:
        ranks = parse_ranks(parser)
        parser.parse_keyword("as")
        own = parser.parse_integer()
        if own not in ranks:
            parser.raise_error(f"rank {own} is not in the group")
        return Group(ranks, own)

    def spelling(self) -> str:
        return f"{spell_list(self.data.ranks)} as {self.data.own_rank}"


@op_definition
class RankScatterOp(CompositeOp):
    """This rank's shard of a tensor that every rank has whole. It is a slice, and communicates nothing.

    Example: `axes.rank_scatter %x along N among [0, 1] as 1`

    `as 1` names the rank that runs this program, which here takes the second of two shards.
    """

    name = "axes.rank_scatter"
    along = prop_def(NameAttr)
    group = prop_def(GroupAttr)
    assembly_format = tensor_syntax("%x `along` $along `among` $group")
    ONLY_MOVES: ClassVar[bool] = True

    @property
    def _whole_length(self) -> Length:
        return type_of(self.x).lengths[self.along.data]

    def infer(self) -> TensorType:
        x = type_of(self.x)
        check_axes([self.along.data], x)
        length = self.group.data.shard_length(self._whole_length)
        return TensorType.of(x.lengths | {self.along.data: length}, x.dtype)

    def meaning(self, inputs: Sequence[Named], lengths: Mapping[str, int]) -> Named:
        (x,) = inputs
        start = evaluate(self.group.data.shard_start(self._whole_length), lengths)
        count = evaluate(self.group.data.shard_length(self._whole_length), lengths)
        return Named(x.values.take(start + np.arange(count), x.names.index(self.along.data)), x.names)

    def decompose(self, build: AxesBuilder) -> SSAValue:
        start = self.group.data.shard_start(self._whole_length)
        count = self.group.data.shard_length(self._whole_length)
        return build.slice(self.x, self.along.data, start, count)

    def pull_back(self, build: AxesBuilder, cotangent: SSAValue, position: int) -> SSAValue | None:
        start = self.group.data.shard_start(self._whole_length)
        return build.embed(cotangent, self.along.data, start, self._whole_length)


class CollectiveOp(TensorOp, CommunicationOp):
    """The base of an op that communicates: it posts its operands, collects its results, or does both."""

    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)

    @property
    def route(self) -> Route:
        """The kind of exchange and its ranks. Lowering to a post and a collect fills in the channel."""
        raise NotImplementedError

    @property
    def posts(self) -> bool:
        """Whether this rank sends its operands to the others."""
        return True

    @property
    def collects(self) -> bool:
        """Whether the results come from other ranks, rather than being computed locally."""
        return True

    def local_result(self, build: AxesBuilder) -> SSAValue:
        """Build the result of an op that collects nothing, from what this rank already has."""
        return self.inputs[0]

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        """Build the VJP: return a cotangent for each operand, given one for each result."""
        raise NotImplementedError

    def check_types(self) -> None:
        if len(self.inputs) != 1 or len(self.outputs) != 1:
            raise VerifyException("takes one tensor, and gives one")

    def all_requirements(self) -> Iterator[Requirement]:
        # A length that an operand has is that of an existing tensor, so only new lengths need a check.
        operand_lengths = {length for x in self.inputs for length in type_of(x).shape}
        for y in self.outputs:
            for name, length in type_of(y).data.axes:
                if length not in operand_lengths:
                    yield Requirement.not_negative(name, length)

    def _check_results_match_operands(self) -> None:
        if not self.inputs or self.operand_types != self.result_types:
            raise VerifyException("its results must have the types of its operands")


@op_definition
class AllReduceOp(CollectiveOp):
    """The sum of each operand over the ranks, which every rank receives. The operands travel together.

    Example: `axes.all_reduce %a, %b among [0, 1] as 1`

    `as 1` names the rank that runs this program, which must be one of those listed.
    """

    name = "axes.all_reduce"
    group = prop_def(GroupAttr)
    assembly_format = syntax("%inputs `among` $group attr-dict `:` type($outputs)")

    @property
    def route(self) -> Route:
        return Route("all_reduce", self.group.data.ranks)

    def check_types(self) -> None:
        self._check_results_match_operands()
        dtypes = {type_of(x).dtype for x in self.inputs}
        if len(dtypes) > 1 or not dtypes.issubset(SUMMABLE):
            raise VerifyException(f"its operands must all be one of {', '.join(NAMES[t] for t in SUMMABLE)}")

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        # Each rank's operand reaches every rank's result, so its cotangent is the sum of all of theirs.
        return build.all_reduce(cotangents, self.group.data)


@op_definition
class RankGatherOp(CollectiveOp):
    """An all-gather: every rank receives all the ranks' shards, concatenated along an axis.

    Example: `axes.rank_gather %x along N among [0, 1] as 1`

    `as 1` names the rank that runs this program, whose operand is here the second of two shards.
    """

    name = "axes.rank_gather"
    along = prop_def(NameAttr)
    group = prop_def(GroupAttr)
    assembly_format = syntax("%inputs `along` $along `among` $group attr-dict `:` type($outputs)")

    @property
    def route(self) -> Route:
        return Route("gather", self.group.data.ranks)

    def check_types(self) -> None:
        super().check_types()
        along = self.along.data
        shard = type_of(self.inputs[0])
        whole = type_of(self.outputs[0])
        check_axes([along], shard)
        expected_shard = TensorType.of(whole.lengths | {along: shard.lengths[along]}, whole.dtype)
        if shard != expected_shard or along not in whole.names:
            raise VerifyException("its result may differ from its operand only in the length of that axis")

    def all_requirements(self) -> Iterator[Requirement]:
        own = type_of(self.inputs[0]).lengths[self.along.data]
        whole = type_of(self.outputs[0]).lengths[self.along.data]
        wanted = self.group.data.shard_length(whole)
        yield from super().all_requirements()
        yield Requirement.equal(own, wanted, f"this rank's share of {whole} is {wanted}, not {own}")

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        # Every rank's result holds this rank's shard, so the shard's cotangent is its slice of their sum.
        total = build.sum_over_ranks(cotangents[0], self.group.data)
        return [build.rank_scatter(total, self.along.data, self.group.data)]


@op_definition
class RankBroadcastOp(CollectiveOp):
    """A broadcast between ranks: every rank receives the operand of the first one listed.

    Example: `axes.rank_broadcast %x among [2, 0, 1] as 1`

    `as 1` names the rank that runs this program, which here receives rank 2's operand.
    """

    name = "axes.rank_broadcast"
    group = prop_def(GroupAttr)
    assembly_format = syntax("%inputs `among` $group attr-dict `:` type($outputs)")

    @property
    def route(self) -> Route:
        return Route("broadcast", self.group.data.ranks)

    @property
    def posts(self) -> bool:
        return self.group.data.own_rank == self.group.data.ranks[0]

    @property
    def collects(self) -> bool:
        return not self.posts

    def check_types(self) -> None:
        super().check_types()
        self._check_results_match_operands()

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        total = build.sum_over_ranks(cotangents[0], self.group.data)
        # Only the root, which is the rank that posts, has an operand that affects the results.
        return [total if self.posts else build.full(0, type_of(total))]


class _PointToPointOp(CollectiveOp):
    """The base of a send or a receive, which has a token in place of the tensor on the other rank."""

    peer = prop_def(IntegerAttr[I64Type])

    @property
    def route(self) -> Route:
        # A receive is the collecting half of a send, so both ends have this kind of route.
        return Route("send", (self.peer.value.data,))

    @property
    def collects(self) -> bool:
        return not self.posts

    def check_types(self) -> None:
        super().check_types()
        token = self.outputs[0] if self.posts else self.inputs[0]
        if token.type != TOKEN or self.peer.value.data < 0:
            raise VerifyException("needs a rank of at least 0, and a token of type <f32>")


@op_definition
class SendOp(_PointToPointOp):
    """A send of a tensor to one other rank.

    Example: `axes.send %x to 1 : !axes.tensor<f32>`

    The result is a token: an f32 scalar that is always 0, which a gradient follows from one rank to the
    other.
    """

    name = "axes.send"
    assembly_format = syntax("%inputs `to` $peer attr-dict `:` type($outputs)")

    def local_result(self, build: AxesBuilder) -> SSAValue:
        return build.full(0, TOKEN)

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        # The peer's VJP sends back the cotangent of the tensor that it received. The token's cotangent
        # carries no information, and serves as the token of this receive.
        return [build.receive(cotangents[0], self.peer.value.data, type_of(self.inputs[0]))]


@op_definition
class ReceiveOp(_PointToPointOp):
    """The tensor that another rank sends.

    Example: `axes.receive %token from 0 : !axes.tensor<N:8, f32>`

    The operand is a token, like the result of `axes.send`.
    """

    name = "axes.receive"
    assembly_format = syntax("%inputs `from` $peer attr-dict `:` type($outputs)")

    @property
    def posts(self) -> bool:
        return False

    def pull_back(self, build: AxesBuilder, cotangents: Sequence[SSAValue]) -> Sequence[SSAValue]:
        return [build.send(cotangents[0], self.peer.value.data)]


def peer_attr(rank: int) -> IntegerAttr[I64Type]:
    """Return a rank as the `peer` property of a send or a receive."""
    return IntegerAttr(rank, i64)


def communicates(op: Operation) -> bool:
    """Tell whether an op, or any op inside it, exchanges data with other ranks."""
    return any(isinstance(each, CommunicationOp) for each in (op, *nested_ops(op)))
