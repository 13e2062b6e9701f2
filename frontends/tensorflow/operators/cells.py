"""TensorFlow's fused recurrent cells and their gradients.

The axes are T for the steps, N for the batch, I for the inputs, H for the units and G for the gates.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.tensor_axes import AxesBuilder, type_of
from ngraph.frontends.positional import Invalid, shape_of, shown
from ngraph.frontends.positional.checking import shaped
from ngraph.frontends.tensorflow.node import Node, computes


class _Inputs:
    """A node's inputs, held to the lengths that x and a state have."""

    def __init__(self, node: Node, x: int, names: str, state: int) -> None:
        self.node, shapes = node, (shape_of(node[x]), shape_of(node[state]))
        if [*map(len, shapes)] != [len(names), 2]:
            raise Invalid(
                f"the input and the state cannot have the shapes {' and '.join(map(shown, shapes))}"
            )
        self.lengths = dict(zip(names, shapes[0], strict=True)) | {"H": shapes[1][1]}

    def __call__(self, position: int, names: str) -> SSAValue:
        wanted = [(name, self.lengths[name]) for name in names]
        return shaped(self.node.build, self.node[position], f"input {position}", wanted)

    def gated(self, position: int, gates: int, *rows: Axis) -> SSAValue:
        units = self.lengths["H"]
        x = shaped(self.node.build, self.node[position], f"input {position}", [*rows, ("G", gates * units)])
        return self.node.build.named.split(x, "G", {"G": gates, "H": units})

    def kernels(self, position: int, gates: int) -> tuple[SSAValue, SSAValue]:
        """The rows that multiply x, along I, and those that multiply the state, along J."""
        named, inputs, units = self.node.build.named, self.lengths["I"], self.lengths["H"]
        w = self.gated(position, gates, Axis("I", inputs + units))
        return named.slice(w, "I", 0, inputs), named.rename(named.slice(w, "I", inputs, units), {"I": "J"})


def _times(named: AxesBuilder, h: SSAValue, kernel: SSAValue) -> SSAValue:
    return named.dot(named.rename(h, {"H": "J"}), kernel, ["J"])


def _times_transpose(named: AxesBuilder, gates: SSAValue, kernel: SSAValue) -> SSAValue:
    return named.rename(
        named.dot(gates, kernel, ["G", "H"]), {"J": "H"} if "J" in type_of(kernel).names else {}
    )


def _stacked(named: AxesBuilder, gates: Sequence[SSAValue]) -> SSAValue:
    return named.concat([named.reorder(named.merge(each, [], "G"), "NGH") for each in gates], "G")


def _through_sigmoid(named: AxesBuilder, g: SSAValue, y: SSAValue) -> SSAValue:
    return named.apply("mul", g, named.apply("mul", y, named.apply("sub", 1, y)))


def _through_tanh(named: AxesBuilder, g: SSAValue, y: SSAValue) -> SSAValue:
    return named.apply("mul", g, named.apply("sub", 1, named.apply("mul", y, y)))


class _Step(NamedTuple):
    """By TensorFlow's names: the gates i, f and o, the cell's state, its input and output, and the result."""

    i: SSAValue
    cs: SSAValue
    f: SSAValue
    o: SSAValue
    ci: SSAValue
    co: SSAValue
    h: SSAValue


