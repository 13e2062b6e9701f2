"""ONNX's recurrent layers. Each direction is a scan, with the inputs of all steps projected ahead of it.

The axes are T for time, N for the batch, F for the input, D for the direction, G for the gate, H for a
gate's units, and K for the units of the state that a step multiplies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length, product
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, type_of
from ngraph.frontends.onnx.node import Node, computes
from ngraph.frontends.positional import Invalid, dtype_of, fixed, formulas, shape_of
from ngraph.frontends.positional.checking import sequence_lengths, shaped
from ngraph.support.dtypes import I64

Values = Sequence[SSAValue]
Activation = Callable[[SSAValue], SSAValue]

_ACTIVATIONS: dict[str, tuple[tuple[float, ...], Callable[..., SSAValue]]] = {
    "relu": ((), lambda n, x: n.apply("relu", x)),
    "tanh": ((), lambda n, x: n.apply("tanh", x)),
    "sigmoid": ((), lambda n, x: n.apply("sigmoid", x)),
    "affine": ((1, 0), lambda n, x, a, b: n.apply("add", n.apply("mul", x, a), b)),
    "leakyrelu": ((0.01,), lambda n, x, a: n.apply("where", n.apply("less", x, 0), n.apply("mul", x, a), x)),
    "thresholdedrelu": ((1,), lambda n, x, a: n.apply("where", n.apply("less", x, a), 0, x)),
    "scaledtanh": ((1, 1), lambda n, x, a, b: n.apply("mul", n.apply("tanh", n.apply("mul", x, b)), a)),
    "hardsigmoid": ((0.2, 0.5), formulas.hard_sigmoid),
    "elu": ((1,), formulas.elu),
    "softsign": ((), formulas.softsign),
    "softplus": ((), formulas.softplus),
}
"""The default alpha and beta, for those that take them, and the formula."""


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer, as a step sees it."""

    node: Node
    recurrence: SSAValue
    activations: Sequence[Activation]
    peepholes: SSAValue | None
    reset_bias: SSAValue | None
    """The part of a GRU's bias that its reset gate scales."""

    @property
    def named(self) -> AxesBuilder:
        return self.node.build.named

    def recurrent(self, h: SSAValue, first: int, count: int) -> SSAValue:
        """What the state adds to some gates, in one dot."""
        weights = self.named.merge(self.named.slice(self.recurrence, "G", first, count), "GH", "GH")
        y = self.named.dot(self.named.rename(h, {"H": "K"}), weights, ["K"])
        return self.named.split(y, "GH", {"G": count, "H": type_of(h).lengths["H"]})

    def gates(self, x: SSAValue) -> list[SSAValue]:
        return [self.named.item(x, "G", i) for i in range(fixed(type_of(x).lengths["G"]))]

    def activate(self, which: int, x: SSAValue) -> SSAValue:
        if self.node.has("clip"):
            limit = self.node.number("clip")
            x = self.named.apply("min", self.named.apply("max", x, -limit), limit)
        return self.activations[which](x)


def _rnn_step(cell: _Cell, states: Values, x: SSAValue) -> Values:
    (total,) = cell.gates(cell.named.apply("add", cell.recurrent(states[0], 0, 1), x))
    return [cell.activate(0, total)]


def _gru_step(cell: _Cell, states: Values, x: SSAValue) -> Values:
    f, (h,), given = cell.named.apply, states, cell.gates(x)
    is_linear_first = cell.node.integer("linear_before_reset", 0) != 0
    own = cell.gates(cell.recurrent(h, 0, 3 if is_linear_first else 2))
    update, reset = (cell.activate(0, f("add", given[i], own[i])) for i in range(2))
    if is_linear_first:
        recalled = f("mul", reset, own[2] if cell.reset_bias is None else f("add", own[2], cell.reset_bias))
    else:
        (recalled,) = cell.gates(cell.recurrent(f("mul", reset, h), 2, 1))
    proposed = cell.activate(1, f("add", given[2], recalled))
    return [f("add", f("mul", f("sub", 1, update), proposed), f("mul", update, h))]


def _lstm_step(cell: _Cell, states: Values, x: SSAValue) -> Values:
    f, (h, c) = cell.named.apply, states
    totals = cell.gates(f("add", cell.recurrent(h, 0, 4), x))

    def gate(index: int, seen: SSAValue) -> SSAValue:
        if cell.peepholes is None:
            return cell.activate(0, totals[index])
        peephole = cell.named.item(cell.peepholes, "G", index)
        return cell.activate(0, f("add", totals[index], f("mul", seen, peephole)))

    admit = gate(0, c)
    keep = f("sub", 1, admit) if cell.node.flag("input_forget") else gate(2, c)
    c = f("add", f("mul", keep, c), f("mul", admit, cell.activate(1, totals[3])))
    return [f("mul", gate(1, c), cell.activations[2](c)), c]  # Only the gates are clipped.


@dataclass(frozen=True)
class _Kind:
    step: Callable[[_Cell, Values, SSAValue], Values]
    gates: int
    activations: tuple[str, ...]
    states: tuple[str, ...] = ("initial_h",)


_KINDS = {
    "RNN": _Kind(_rnn_step, 1, ("Tanh",)),
    "GRU": _Kind(_gru_step, 3, ("Sigmoid", "Tanh")),
    "LSTM": _Kind(_lstm_step, 4, ("Sigmoid", "Tanh", "Tanh"), ("initial_h", "initial_c")),
}


