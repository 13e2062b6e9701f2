"""Sharding annotations, which tell the `partition` pass on which ranks and devices an op is to run."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ngraph.dialects.attributes import TextAttr
from ngraph.dialects.symbolic.lengths import spell
from ngraph.dialects.text.grammar import parse_list, parse_name, parse_ranks, spell_list

PLACEMENT = "ng.placement"
"""The attribute that holds the placement of an op, or of a function's argument."""


class Placement(NamedTuple):
    """The ranks that compute a value, how it is sharded among them, and their devices.

    It is written `[0, 1] along N on [cpu, cuda]`, or `[0, 1] along TNF between [5, 3]`.
    """

    ranks: tuple[int, ...] = ()
    """The ranks that take part. An empty tuple means all of them."""
    axis: str | None = None
    """The axis that is sharded, or None if each rank computes the whole."""
    devices: tuple[str, ...] = ()
    """One device for each rank, or one for them all. An empty tuple leaves the choice open."""
    outer_and_inner: tuple[int, int] = (1, 1)
    """The lengths of the factors outside and inside the sharded one, if `axis` is several axes flattened."""

    @property
    def constrains_ranks(self) -> bool:
        """Whether this constrains the ranks. If it only chooses devices, the op follows its operands."""
        # A placement that says nothing at all does constrain them: every rank is to compute the whole.
        return bool(self.ranks) or self.axis is not None or not self.devices


@irdl_attr_definition
class PlacementAttr(TextAttr[Placement]):
    """A `Placement` as an attribute."""

    name = "axes.placement"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Placement:
        ranks = parse_ranks(parser)
        axis = parse_name(parser) if parser.parse_optional_keyword("along") else None
        is_flattened = parser.parse_optional_keyword("between")
        factors = parse_list(parser, AttrParser.parse_integer) if is_flattened else (1, 1)
        if len(factors) != 2 or min(factors) < 1:
            parser.raise_error("expected two lengths of at least 1")
        devices = parse_list(parser, parse_name) if parser.parse_optional_keyword("on") else ()
        return Placement(ranks, axis, devices, (factors[0], factors[1]))

    def spelling(self) -> str:
        ranks, axis, devices, factors = self.data
        text = spell_list(ranks)
        if axis is not None:
            text += f" along {spell(axis)}"
        if factors != (1, 1):
            text += f" between {spell_list(factors)}"
        if devices:
            text += f" on {spell_list(map(spell, devices))}"
        return text