class _Lstm:
    """The inputs that all the LSTM ops start with. Those over a sequence have its length before them."""

    def __init__(self, node: Node) -> None:
        self.node, self.named, self.is_v2 = node, node.build.named, node.op.endswith("V2")
        at = int(node.op.startswith("Block"))
        self.inputs = inputs = _Inputs(node, at, "TNI" if at else "NI", at + 1)
        self.x, self.cs = inputs(at, "TNI" if at else "NI"), inputs(at + 1, "NH")
        self.h = inputs(at + 2, "NH")
        (self.kernel, self.recurrent), self.bias = inputs.kernels(at + 3, 4), inputs.gated(at + 7, 4)
        self.order = "ifco" if self.is_v2 else "icfo"
        self.peepholes = {
            gate: inputs(position, "H")
            for position, gate in enumerate("ifo", at + 4)
            if node.flag("use_peephole")
        }

    def _peeped(self, gate: str, total: SSAValue, x: SSAValue) -> SSAValue:
        f = self.named.apply
        return f("add", total, f("mul", x, self.peepholes[gate])) if self.peepholes else total

    def projected(self, x: SSAValue) -> SSAValue:
        return self.named.apply("add", self.named.dot(x, self.kernel, ["I"]), self.bias)

    def step(self, projected: SSAValue, cs: SSAValue, h: SSAValue) -> _Step:
        named, f, node = self.named, self.named.apply, self.node
        total = f("add", projected, _times(named, h, self.recurrent))
        gates = {gate: named.item(total, "G", position) for position, gate in enumerate(self.order)}
        gates["f"] = gates["f"] if self.is_v2 else f("add", gates["f"], node.number("forget_bias", 1))
        i, forget = (f("sigmoid", self._peeped(gate, gates[gate], cs)) for gate in "if")
        cs = f("add", f("mul", ci := f("tanh", gates["c"]), i), f("mul", cs, forget))
        if (clip := node.number("cell_clip", 0 if self.is_v2 else 3)) > 0:
            cs = f("min", f("max", cs, -clip), clip)
        o, co = f("sigmoid", self._peeped("o", gates["o"], cs)), f("tanh", cs)
        return _Step(i, cs, forget, o, ci, co, f("mul", co, o))

    def step_back(
        self, step: _Step, cs_before: SSAValue, by_cs: SSAValue, by_h: SSAValue
    ) -> tuple[SSAValue, SSAValue]:
        """The gradients by the earlier cell state and by the gates. TensorFlow leaves clipping out."""
        named, f = self.named, self.named.apply
        by = {"o": _through_sigmoid(named, f("mul", by_h, step.co), step.o)}
        by_cs = self._peeped(
            "o", f("add", by_cs, _through_tanh(named, f("mul", by_h, step.o), step.co)), by["o"]
        )
        by["c"] = _through_tanh(named, f("mul", by_cs, step.i), step.ci)
        by["f"] = _through_sigmoid(named, f("mul", by_cs, cs_before), step.f)
        by["i"] = _through_sigmoid(named, f("mul", by_cs, step.ci), step.i)
        earlier = self._peeped("f", self._peeped("i", f("mul", by_cs, step.f), by["i"]), by["f"])
        return earlier, _stacked(named, [by[gate] for gate in self.order])

    def by_peepholes(self, by_gates: SSAValue, cs_before: SSAValue, cs: SSAValue) -> list[SSAValue]:
        named, over = self.named, type_of(cs).names[:-1]
        if not self.peepholes:
            return [named.broadcast(named.scalar(0, type_of(cs).dtype), {"H": shape_of(cs)[-1]})] * 3
        return [
            named.dot(named.item(by_gates, "G", self.order.index(gate)), seen, over)
            for gate, seen in zip("ifo", (cs_before, cs_before, cs), strict=True)
        ]

    def steps(self) -> Axis:
        known, longest = self.node.build.evaluator, self.inputs.lengths["T"]
        count = known.length(self.node.integer_input(0))
        for slack in (count, longest - count):
            known.require(slack, f"seq_len_max must be from 0 to {longest}")
        return Axis("T", count)

    def filled(self, x: SSAValue, names: str) -> SSAValue:
        """With zeros for the steps beyond seq_len_max."""
        return self.named.reorder(self.named.place(x, "T", 0, self.inputs.lengths["T"]), names)


@computes("LSTMBlockCell", outputs=" ".join(_Step._fields))
def lstm_cell(node: Node) -> Sequence[SSAValue]:
    lstm = _Lstm(node)
    return list(lstm.step(lstm.projected(lstm.x), lstm.cs, lstm.h))


