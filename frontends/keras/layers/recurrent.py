"""Recurrent layers. Each cell is a scan, with the inputs of all steps projected ahead of it.

The axes are T for time, N for the batch, F for the input, H for the units of a gate or of several side by
side, and K for the units of the state that a step multiplies.
"""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.tensor_axes import type_of
from ngraph.frontends.keras.call import Call, Flow, Mask, computes, usable
from ngraph.frontends.keras.layers.activations import activated
from ngraph.frontends.keras.structure import CELLS, Layer, leaves
from ngraph.frontends.positional import Invalid, dtype_of, shape_of, shown
from ngraph.frontends.positional.checking import shaped

Values = Sequence[SSAValue]
_GATES = {"SimpleRNNCell": 1, "GRUCell": 3, "LSTMCell": 4}


def _cells(cell: Layer) -> list[Layer]:
    return list(cell.parts.values()) if cell.kind == "StackedRNNCells" else [cell]


def state_sizes(cell: Layer) -> list[int]:
    return [each.integer("units") for each in _cells(cell) for _ in range(1 + (each.kind == "LSTMCell"))]


class _Cell:
    def __init__(self, call: Call, x: SSAValue) -> None:
        """x is [T, N, F]."""
        build, layer, self.named = call.build, call.layer, call.build.named
        if layer.kind not in _GATES or layer in call.scope.converters:
            raise Invalid(f"a converter cannot stand for the cell '{layer.name}', only for the whole layer")
        self.call, self.units = call, layer.integer("units")
        width = Axis("H", _GATES[layer.kind] * self.units)

        def weight(role: str, *axes: Axis) -> SSAValue:
            return shaped(build, call.weight(role, dtype_of(x)), f"its {role}", [*axes, width])

        self.recurrence = weight("recurrent_kernel", Axis("K", self.units))
        self.resets_after = layer.kind == "GRUCell" and layer.flag("reset_after")
        self.projected = self.named.dot(x, weight("kernel", Axis("F", shape_of(x)[2])), ["F"])
        self.own_bias = None
        if call.has("bias"):
            bias = weight("bias", *[Axis("side", 2)] * self.resets_after)
            if self.resets_after:
                bias, self.own_bias = (self.named.item(bias, "side", i) for i in range(2))
            self.projected = self.named.apply("add", self.projected, bias)

    def _recalled(self, h: SSAValue, first: int, count: int) -> SSAValue:
        """What the state adds to some gates, in one dot."""
        weights = self.named.slice(self.recurrence, "H", first * self.units, count * self.units)
        return self.named.dot(self.named.rename(h, {"H": "K"}), weights, ["K"])

    def _gates(self, x: SSAValue, count: int) -> Values:
        x = self.named.split(self.named.reorder(x, "NH"), "H", {"G": count, "H": self.units})
        return [self.named.item(x, "G", i) for i in range(count)]

    def _activated(self, x: SSAValue, role: str = "activation") -> SSAValue:
        y = activated(self.call, self.named.reorder(x, "NH"), role)
        return self.named.convert(self.call.build.rename(y, "NH"), dtype_of(x))

    def _opened(self, x: SSAValue) -> SSAValue:
        return self._activated(x, "recurrent_activation")

    def step(self, states: Values, x: SSAValue) -> Values:
        f, h = self.named.apply, states[0]
        if self.call.layer.kind == "SimpleRNNCell":
            return [self._activated(f("add", self._recalled(h, 0, 1), x))]
        if self.call.layer.kind == "LSTMCell":
            admit, keep, proposed, show = self._gates(f("add", self._recalled(h, 0, 4), x), 4)
            admitted = f("mul", self._opened(admit), self._activated(proposed))
            c = f("add", f("mul", self._opened(keep), states[1]), admitted)
            return [f("mul", self._opened(show), self._activated(c)), c]
        recalled = self._recalled(h, 0, count := 3 if self.resets_after else 2)
        own = self._gates(recalled if self.own_bias is None else f("add", recalled, self.own_bias), count)
        given = self._gates(x, 3)
        update, reset = (self._opened(f("add", given[i], own[i])) for i in range(2))
        recalled = f("mul", reset, own[2]) if self.resets_after else self._recalled(f("mul", reset, h), 2, 1)
        proposed = self._activated(f("add", given[2], recalled))
        return [f("add", f("mul", update, h), f("mul", f("sub", 1, update), proposed))]

    def run(self, first: Values, mask: SSAValue | None, zeroes: bool, backwards: bool) -> Values:
        """The last states, and then every output. A masked step gives zeros, or else the output before."""
        f, count = self.named.apply, len(first)
        repeats = mask is not None and not zeroes

        def step(before: Values, read: Values) -> Values:
            after = self.step(before[:count], read[0])
            if mask is None:
                return [*after, self.named.reorder(after[0], "NH")]
            kept = [f("where", read[1], *pair, order="NH") for pair in zip(after, before, strict=False)]
            output = f("where", read[1], after[0], before[-1] if repeats else 0, order="NH")
            return [*kept, *[output] * (1 + repeats)]

        blank = self.named.full(0, type_of(first[0]))
        read = [self.projected] if mask is None else [self.projected, mask]
        steps = Axis("T", type_of(self.projected).lengths["T"])
        results = self.named.scan(steps, [*first, *[blank] * repeats], read, step, backwards)
        return [*results[:count], self.named.reorder(results[-1], "TNH")]