@computes(*_KINDS)
def recurrent(node: Node) -> Values:
    layer, build = _Layer(node), node.build
    columns = zip(*(layer.run(index) for index in range(len(layer.backwards))), strict=True)
    orders = ["NTDH", "NDH", "NDH"] if node.flag("layout") else ["TDNH", "DNH", "DNH"]
    return [
        build.stack([build.named.reorder(x, order.replace("D", "")) for x in column], order.index("D"))
        for column, order in zip(columns, orders, strict=False)
    ]


class _Layer:
    """A node's operands, checked and named."""

    def __init__(self, node: Node) -> None:
        self.node, self.named, self.kind = node, node.build.named, _KINDS[node.proto.op_type]
        direction = node.choice("direction", "forward", "reverse", "bidirectional")
        self.backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
        if (ranks := [len(shape_of(node[i])) for i in range(3)]) != [3, 3, 3]:
            raise Invalid(f"X, W and R must have 3 axes each, but have {ranks}")
        if not node.number("clip", 0) >= 0:
            raise Invalid(f"clip cannot be negative, but is {node.number('clip')}")
        self.dtype = dtype_of(node[0])
        self.x = node.build.rename(node[0], "NTF" if node.flag("layout") else "TNF")
        units = node.integer("hidden_size") if node.has("hidden_size") else shape_of(node[2])[2]
        self.lengths = type_of(self.x).lengths | {"D": len(self.backwards), "H": units, "K": units}
        self.activations, self.counts = self._activations(), self._counts()

    def _activations(self) -> list[Activation]:
        node, defaults = self.node, self.kind.activations * len(self.backwards)
        names = node.texts("activations") or defaults
        if len(defaults) == 1 and len(names) == 2:  # An RNN's default lists two, whatever its direction.
            names = names[:1]
        if len(names) != len(defaults):
            raise Invalid(f"it needs {len(defaults)} activations, but has {len(names)}")
        given = [iter(node.numbers(f"activation_{name}", [])) for name in ("alpha", "beta")]

        def activation(name: str) -> Activation:
            if name.lower() not in _ACTIVATIONS:
                raise Invalid(f"there is no activation '{name}'")
            usual, formula = _ACTIVATIONS[name.lower()]
            numbers = [next(source, default) for source, default in zip(given, usual, strict=False)]
            return lambda x: formula(self.named, x, *numbers)

        return [*map(activation, names)]

    def _counts(self) -> SSAValue | None:
        if self.node.optional(4) is None:
            return None
        return sequence_lengths(
            self.node.build, self.node[4], Axis("N", self.lengths["N"]), self.lengths["T"]
        )

    def _operand(
        self, position: int, what: str, layout: Sequence[str], gates: int, direction: int
    ) -> SSAValue:
        """One direction's part. `layout` names each axis, and "GH" is that of the gates' units."""
        parts: dict[str, Length] = {"G": gates, "H": self.lengths["H"]}
        lengths = self.lengths | {"GH": product(parts.values())}
        x = shaped(self.node.build, self.node[position], what, [(name, lengths[name]) for name in layout])
        x = self.named.item(x, "D", direction)
        return self.named.split(x, "GH", parts) if "GH" in layout else x

    def _projected(self, direction: int) -> tuple[SSAValue, SSAValue | None]:
        """What the input and the bias give to every step's gates, and the bias that must stay apart."""
        named, gates, apart = self.named, self.kind.gates, None
        weights = named.merge(self._operand(1, "W", ["D", "GH", "F"], gates, direction), "GH", "GH")
        y = named.dot(named.reorder(self.x, "TNF"), weights, ["F"])
        if self.node.optional(3) is not None:
            both = self._operand(3, "B", ["D", "GH"], 2 * gates, direction)
            first, second = (named.slice(both, "G", start, gates) for start in (0, gates))
            if self.node.integer("linear_before_reset", 0):
                apart = named.item(second, "G", 2)
                second = named.pad(named.slice(second, "G", 0, 2), "G", 0, 1, 0)
            y = named.apply("add", y, named.merge(named.apply("add", first, second), "GH", "GH"))
        return y, apart

    def run(self, direction: int) -> Values:
        """The hidden state of every step, and then the last states."""
        node, named, kind, f = self.node, self.named, self.kind, self.named.apply
        operand, count = partial(self._operand, direction=direction), len(kind.activations)
        projected, reset_bias = self._projected(direction)
        cell = _Cell(
            node,
            operand(2, "R", ["D", "GH", "K"], kind.gates),
            self.activations[direction * count :][:count],
            None if node.optional(7) is None else operand(7, "P", ["D", "GH"], 3),
            reset_bias,
        )
        first = [
            named.full(0, TensorType.of({name: self.lengths[name] for name in "NH"}, self.dtype))
            if node.optional(position) is None
            else operand(position, what, "NDH" if node.flag("layout") else "DNH", 1)
            for position, what in enumerate(kind.states, 5)
        ]

        def step(before: Values, read: Values) -> Values:
            after = kind.step(
                cell, before, named.split(read[0], "GH", {"G": kind.gates, "H": self.lengths["H"]})
            )
            if self.counts is None:
                return [*after, named.reorder(after[0], "NH")]
            # Beyond its end a sequence keeps its state, so going backwards it starts from its own last step.
            is_live = f("less", read[1], self.counts)
            kept = (f("where", is_live, new, old, order="NH") for new, old in zip(after, before, strict=True))
            return [*kept, f("where", is_live, after[0], 0, order="NH")]

        steps = Axis("T", self.lengths["T"])
        read = [projected] if self.counts is None else [projected, named.iota(steps, I64)]
        *last, every = named.scan(steps, first, read, step, self.backwards[direction])
        if self.counts is not None:  # The specification is silent, and ONNX Runtime gives zeros.
            last = [f("where", f("greater", self.counts, 0), state, 0, order="NH") for state in last]
        return [every, *last]
