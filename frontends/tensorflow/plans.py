"""A plan: a graph's nodes in the order in which they run, with structured branches and loops.

`planning` makes a plan, and `Scope.run` translates it. Nodes are referred to by name.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ngraph.frontends.tensorflow.graphs import NodeDef, TensorRef


@dataclass(frozen=True, eq=False)
class Side:
    """One side of a branch."""

    plan: Plan
    merge_inputs: Mapping[str, int]
    """The position of the input that this side computes, for each of the branch's Merge nodes."""


@dataclass(frozen=True, eq=False)
class Branch:
    """An if-else, whose results are those of some Merge nodes that one predicate decides."""

    predicate: TensorRef
    merges: Sequence[NodeDef]
    then: Side
    otherwise: Side
    predecessors: Sequence[str]
    """The nodes outside the branch that it uses."""


class LoopVariable(NamedTuple):
    """The two nodes that feed the Merge of a loop-carried value."""

    enter: str
    """The Enter, which gives the initial value."""
    next_iteration: str
    """The NextIteration, which gives the value for the following step."""


@dataclass(frozen=True, eq=False)
class Loop:
    """A while loop, whose results are those of its Exit nodes."""

    name: str
    enters: Sequence[NodeDef]
    """The Enter nodes, which bring in the initial values and the loop-invariant ones."""
    variables: Mapping[str, LoopVariable]
    """The loop-carried values, by their Merge nodes."""
    exits: Mapping[str, str]
    """The Merge whose last value each Exit gives."""
    predicate: str
    """The LoopCond, which says whether to take another step."""
    condition: Plan
    """The steps that compute `predicate`."""
    body: Plan
    """The steps that compute the NextIteration nodes."""

    @property
    def predecessors(self) -> list[str]:
        """The nodes outside the loop that it uses."""
        return [name for node in self.enters for name in node.predecessors]


Step: TypeAlias = NodeDef | Branch | Loop
Plan: TypeAlias = Sequence[Step]


def defined_nodes(step: Step) -> list[str]:
    """Return the nodes whose values a step makes available to the steps after it."""
    if isinstance(step, Branch):
        return [merge.name for merge in step.merges]
    if isinstance(step, Loop):
        return list(step.exits)
    return [step.name]


def describe_step(step: Step) -> str:
    """Return the words for a step in an error message or a source location."""
    if isinstance(step, Branch):
        return str(step.merges[0])
    if isinstance(step, Loop):
        return f"the loop '{step.name}'"
    return str(step)


def prune(plan: Plan, names: Iterable[str]) -> Plan:
    """Return only those steps of a plan that some nodes need."""
    needed = set(names)
    kept = []
    for step in reversed(plan):
        if needed.intersection(defined_nodes(step)):
            needed.update(step.predecessors)
            kept.append(step)
    return kept[::-1]
