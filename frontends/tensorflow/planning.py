"""The order in which a graph's nodes run, with TensorFlow 1's control flow made into branches and loops.

In that form a Switch sends a value to one of two outputs, what uses the other is dead, and a Merge takes
whichever input is alive. A loop is a frame of nodes between Enter and Exit.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.frontends.positional import Invalid
from ngraph.frontends.tensorflow.flow import MAX_LOOPS
from ngraph.frontends.tensorflow.graphs import Definition, Graph, Tensor
from ngraph.frontends.tensorflow.node import writes_variable

Guard: TypeAlias = frozenset[tuple[Tensor, bool]]
"""The predicates under which something is alive, each with its value."""
STRUCTURE = {"Switch": 2, "Merge": 1, "Enter": 1, "Exit": 1, "NextIteration": 1, "LoopCond": 1}
"""The ops that a plan takes care of, with the inputs that each needs."""


def role(node: Definition) -> str:
    """Its op, but the same for the twins that take variables."""
    return plain if (plain := node.op.removeprefix("Ref")) in STRUCTURE else node.op


@dataclass(frozen=True, eq=False)
class Side:
    plan: Plan
    inputs: Mapping[str, int]
    """Which input of each Merge it makes."""


@dataclass(frozen=True, eq=False)
class Branch:
    predicate: Tensor
    merges: Sequence[Definition]
    then: Side
    otherwise: Side
    needs: Sequence[str]


@dataclass(frozen=True, eq=False)
class Loop:
    name: str
    enters: Sequence[Definition]
    variables: Mapping[str, tuple[str, str]]
    """For each Merge, its Enter and its NextIteration."""
    exits: Mapping[str, str]
    """For each Exit, its Merge."""
    goes_on: str
    condition: Plan
    body: Plan

    @property
    def needs(self) -> list[str]:
        return [name for node in self.enters for name in node.needs]


Step: TypeAlias = Definition | Branch | Loop
Plan: TypeAlias = Sequence[Step]


def made_by(step: Step) -> list[str]:
    if isinstance(step, Branch):
        return [merge.name for merge in step.merges]
    return list(step.exits) if isinstance(step, Loop) else [step.name]


def part_for(plan: Plan, names: Iterable[str]) -> Plan:
    """The steps that some nodes need."""
    wanted, kept = set(names), []
    for step in reversed(plan):
        if wanted.intersection(made_by(step)):
            wanted.update(step.needs)
            kept.append(step)
    return kept[::-1]


def plan(graph: Graph, names: Sequence[str]) -> Plan:
    """For some nodes and all that they need."""
    nodes = graph.behind(names)
    for node in nodes:
        if len(node.inputs) < STRUCTURE.get(role(node), 0):
            raise Invalid(f"{node}: an input is missing")
    frames = _frames(nodes)
    for name in names:
        if frames[name] and not (role(graph.nodes[name]) == "Exit" and len(frames[name]) == 1):
            raise Invalid(f"'{name}' is inside a loop, and so has no one value")
    return _Frame(graph, nodes, frames, ()).plan(names)


def _frames(nodes: Sequence[Definition]) -> dict[str, tuple[str, ...]]:
    """The loops that each node is in, outermost first. An Enter and an Exit are inside theirs."""
    users = defaultdict[str, list[Definition]](list)
    for node in nodes:
        for name in node.needs:
            users[name].append(node)
    frames: dict[str, tuple[str, ...]] = {}
    pending = [(node, tuple[str, ...]()) for node in nodes if not node.needs]
    while pending:
        node, frame = pending.pop()
        if role(node) == "Enter":
            frame = (*frame, str(node.attributes.get("frame_name") and node.attributes["frame_name"].s)[2:-1])
            if len(frame) > MAX_LOOPS:
                raise Invalid(f"{node}: loops are nested over {MAX_LOOPS} deep, the limit")
        if node.name not in frames:
            frames[node.name] = frame
            pending += ((user, frame[:-1] if role(node) == "Exit" else frame) for user in users[node.name])
        elif frames[node.name] != frame:
            raise Invalid(f"{node}: its inputs come from different loops")
    for node in nodes:
        if node.name not in frames:
            raise Invalid(f"{node}: it is in a cycle, or after one")
    return frames


class _Frame:
    """The nodes of the main graph or of one loop. Each loop within it counts as one step."""

    def __init__(
        self,
        graph: Graph,
        nodes: Sequence[Definition],
        frames: Mapping[str, tuple[str, ...]],
        own: tuple[str, ...],
        given: Iterable[str] = (),
    ) -> None:
        self._graph, self._given = graph, set(given)
        self._steps: dict[str, Definition | Loop] = {}
        inner = defaultdict[tuple[str, ...], list[Definition]](list)
        for node in nodes:
            if frames[node.name] != own:
                inner[frames[node.name][: len(own) + 1]].append(node)
            elif node.name not in self._given:
                self._steps[node.name] = node
        for frame, members in inner.items():
            loop = _loop(graph, members, frames, frame)
            self._steps |= dict.fromkeys(loop.exits, loop)
        self._place = {name: i for i, name in enumerate(graph.nodes) if name in self._steps}
        self._guards = dict.fromkeys(self._given, Guard())
        self._decided_by: dict[str, Tensor] = {}
        try:
            for name in TopologicalSorter({n: step.needs for n, step in self._steps.items()}).static_order():
                if isinstance(step := self._steps.get(name), Definition) and step.op == "ControlTrigger":
                    self._steps[name] = replace(step, controls=tuple(map(self._closed, step.controls)))
                if step is not None:
                    self._guards[name] = self._guard(self._steps[name])
        except CycleError as error:
            raise Invalid(f"node '{error.args[1][0]}' is in a cycle") from None

    def _closed(self, name: str) -> str:
        """A node that waits for this one, whether it is alive or dead. It is a Merge without values."""
        while guard := self._guards[name]:
            innermost = max(sorted(guard), key=lambda each: len(self._guard_of(each[0])))
            closing = Definition(f"{name} or nothing", "ControlTrigger", (), (name,))
            name = closing.name
            self._steps[name], self._guards[name] = closing, guard - {innermost}
            self._decided_by[name], self._place[name] = innermost[0], len(self._graph.nodes)
        return name

    def _guard_of(self, tensor: Tensor) -> Guard:
        node, guard = self._graph.nodes[tensor.node], self._guards[tensor.node]
        if role(node) != "Switch" or role(self._graph.nodes[node.inputs[1].node]) == "LoopCond":
            return guard
        side = tensor.position == 1 or tensor.output == "output_true"
        return guard | {(self._graph.source_of(node.inputs[1]), side)}

    def _guard(self, step: Definition | Loop) -> Guard:
        nodes = step.enters if isinstance(step, Loop) else [step]
        guards = [self._guard_of(x) for node in nodes for x in node.inputs if x.node in node.needs]
        if len(guard := Guard().union(*guards)) > MAX_DEPTH:
            raise Invalid(f"{nodes[0]}: branches are nested over {MAX_DEPTH} deep")
        if isinstance(step, Definition) and role(step) == "Merge" and len(guards) > 1:
            opposed = [p for p, side in guards[0] if (p, not side) in guards[1]]
            if len(guards) > 2 or len(opposed) != 1:
                raise Invalid(f"{step}: it must join the two sides of one condition")
            self._decided_by[step.name] = opposed[0]
            guard -= {(opposed[0], True), (opposed[0], False)}
        return guard.union(*(self._guards[name] for node in nodes for name in node.controls))

    def plan(self, names: Sequence[str]) -> Plan:
        for name in names:
            if self._guards[name]:
                raise Invalid(f"'{name}' is inside a branch, and so may have no value")
        return self._plan(names, Guard(), None, set())

    def _needs(self, name: str, assumed: Guard) -> list[str]:
        """What must run first. For a Merge, that is what its branches take from outside."""
        if name not in self._decided_by:
            return list(self._steps[name].needs)
        found, pending = dict[str, None](), [self._decided_by[name].node, *self._steps[name].needs]
        while pending:
            if (other := pending.pop()) not in found:
                found[other] = None
                pending += () if self._guards[other] <= assumed else self._steps[other].needs
        return [other for other in found if self._guards[other] <= assumed]

    def _patience(self, name: str) -> int:
        """Branches wait, so that one takes in all the Merges of a predicate.

        Writes to variables wait longest, so that a read that TensorFlow leaves unordered sees the old value.
        Initializers do not wait, since one variable may start from another.
        """
        if isinstance(step := self._steps[name], Loop) or step.initializes:
            return 0
        return (1 if step.inputs else 2) if name in self._decided_by else 3 * writes_variable(step)

    def _plan(self, names: Sequence[str], assumed: Guard, outer: Guard | None, written: set[str]) -> Plan:
        """What is alive under `assumed`, but not under `outer`, which has run."""

        def is_own(name: str) -> bool:
            return name not in self._given and (outer is None or not self._guards[name] <= outer)

        needs: dict[str, list[str]] = {}
        pending = list(filter(is_own, names))
        while pending:
            if (name := pending.pop()) not in needs:
                needs[name] = self._needs(name, assumed)
                pending += filter(is_own, needs[name])
        sorter = TopologicalSorter({name: filter(is_own, each) for name, each in needs.items()})
        sorter.prepare()
        ready: list[tuple[int, int, str]] = []
        steps: dict[Step, None] = {}
        while sorter.is_active():
            for name in sorter.get_ready():
                heapq.heappush(ready, (self._patience(name), self._place[name], name))
            waits, _, first = heapq.heappop(ready)
            taken = [first]
            if predicate := self._decided_by.get(first):
                taken += [
                    n for w, _, n in sorted(ready) if (w, self._decided_by.get(n)) == (waits, predicate)
                ]
                ready = sorted(entry for entry in ready if entry[-1] not in taken)
                outside = [other for name in taken for other in needs[name]]
                steps[self._branch(predicate, taken, outside, assumed, written)] = None
            else:
                steps[_once(self._steps[taken[0]], written)] = None
            sorter.done(*taken)
        return list(steps)

    def _branch(
        self, predicate: Tensor, names: Sequence[str], needs: Sequence[str], assumed: Guard, written: set[str]
    ) -> Branch:
        merges = [step for name in names if isinstance(step := self._steps[name], Definition)]
        awaited = [merge.controls[0] for merge in merges if not merge.inputs]
        sides, before = [], set(written)
        for value in (True, False):
            inputs = {
                m.name: int((predicate, value) in self._guard_of(m.inputs[1])) for m in merges if m.inputs
            }
            ends = [merge.inputs[inputs[merge.name]].node for merge in merges if merge.inputs]
            ends += [
                name for name in awaited if (predicate, value) in self._guards[name] and name not in before
            ]
            for end in ends:
                if not self._guards[end] <= assumed | {(predicate, value)}:
                    raise Invalid(f"'{end}' is inside a branch that no Merge closes")
            sides.append(
                Side(self._plan(ends, assumed | {(predicate, value)}, assumed, own := set(before)), inputs)
            )
            written |= own
        return Branch(predicate, merges, sides[0], sides[1], needs)


def _once(step: Step, written: set[str]) -> Step:
    """A later branch on the same predicate, as of a gradient, computes again what it uses of an earlier one.

    It must not write again.
    """
    if not isinstance(step, Definition) or not (writes_variable(step) or step.op.startswith("StackP")):
        return step
    if step.name in written:
        if not writes_variable(step):
            raise Invalid(f"{step}: two branches that cannot run as one both need it")
        return replace(step, op="RefIdentity", inputs=step.inputs[:1])
    written.add(step.name)
    return step


def _loop(
    graph: Graph, nodes: Sequence[Definition], frames: Mapping[str, tuple[str, ...]], frame: tuple[str, ...]
) -> Loop:
    def having(op: str) -> list[Definition]:
        return [node for node in nodes if frames[node.name] == frame and role(node) == op]

    variables = {}
    for merge in having("Merge"):
        sources = {role(graph.nodes[x.node]): x.node for x in merge.inputs}
        if sources.keys() == {"Enter", "NextIteration"}:
            variables[merge.name] = sources["Enter"], sources["NextIteration"]
    switches = {switch.name: switch.inputs[0].node for switch in having("Switch")}
    exits = {node.name: switches.get(graph.source_of(node.inputs[0]).node, "") for node in having("Exit")}
    conditions = [node.name for node in having("LoopCond")]
    if len(conditions) != 1 or not variables.keys() >= set(exits.values()):
        raise Invalid(f"the loop '{frame[-1]}' is not one that tf.while_loop makes")
    given = [*variables, *(node.name for node in having("Enter"))]
    inside = _Frame(graph, nodes, frames, frame, given)
    body = inside.plan([following for _, following in variables.values()])
    return Loop(frame[-1], having("Enter"), variables, exits, conditions[0], inside.plan(conditions), body)
