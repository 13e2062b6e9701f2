"""Where an op is to run, as the `partition` pass is told."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ngraph.dialects.attributes import Spelled
from ngraph.dialects.symbolic.lengths import spell
from ngraph.dialects.text.grammar import parse_list, parse_name, parse_ranks, spell_list

PLACEMENT = "ng.placement"
"""On an op, or on a function's argument."""


class Placement(NamedTuple):
    """`[0, 1] along N on [cpu, cuda]`, or `[0, 1] along TNF between [5, 3]`"""

    ranks: tuple[int, ...] = ()
    """If there are none, it is all of them."""
    axis: str | None = None
    """They share this one out. Without it, each computes the whole."""
    devices: tuple[str, ...] = ()
    """One for each rank, or for them all, if that is chosen here."""
    around: tuple[int, int] = (1, 1)
    """If the axis is a flattened one, the lengths outside and inside the part that is shared out."""

    @property
    def places(self) -> bool:
        """If it only chooses devices, the op still follows its operands."""
        return bool(self.ranks) or self.axis is not None or not self.devices


@irdl_attr_definition
class PlacementAttr(Spelled[Placement]):
    name = "axes.placement"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Placement:
        ranks = parse_ranks(parser)
        axis = parse_name(parser) if parser.parse_optional_keyword("along") else None
        is_part = parser.parse_optional_keyword("between")
        around = parse_list(parser, AttrParser.parse_integer) if is_part else (1, 1)
        if len(around) != 2 or min(around) < 1:
            parser.raise_error("expected two lengths of at least 1")
        devices = parse_list(parser, parse_name) if parser.parse_optional_keyword("on") else ()
        return Placement(ranks, axis, devices, (around[0], around[1]))

    def spelling(self) -> str:
        ranks, axis, devices, around = self.data
        text = spell_list(ranks) + ("" if axis is None else f" along {spell(axis)}")
        text += "" if around == (1, 1) else f" between {spell_list(around)}"
        return text + (f" on {spell_list(map(spell, devices))}" if devices else "")
