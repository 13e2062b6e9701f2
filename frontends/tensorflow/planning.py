"""Ordering a graph's nodes, and recovering structured branches and loops from TensorFlow 1's control flow.

TensorFlow 1 has no nested bodies. A Switch sends its input to one of two outputs, and all that uses the other
output is dead. A Merge takes whichever of its inputs is alive. So the planner finds the conditions under
which each node is alive, and makes a branch of the Merges that one predicate decides:

    f, t = Switch(x, p)
    a = Exp(t)                      if p: y = Exp(x)
    b = Neg(f)                      else: y = Neg(x)
    y = Merge(b, a)

A loop is a frame: the nodes between some Enter nodes and some Exit nodes. Each frame is planned by itself,
and is then one step of the frame around it:

    i = Merge(Enter(0), next)
    go = LoopCond(Less(i, Enter(n)))            i = 0
    f, t = Switch(i, go)                        while i < n:
    next = NextIteration(Square(t))                 i = Square(i)
    y = Exit(f)                                 y = i
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, TypeAlias

from ngraph.frontends.common.importing import MAX_DEPTH
from ngraph.frontends.positional import Invalid
from ngraph.frontends.tensorflow.control_flow import MAX_LOOP_DEPTH
from ngraph.frontends.tensorflow.graphs import Graph, NodeDef, TensorRef
from ngraph.frontends.tensorflow.node import writes_variable
from ngraph.frontends.tensorflow.plans import Branch, Loop, LoopVariable, Plan, Side, Step

Conditions: TypeAlias = frozenset[tuple[TensorRef, bool]]
"""The predicates that decide whether a node is alive, each with the value that it must have."""
Frame: TypeAlias = tuple[str, ...]
"""The names of the loops around a node, outermost first. The main graph's frame is empty."""

_CONTROL_OP_INPUTS = {"Switch": 2, "Merge": 1, "Enter": 1, "Exit": 1, "NextIteration": 1, "LoopCond": 1}
"""The ops of TensorFlow 1's control flow, and the least number of inputs that each has."""
_STACK_OPS = ("StackPush", "StackPushV2", "StackPop", "StackPopV2")


def make_plan(graph: Graph, names: Sequence[str]) -> Plan:
    """Return a plan that runs some nodes, and all that they depend on."""
    nodes = graph.with_dependencies(names)
    for node in nodes:
        if len(node.inputs) < _CONTROL_OP_INPUTS.get(_plain_op(node), 0):
            raise Invalid(f"{node}: an input is missing")
    frames = _assign_frames(nodes)
    for name in names:
        if _output_frame(graph.nodes[name], frames[name]):
            raise Invalid(f"'{name}' is inside a loop, and so has no one value")
    return _FramePlanner(graph, nodes, frames, own_frame=()).plan(names)


def _plain_op(node: NodeDef) -> str:
    """Return a node's op, with "Switch" for "RefSwitch", and so on for the other ops of control flow."""
    plain = node.op.removeprefix("Ref")
    return plain if plain in _CONTROL_OP_INPUTS else node.op


# Loops.


def _assign_frames(nodes: Sequence[NodeDef]) -> dict[str, Frame]:
    """Return the frame of each node. An Enter and an Exit count as inside their loop."""
    consumers = defaultdict[str, list[NodeDef]](list)
    for node in nodes:
        for name in node.predecessors:
            consumers[name].append(node)

    frames: dict[str, Frame] = {}
    worklist: list[tuple[NodeDef, Frame]] = [(node, ()) for node in nodes if not node.predecessors]
    while worklist:
        node, frame = worklist.pop()
        if _plain_op(node) == "Enter":
            frame = (*frame, _frame_name(node))
            if len(frame) > MAX_LOOP_DEPTH:
                raise Invalid(f"{node}: loops are nested over {MAX_LOOP_DEPTH} deep, the limit")
        if node.name not in frames:
            frames[node.name] = frame
            worklist += [(consumer, _output_frame(node, frame)) for consumer in consumers[node.name]]
        elif frames[node.name] != frame:
            raise Invalid(f"{node}: its inputs come from different loops")

    for node in nodes:
        if node.name not in frames:
            raise Invalid(f"{node}: it is in a cycle, or after one")
    return frames


def _frame_name(enter: NodeDef) -> str:
    name: bytes = enter.attributes["frame_name"].s if "frame_name" in enter.attributes else b""
    return name.decode(errors="backslashreplace")


def _output_frame(node: NodeDef, frame: Frame) -> Frame:
    """Return the frame in which a node's results are used, given the node's own."""
    return frame[:-1] if _plain_op(node) == "Exit" else frame