def _run(call: Call, given: Values, mask: SSAValue | None, zeroes: bool) -> tuple[SSAValue, Values]:
    """The output, with its steps in the input's order, and the last states."""
    build, named, layer, x = call.build, call.build.named, call.layer, call.floating(call.inputs[0].value)
    if len(shape_of(x)) != 3:
        raise Invalid(f"it takes a batch, steps and features, but got the shape {shown(shape_of(x))}")
    dtype, order = dtype_of(x), "TN" if layer.flag("time_major") else "NT"
    backwards = layer.flag("go_backwards")
    x = named.reorder(build.rename(x, [*order, "F"]), "TNF")
    lengths, sizes = type_of(x).lengths, state_sizes(layer.parts["cell"])
    if mask is not None:
        mask = shaped(build, mask, "its mask", [(name, lengths[name]) for name in order])
    if kept := call.scope.state_names.get(layer, ()):
        if given:
            raise Invalid("initial states for a stateful layer are not supported")
        given = [call.scope.variables[name] for name in kept]
    given = given or [build.full([lengths["N"], size], 0, dtype) for size in sizes]
    if len(given) != len(sizes):
        raise Invalid(f"it has {len(sizes)} states, but is given {len(given)}")
    first = (
        shaped(build, named.convert(state, dtype), "a state", [("N", lengths["N"]), ("H", size)])
        for state, size in zip(given, sizes, strict=True)
    )
    states: list[SSAValue] = []
    for cell in _cells(layer.parts["cell"]):
        own = [next(first) for _ in state_sizes(cell)]
        *last, y = _Cell(replace(call, layer=cell), x).run(own, mask, zeroes, backwards)
        x, states = named.rename(y, {"H": "F"}), states + last
    if layer.flag("return_sequences"):
        y = named.reorder(y, [*order, "H"])
    else:
        y = last[0] if mask is None else named.item(y, "T", 0 if backwards else lengths["T"] - 1)
    for name, state in zip(kept, states, strict=False):
        call.scope.variables[name] = named.convert(state, dtype_of(call.scope.variables[name]))
    return y, states


def _start(call: Call) -> tuple[Values, SSAValue | None]:
    """The initial states, and the mask."""
    named = [call.flow(x) for x in leaves(call.argument(1, "initial_state")) if x is not None]
    states = [flow.value for flow in named or call.inputs[1:]]
    # Keras 3 finds a mask by itself only for a call with one tensor.
    ignores = call.since(3) and states and not call.arguments.named.get("mask")
    return states, None if ignores else usable(call.masks[0])


def _results(layer: Layer, outputs: Values, states: Values, mask: Mask) -> list[Flow]:
    flows = [Flow(y, mask if layer.flag("return_sequences") else None) for y in outputs]
    return flows + [*map(Flow, states)] * layer.flag("return_state")


@computes("RNN", *CELLS)
def recurrent(call: Call) -> list[Flow]:
    y, states = _run(call, *_start(call), call.layer.flag("zero_output_for_mask"))
    if call.layer.flag("go_backwards") and call.layer.flag("return_sequences"):
        y = call.build.named.flip(y, "T")
    return _results(call.layer, [y], states, call.masks[0])


@computes("Bidirectional")
def bidirectional(call: Call) -> list[Flow]:
    build, (given, mask), outputs, states = call.build, _start(call), [], list[SSAValue]()
    forward, half = call.layer.parts["forward_layer"], len(given) // 2
    has_steps = forward.flag("return_sequences")
    # Standalone Keras 2, whose layers have no time_major, repeats the output at masked steps.
    zeroes = has_steps and (call.since(2, 4) or "time_major" in forward.config)
    for role, own in (("forward_layer", given[:half]), ("backward_layer", given[half:])):
        if "cell" not in call.layer.parts[role].parts or call.layer.parts[role] in call.scope.converters:
            raise Invalid("a converter cannot stand for the layer within, only for the whole")
        y, last = _run(call.part(role), own, mask, zeroes)
        outputs.append(build.named.flip(y, "T") if has_steps and forward.flag("go_backwards") else y)
        states += last
    if call.layer.config.get("merge_mode", "concat") is None:
        return _results(forward, outputs, states, call.masks[0])
    mode = call.layer.choice("merge_mode", "concat", "sum", "mul", "ave")
    y = (
        build.concat(outputs, -1)
        if mode == "concat"
        else build.apply("mul" if mode == "mul" else "add", *outputs)
    )
    y = build.apply("div", y, 2) if mode == "ave" else y
    return _results(forward, [y], states, None if call.since(3, 16) else call.masks[0])