@computes("BlockLSTM", "BlockLSTMV2", outputs=" ".join(_Step._fields))
def block_lstm(node: Node) -> list[SSAValue]:
    named, lstm = node.build.named, _Lstm(node)

    def body(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        step = lstm.step(read[0], *carried)
        return [step.cs, step.h, *step]

    steps = lstm.steps()
    projected = lstm.projected(named.slice(lstm.x, "T", 0, steps.length))
    return [lstm.filled(each, "TNH") for each in named.scan(steps, [lstm.cs, lstm.h], [projected], body)[2:]]


@computes("LSTMBlockCellGrad", outputs="cs_prev_grad dicfo wci_grad wcf_grad wco_grad")
def lstm_cell_gradient(node: Node) -> list[SSAValue]:
    lstm = _Lstm(node)
    *saved, by_cs, by_h = (lstm.inputs(position, "NH") for position in range(8, 16))
    step = _Step._make([*saved, lstm.h])  # A step's own result is neither given nor needed.
    earlier, by_gates = lstm.step_back(step, lstm.cs, by_cs, by_h)
    return [
        earlier,
        node.build.named.merge(by_gates, "GH", "H"),
        *lstm.by_peepholes(by_gates, lstm.cs, step.cs),
    ]


@computes(
    "BlockLSTMGrad",
    "BlockLSTMGradV2",
    outputs="x_grad cs_prev_grad h_prev_grad w_grad wci_grad wcf_grad wco_grad b_grad",
)
def block_lstm_gradient(node: Node) -> list[SSAValue]:
    named, f, lstm = node.build.named, node.build.named.apply, _Lstm(node)
    steps = lstm.steps()
    x, *given = (
        named.slice(each, "T", 0, steps.length)
        for each in (lstm.x, *(lstm.inputs(i, "TNH") for i in range(9, 18)))
    )
    saved = _Step(*given[:7])
    cs_before, h_before = (
        named.slice(
            named.concat([named.reorder(named.merge(first, [], "T"), "TNH"), later], "T"),
            "T",
            0,
            steps.length,
        )
        for first, later in ((lstm.cs, saved.cs), (lstm.h, saved.h))
    )

    def body(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        by_cs, by_h = (f("add", later, own) for later, own in zip(carried, read[7:9], strict=True))
        earlier, by_gates = lstm.step_back(_Step(*read[:7]), read[9], by_cs, by_h)
        return [earlier, _times_transpose(named, by_gates, lstm.recurrent), by_gates]

    zeros = named.full(0, type_of(lstm.h))
    by_cs, by_h, by_gates = named.scan(steps, [zeros, zeros], [*given, cs_before], body, reverse=True)
    by_kernel = named.dot(named.concat([x, named.rename(h_before, {"H": "I"})], "I"), by_gates, "TN")
    return [
        lstm.filled(_times_transpose(named, by_gates, lstm.kernel), "TNI"),
        by_cs,
        by_h,
        named.merge(by_kernel, "GH", "H"),
        *lstm.by_peepholes(by_gates, cs_before, saved.cs),
        named.merge(named.reduce("sum", by_gates, "TN"), "GH", "H"),
    ]


@computes("GRUBlockCell", outputs="r u c h")
def gru_cell(node: Node) -> list[SSAValue]:
    named, f, inputs = node.build.named, node.build.named.apply, _Inputs(node, 0, "NI", 1)
    x, h = inputs(0, "NI"), inputs(1, "NH")

    def gates(position: int, count: int, state: SSAValue) -> list[SSAValue]:
        kernel, recurrent = inputs.kernels(position, count)
        total = f("add", named.dot(x, kernel, ["I"]), _times(named, state, recurrent))
        total = f("add", total, inputs.gated(position + 2, count))
        return [named.item(total, "G", gate) for gate in range(count)]

    reset, update = (f("sigmoid", each) for each in gates(2, 2, h))
    candidate = f("tanh", *gates(3, 1, f("mul", h, reset)))
    return [reset, update, candidate, f("add", f("mul", update, f("sub", h, candidate)), candidate)]


@computes("GRUBlockCellGrad", outputs="d_x d_h_prev d_c_bar d_r_bar_u_bar")
def gru_cell_gradient(node: Node) -> list[SSAValue]:
    named, f, inputs = node.build.named, node.build.named.apply, _Inputs(node, 0, "NI", 1)
    h, reset, update, candidate, g = (inputs(position, "NH") for position in (1, 6, 7, 8, 9))

    def by_operands(position: int, gates: Sequence[SSAValue]) -> list[SSAValue]:
        stacked = _stacked(named, gates)
        return [_times_transpose(named, stacked, kernel) for kernel in inputs.kernels(position, len(gates))]

    by_candidate = _through_tanh(named, f("mul", g, f("sub", 1, update)), candidate)
    by_x, by_kept = by_operands(3, [by_candidate])
    by_gates = [
        _through_sigmoid(named, f("mul", by_kept, h), reset),
        _through_sigmoid(named, f("mul", g, f("sub", h, candidate)), update),
    ]
    more_by_x, by_h = by_operands(2, by_gates)
    by_h = f("add", f("add", by_h, f("mul", by_kept, reset)), f("mul", g, update))
    return [f("add", by_x, more_by_x), by_h, by_candidate, named.concat(by_gates, "H")]