def _plan_loop(graph: Graph, nodes: Sequence[NodeDef], frames: Mapping[str, Frame], frame: Frame) -> Loop:
    """Return the loop of a frame, given its nodes and those of the frames within it."""

    def own_nodes(op: str) -> list[NodeDef]:
        return [node for node in nodes if frames[node.name] == frame and _plain_op(node) == op]

    variables = {}
    for merge in own_nodes("Merge"):
        producers = {_plain_op(graph.nodes[x.node]): x.node for x in merge.inputs}
        if producers.keys() == {"Enter", "NextIteration"}:  # Any other Merge ends a branch in the body.
            variables[merge.name] = LoopVariable(producers["Enter"], producers["NextIteration"])

    # Each Exit must take a variable's Merge, through a Switch.
    switch_inputs = {switch.name: switch.inputs[0].node for switch in own_nodes("Switch")}
    exits = {}
    for node in own_nodes("Exit"):
        switch = graph.skip_identities(node.inputs[0]).node
        exits[node.name] = switch_inputs.get(switch, "")
    predicates = [node.name for node in own_nodes("LoopCond")]
    if len(predicates) != 1 or any(merge not in variables for merge in exits.values()):
        raise Invalid(f"the loop '{frame[-1]}' is not one that tf.while_loop makes")

    enters = own_nodes("Enter")
    arguments = [*variables, *(node.name for node in enters)]
    planner = _FramePlanner(graph, nodes, frames, frame, arguments)
    body = planner.plan([variable.next_iteration for variable in variables.values()])
    condition = planner.plan(predicates)
    return Loop(frame[-1], enters, variables, exits, predicates[0], condition, body)


# Branches, and the order of the steps.


class _Priority(IntEnum):
    """The order in which the steps that are ready get scheduled."""

    ORDINARY = auto()
    MERGE = auto()
    """A Merge waits, so that one branch takes in all the Merges of its predicate."""
    CONTROL_MERGE = auto()
    """A merge without values waits longer, since the branch of a true Merge may already run its node."""
    WRITE = auto()
    """A write waits longest, so that a read that TensorFlow leaves unordered with it sees the old value."""


class _Ready(NamedTuple):
    """A step whose predecessors have all been scheduled. The least of these is scheduled next."""

    priority: _Priority
    file_position: int
    name: str


