"""Where an op is to run, as the `partition` pass is told."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ngraph.dialects.attributes import Spelled, parse_list, parse_name, parse_ranks, spell_list
from ngraph.support.lengths import spell

PLACEMENT = "ng.placement"
"""On an op, or on a function's argument."""


class Placement(NamedTuple):
    """`[0, 1] along N on [cpu, cuda]`"""

    ranks: tuple[int, ...] = ()
    """If there are none, it is all of them."""
    axis: str | None = None
    """They share this one out. Without it, each computes the whole."""
    devices: tuple[str, ...] = ()
    """One for each rank, or for them all, if that is chosen here."""


@irdl_attr_definition
class PlacementAttr(Spelled[Placement]):
    name = "axes.placement"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Placement:
        ranks = parse_ranks(parser)
        axis = parse_name(parser) if parser.parse_optional_keyword("along") else None
        return Placement(
            ranks, axis, parse_list(parser, parse_name) if parser.parse_optional_keyword("on") else ()
        )

    def spelling(self) -> str:
        ranks, axis, devices = self.data
        text = spell_list(ranks) + ("" if axis is None else f" along {spell(axis)}")
        return text + (f" on {spell_list(map(spell, devices))}" if devices else "")