class _FramePlanner:
    """The planner for the nodes of one frame. Each loop within the frame counts as a single step."""

    def __init__(
        self,
        graph: Graph,
        nodes: Sequence[NodeDef],
        frames: Mapping[str, Frame],
        own_frame: Frame,
        arguments: Iterable[str] = (),
    ) -> None:
        """`arguments` are the nodes that have values as the frame starts: a loop's Enters and variables."""
        self._graph = graph
        self._arguments = set(arguments)
        self._steps: dict[str, NodeDef | Loop] = {}
        """The step that defines each node. An inner loop is listed under each of its Exits."""
        inner_frames = defaultdict[Frame, list[NodeDef]](list)
        for node in nodes:
            if frames[node.name] != own_frame:
                child_frame = frames[node.name][: len(own_frame) + 1]
                inner_frames[child_frame].append(node)
            elif node.name not in self._arguments:
                self._steps[node.name] = node
        for frame, members in inner_frames.items():
            loop = _plan_loop(graph, members, frames, frame)
            self._steps |= dict.fromkeys(loop.exits, loop)

        self._file_positions = {name: i for i, name in enumerate(graph.nodes) if name in self._steps}
        self._conditions = dict.fromkeys(self._arguments, Conditions())
        """The conditions under which each node is alive."""
        self._merge_predicates: dict[str, TensorRef] = {}
        """The predicate of the branch that each merge ends."""
        self._find_conditions()

    # Finding when each node is alive.

    def _find_conditions(self) -> None:
        """Fill in `_conditions` and `_merge_predicates`, from producers to consumers."""
        sorter = TopologicalSorter({name: step.predecessors for name, step in self._steps.items()})
        try:
            order = list(sorter.static_order())
        except CycleError as error:
            _, cycle = error.args
            raise Invalid(f"node '{cycle[0]}' is in a cycle") from None
        for name in order:
            step = self._steps.get(name)
            # The order also has the frame's arguments, which are no steps and are always alive.
            if step is None:
                continue
            if isinstance(step, NodeDef) and step.op == "ControlTrigger":
                # This op runs even if its control inputs are dead, so it is outside their branches.
                merges = tuple(map(self._add_control_merges, step.control_inputs))
                step = replace(step, control_inputs=merges)
                self._steps[name] = step
            self._conditions[name] = self._step_conditions(step)

    def _add_control_merges(self, name: str) -> str:
        """Return a node that is always alive, and that runs after a given node if that one is alive.

        Each branch around the given node is ended by a new control merge, which is a merge without values.
        """
        while conditions := self._conditions[name]:
            # The innermost predicate is the one that is itself alive under the most conditions.
            predicate, value = max(sorted(conditions), key=lambda each: len(self._tensor_conditions(each[0])))
            merge = NodeDef(f"{name} or nothing", "ControlTrigger", control_inputs=(name,))
            name = merge.name
            self._steps[name] = merge
            self._conditions[name] = conditions - {(predicate, value)}
            self._merge_predicates[name] = predicate
            self._file_positions[name] = len(self._graph.nodes)  # It is not in the file, so it sorts last.
        return name

    def _tensor_conditions(self, tensor: TensorRef) -> Conditions:
        """Return the conditions under which a tensor is alive: its node's, and one more after a Switch."""
        node = self._graph.nodes[tensor.node]
        conditions = self._conditions[tensor.node]
        if _plain_op(node) != "Switch":
            return conditions
        predicate = node.inputs[1]
        if _plain_op(self._graph.nodes[predicate.node]) == "LoopCond":
            return conditions  # This Switch leads into a loop's body, which is no branch.
        # The main graph refers to an output by its position, and a function by its name.
        is_true_output = tensor.position == 1 or tensor.output == "output_true"
        # Identities are skipped, so that all the Switches of one branch agree on its predicate.
        return conditions | {(self._graph.skip_identities(predicate), is_true_output)}

    def _step_conditions(self, step: NodeDef | Loop) -> Conditions:
        """Return the conditions under which a step is alive. A Merge's predicate is also recorded."""
        nodes = step.enters if isinstance(step, Loop) else [step]
        of_inputs = []
        for node in nodes:
            # An input that is only part of a message to print is no predecessor, and is left out.
            of_inputs += [self._tensor_conditions(x) for x in node.inputs if x.node in node.predecessors]
        conditions = Conditions().union(*of_inputs)
        if len(conditions) > MAX_DEPTH:
            raise Invalid(f"{nodes[0]}: branches are nested over {MAX_DEPTH} deep")

        if isinstance(step, NodeDef) and _plain_op(step) == "Merge" and len(of_inputs) > 1:
            # The Merge is alive on both sides of the one predicate on which its two inputs disagree.
            first, second, *others = of_inputs
            opposed = [predicate for predicate, value in first if (predicate, not value) in second]
            if others or len(opposed) != 1:
                raise Invalid(f"{step}: it must join the two sides of one condition")
            (predicate,) = opposed
            self._merge_predicates[step.name] = predicate
            conditions -= {(predicate, True), (predicate, False)}

        for node in nodes:
            for name in node.control_inputs:
                conditions |= self._conditions[name]
        return conditions

    def _is_alive(self, name: str, assumed: Conditions) -> bool:
        """Tell whether a node is sure to be alive wherever some conditions hold."""
        return self._conditions[name] <= assumed

    # Scheduling.

    def plan(self, names: Sequence[str]) -> Plan:
        """Return the steps that compute some of the frame's nodes, which must be outside every branch."""
        for name in names:
            if self._conditions[name]:
                raise Invalid(f"'{name}' is inside a branch, and so may have no value")
        return self._schedule(names, Conditions(), outer=None, done_effects=set())

    def _schedule(
        self, names: Sequence[str], assumed: Conditions, outer: Conditions | None, done_effects: set[str]
    ) -> Plan:
        """Return the steps that compute some nodes, in the frame's top level or in one side of a branch.

        assumed: the conditions that hold here.
        outer: the conditions that hold around the branch, or None at the top level. Whatever is alive under
            those has already been scheduled.
        done_effects: the nodes with side effects that have been scheduled. New ones are added to it.
        """

        def without_scheduled(candidates: Iterable[str]) -> list[str]:
            others = [name for name in candidates if name not in self._arguments]
            return [name for name in others if outer is None or not self._is_alive(name, outer)]

        predecessors: dict[str, list[str]] = {}
        worklist = without_scheduled(names)
        while worklist:
            name = worklist.pop()
            if name not in predecessors:
                predecessors[name] = self._predecessors(name, assumed)
                worklist += without_scheduled(predecessors[name])

        sorter = TopologicalSorter({name: without_scheduled(each) for name, each in predecessors.items()})
        sorter.prepare()
        ready: list[_Ready] = []
        steps: dict[Step, None] = {}  # This is an ordered set, since a loop comes up once for each Exit.
        while sorter.is_active():
            for name in sorter.get_ready():
                heapq.heappush(ready, _Ready(self._priority(name), self._file_positions[name], name))
            first = heapq.heappop(ready)
            if first.name in self._merge_predicates:
                merges = self._pop_sibling_merges(first, ready)
                used = [name for merge in merges for name in predecessors[merge]]
                steps[self._plan_branch(merges, used, assumed, done_effects)] = None
                sorter.done(*merges)
            else:
                steps[_without_repeated_effect(self._steps[first.name], done_effects)] = None
                sorter.done(first.name)
        return list(steps)

    def _predecessors(self, name: str, assumed: Conditions) -> list[str]:
        """Return the nodes that must run before a step. A merge has all that its branch uses from outside."""
        if name not in self._merge_predicates:
            return list(self._steps[name].predecessors)
        outside = []
        seen = set()
        worklist = [self._merge_predicates[name].node, *self._steps[name].predecessors]
        while worklist:
            other = worklist.pop()
            if other in seen:
                continue
            seen.add(other)
            if self._is_alive(other, assumed):
                outside.append(other)
            else:
                worklist += self._steps[other].predecessors
        return outside

    def _priority(self, name: str) -> _Priority:
        step = self._steps[name]
        # An initializer is a write that must not wait, since another variable may start from its value.
        if isinstance(step, Loop) or step.initialized_variable:
            return _Priority.ORDINARY
        if name in self._merge_predicates:
            return _Priority.MERGE if step.inputs else _Priority.CONTROL_MERGE
        return _Priority.WRITE if writes_variable(step) else _Priority.ORDINARY

    def _pop_sibling_merges(self, first: _Ready, ready: list[_Ready]) -> list[str]:
        """Return a merge and the ready ones that can share its branch, which are removed from the heap."""
        predicate = self._merge_predicates[first.name]
        merges = [first.name]
        remaining = []
        for entry in sorted(ready):
            if entry.priority == first.priority and self._merge_predicates.get(entry.name) == predicate:
                merges.append(entry.name)
            else:
                remaining.append(entry)
        ready[:] = remaining  # A sorted list is a heap.
        return merges

    def _plan_branch(
        self, names: Sequence[str], predecessors: Sequence[str], assumed: Conditions, done_effects: set[str]
    ) -> Branch:
        """Return the branch that ends in some merges of one predicate."""
        predicate = self._merge_predicates[names[0]]
        steps = [self._steps[name] for name in names]
        merges = [step for step in steps if isinstance(step, NodeDef)]
        done_by_then = set(done_effects)
        done_by_otherwise = set(done_effects)
        then = self._plan_side(merges, (predicate, True), assumed, done_by_then)
        otherwise = self._plan_side(merges, (predicate, False), assumed, done_by_otherwise)
        done_effects |= done_by_then | done_by_otherwise
        return Branch(predicate, merges, then, otherwise, predecessors)

    def _plan_side(
        self,
        merges: Sequence[NodeDef],
        condition: tuple[TensorRef, bool],
        outer: Conditions,
        done_effects: set[str],
    ) -> Side:
        """Return the side of a branch on which one more condition holds than the `outer` ones."""
        merge_inputs = {}
        results = []
        awaited = []
        for merge in merges:
            if merge.inputs:
                position = 1 if condition in self._tensor_conditions(merge.inputs[1]) else 0
                merge_inputs[merge.name] = position
                results.append(merge.inputs[position].node)
            else:
                # This is a control merge. Its node runs on the side where it is alive, unless it is an effect
                # that has been done.
                (name,) = merge.control_inputs
                if condition in self._conditions[name] and name not in done_effects:
                    awaited.append(name)

        assumed = outer | {condition}
        roots = [*results, *awaited]
        for name in roots:
            if not self._is_alive(name, assumed):
                raise Invalid(f"'{name}' is inside a branch that no Merge closes")
        return Side(self._schedule(roots, assumed, outer, done_effects), merge_inputs)


def _without_repeated_effect(step: NodeDef | Loop, done_effects: set[str]) -> Step:
    """Return a step to schedule. If it is a write that has been done, it only passes its variable on.

    A node can be scheduled twice: a later branch on the same predicate, such as a gradient's, recomputes
    whatever it uses from inside an earlier one.
    """
    if isinstance(step, Loop) or not (writes_variable(step) or step.op in _STACK_OPS):
        return step
    if step.name not in done_effects:
        done_effects.add(step.name)
        return step
    # A push or a pop must not happen twice, and has no variable to pass on in place of its result.
    if step.op in _STACK_OPS:
        raise Invalid(f"{step}: two branches that cannot run as one both need it")
    return replace(step, op="RefIdentity", inputs=step.inputs[:1])
