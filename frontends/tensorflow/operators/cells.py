"""TensorFlow's fused LSTM and GRU cells, and their gradient ops.

The axes are T for time, N for the batch, I for the input's features, G for the gate, H for a gate's units,
and K for the units of the state that a step multiplies. A layout such as "TNH" lists axes by their letters.
A name such as `d_cell` is the cotangent of `cell`.

A gate's total is the sum that goes into its activation.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import clip, sigmoid, tanh
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.common.recurrent_cells import (
    GruTotals,
    LstmStep,
    LstmTotals,
    Peepholes,
    gru_step_reset_before,
    lstm_step,
)
from ngraph.frontends.positional import Invalid, format_shape, names_of, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.frontends.tensorflow.node import Node, translates_in_f32
from ngraph.frontends.tensorflow.operators.activations import sigmoid_vjp, tanh_vjp


class _Kernel(NamedTuple):
    """The two parts of a matrix that multiplies the input and the state, side by side."""

    for_input: SSAValue
    """The rows that multiply the input, with the axes I, G and H."""
    for_state: SSAValue
    """The rows that multiply the state, with the axes K, G and H."""


class _Inputs:
    """A node's inputs, checked against the lengths of its x and of one of its states."""

    def __init__(self, node: Node, x_position: int, x_layout: str, state_position: int) -> None:
        self.node = node
        x_shape = shape_of(node[x_position])
        state_shape = shape_of(node[state_position])
        if len(x_shape) != len(x_layout) or len(state_shape) != 2:
            shapes = f"{format_shape(x_shape)} and {format_shape(state_shape)}"
            raise Invalid(f"the input and the state cannot have the shapes {shapes}")
        self.lengths = dict(zip(x_layout, x_shape, strict=True)) | {"H": state_shape[1]}

    def _checked(self, position: int, axes: Sequence[Axis]) -> SSAValue:
        return expect_axes(self.node.build, self.node[position], f"input {position}", axes)

    def tensor(self, position: int, layout: str) -> Expr:
        """Return an input, which must have the axes of a layout."""
        axes = [Axis(name, self.lengths[name]) for name in layout]
        return self.node.build.named.expr(self._checked(position, axes))

    def per_gate(self, position: int, gate_count: int, *leading: Axis) -> SSAValue:
        """Return an input whose last axis holds several gates side by side, split into G and H."""
        units = self.lengths["H"]
        x = self._checked(position, [*leading, Axis("G", gate_count * units)])
        return self.node.build.named.split(x, "G", {"G": gate_count, "H": units})

    def kernel(self, position: int, gate_count: int) -> _Kernel:
        named = self.node.build.named
        features = self.lengths["I"]
        units = self.lengths["H"]
        matrix = self.per_gate(position, gate_count, Axis("I", features + units))
        for_input = named.slice(matrix, "I", 0, features)
        for_state = named.rename(named.slice(matrix, "I", features, units), {"I": "K"})
        return _Kernel(for_input, for_state)


def _project_input(x: Expr, kernel: _Kernel) -> Expr:
    return x.wrap(x.build.dot(x.value, kernel.for_input, ["I"]))


def _project_state(hidden: Expr, kernel: _Kernel) -> Expr:
    named = hidden.build
    return hidden.wrap(named.dot(named.rename(hidden.value, {"H": "K"}), kernel.for_state, ["K"]))


def _project_input_vjp(d_gates: Expr, kernel: _Kernel) -> Expr:
    return d_gates.wrap(d_gates.build.dot(d_gates.value, kernel.for_input, ["G", "H"]))


def _project_state_vjp(d_gates: Expr, kernel: _Kernel) -> Expr:
    named = d_gates.build
    return d_gates.wrap(named.rename(named.dot(d_gates.value, kernel.for_state, ["G", "H"]), {"K": "H"}))


def _gate(gates: Expr, position: int) -> Expr:
    return gates.wrap(gates.build.item(gates.value, "G", position))


def _stack_gates(gates: Sequence[Expr]) -> Expr:
    """Stack some gates along a new axis G."""
    named = gates[0].build
    # Merging no axes adds an axis of length 1.
    pieces = [named.reorder(named.merge(gate.value, [], "G"), "NGH") for gate in gates]
    return named.expr(named.concat(pieces, "G"))


def _join_gates(gates: Expr) -> SSAValue:
    """Merge G into H, so that the gates lie side by side as TensorFlow has them."""
    return gates.build.merge(gates.value, ["G", "H"], "H")


# The LSTM.

_LSTM_OUTPUTS = "i cs f o ci co h"
"""TensorFlow's names for the results of a step, which `_to_outputs` and `_from_outputs` order."""


def _to_outputs(step: LstmStep[Expr]) -> list[Expr]:
    return [step.input, step.cell, step.forget, step.output, step.candidate, step.activated_cell, step.hidden]


def _from_outputs(outputs: Sequence[Expr]) -> LstmStep[Expr]:
    i, cs, f, o, ci, co, h = outputs
    return LstmStep(input=i, forget=f, candidate=ci, output=o, cell=cs, activated_cell=co, hidden=h)


class _Lstm:
    """The inputs that all the LSTM ops start with: x, cs_prev, h_prev, w, wci, wcf, wco and b.

    The ops over a whole sequence, whose names start with Block, have seq_len_max ahead of those.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self.named = node.build.named
        self.is_v2 = node.op.endswith("V2")
        self.gate_order = "ifco" if self.is_v2 else "icfo"
        """The order along G of the input gate, the forget gate, the candidate and the output gate."""
        is_sequence = node.op.startswith("Block")
        first = 1 if is_sequence else 0
        x_layout = "TNI" if is_sequence else "NI"
        self.inputs = _Inputs(node, first, x_layout, first + 1)
        self.x = self.inputs.tensor(first, x_layout)
        self.initial_cell = self.inputs.tensor(first + 1, "NH")
        self.initial_hidden = self.inputs.tensor(first + 2, "NH")
        self.kernel = self.inputs.kernel(first + 3, gate_count=4)
        self.bias = self.inputs.per_gate(first + 7, gate_count=4)
        self.peepholes: Peepholes[Expr] | None = None
        if node.flag("use_peephole"):
            self.peepholes = Peepholes(*(self.inputs.tensor(first + offset, "H") for offset in (4, 5, 6)))

    def project(self, x: Expr) -> Expr:
        """Return W x + bias."""
        return _project_input(x, self.kernel) + self.bias

    def step(self, from_input: Expr, cell: Expr, hidden: Expr) -> LstmStep[Expr]:
        gates = from_input + _project_state(hidden, self.kernel)
        i, f, c, o = (_gate(gates, self.gate_order.index(letter)) for letter in "ifco")
        # The V2 ops have no attribute forget_bias, and by default do not clip the cell state.
        if not self.is_v2:
            f = f + self.node.number("forget_bias", 1)
        limit = self.node.number("cell_clip", 0 if self.is_v2 else 3)
        clip_cell = (lambda state: clip(state, -limit, limit)) if limit > 0 else None
        totals = LstmTotals(input=i, forget=f, candidate=c, output=o)
        return lstm_step(cell, totals, sigmoid, tanh, tanh, self.peepholes, clip_cell=clip_cell)

    def step_vjp(
        self, step: LstmStep[Expr], previous_cell: Expr, d_cell: Expr, d_hidden: Expr
    ) -> tuple[Expr, Expr]:
        """Return the cotangents of the previous cell state and of the gates' totals.

        As in TensorFlow, the clipping of the cell state is ignored.
        """
        d_output = sigmoid_vjp(step.output, d_hidden * step.activated_cell)
        d_cell = d_cell + tanh_vjp(step.activated_cell, d_hidden * step.output)
        if self.peepholes is not None:
            d_cell = d_cell + d_output * self.peepholes.output
        d_candidate = tanh_vjp(step.candidate, d_cell * step.input)
        d_forget = sigmoid_vjp(step.forget, d_cell * previous_cell)
        d_input = sigmoid_vjp(step.input, d_cell * step.candidate)
        d_previous_cell = d_cell * step.forget
        if self.peepholes is not None:
            d_previous_cell = (
                d_previous_cell + d_input * self.peepholes.input + d_forget * self.peepholes.forget
            )
        d_gates = {"i": d_input, "f": d_forget, "c": d_candidate, "o": d_output}
        return d_previous_cell, _stack_gates([d_gates[letter] for letter in self.gate_order])

    def peephole_gradients(self, d_gates: Expr, previous_cell: Expr, cell: Expr) -> list[SSAValue]:
        """Return the gradients of wci, wcf and wco, summed over the batch and any steps."""
        named = self.named
        if self.peepholes is None:
            zeros = named.broadcast(named.scalar(0, cell.dtype), {"H": self.inputs.lengths["H"]})
            return [zeros, zeros, zeros]
        over = [name for name in names_of(cell.value) if name != "H"]
        return [
            named.dot(_gate(d_gates, self.gate_order.index(letter)).value, state.value, over)
            for letter, state in (("i", previous_cell), ("f", previous_cell), ("o", cell))
        ]

    def active_steps(self) -> Axis:
        """Return the time axis, cut to seq_len_max."""
        evaluator = self.node.build.evaluator
        longest = self.inputs.lengths["T"]
        count = evaluator.length(self.node.integer_input(0))
        # `require` demands that a slack is not negative.
        for slack in (count, longest - count):
            evaluator.require(slack, f"seq_len_max must be from 0 to {longest}")
        return Axis("T", count)

    def pad_steps(self, x: SSAValue, layout: str) -> SSAValue:
        """Append zeros for the steps beyond seq_len_max."""
        return self.named.reorder(self.named.embed(x, "T", 0, self.inputs.lengths["T"]), layout)


def _first_steps(x: Expr, steps: Axis) -> Expr:
    return x.wrap(x.build.slice(x.value, "T", 0, steps.length))


def _previous_states(initial: Expr, states: Expr, steps: Axis) -> Expr:
    """Return the state that each step starts from, given those that the steps end with."""
    named = initial.build
    # Merging no axes adds an axis of length 1.
    first = named.reorder(named.merge(initial.value, [], "T"), "TNH")
    return _first_steps(named.expr(named.concat([first, states.value], "T")), steps)


@translates_in_f32("LSTMBlockCell", outputs=_LSTM_OUTPUTS)
def lstm_cell(node: Node) -> list[Expr]:
    lstm = _Lstm(node)
    return _to_outputs(lstm.step(lstm.project(lstm.x), lstm.initial_cell, lstm.initial_hidden))


@translates_in_f32("BlockLSTM", "BlockLSTMV2", outputs=_LSTM_OUTPUTS)
def block_lstm(node: Node) -> list[SSAValue]:
    named = node.build.named
    lstm = _Lstm(node)

    def body(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        cell, hidden = map(named.expr, carried)
        step = lstm.step(named.expr(read[0]), cell, hidden)
        return [x.value for x in (step.cell, step.hidden, *_to_outputs(step))]

    steps = lstm.active_steps()
    projected = lstm.project(_first_steps(lstm.x, steps))
    initial = [lstm.initial_cell.value, lstm.initial_hidden.value]
    _, _, *outputs = named.scan(steps, initial, [projected.value], body)
    return [lstm.pad_steps(output, "TNH") for output in outputs]


@translates_in_f32("LSTMBlockCellGrad", outputs="cs_prev_grad dicfo wci_grad wcf_grad wco_grad")
def lstm_cell_gradient(node: Node) -> list[Expr | SSAValue]:
    """Translate the op, whose further inputs are the step's results but h, and the cotangents of cs and h."""
    lstm = _Lstm(node)
    *saved, d_cell, d_hidden = (lstm.inputs.tensor(position, "NH") for position in range(8, 16))
    step = _from_outputs([*saved, lstm.initial_hidden])  # This only fills the place of h, which is not read.
    d_previous_cell, d_gates = lstm.step_vjp(step, lstm.initial_cell, d_cell, d_hidden)
    return [
        d_previous_cell,
        _join_gates(d_gates),
        *lstm.peephole_gradients(d_gates, lstm.initial_cell, step.cell),
    ]


@translates_in_f32(
    "BlockLSTMGrad",
    "BlockLSTMGradV2",
    outputs="x_grad cs_prev_grad h_prev_grad w_grad wci_grad wcf_grad wco_grad b_grad",
)
def block_lstm_gradient(node: Node) -> list[SSAValue]:
    """Backpropagate through time. The last inputs are the results, and the cotangents of cs and h."""
    named = node.build.named
    lstm = _Lstm(node)
    steps = lstm.active_steps()
    further_inputs = [lstm.inputs.tensor(position, "TNH") for position in range(9, 18)]
    x = _first_steps(lstm.x, steps)
    *outputs, d_cells, d_hiddens = (_first_steps(each, steps) for each in further_inputs)
    saved = _from_outputs(outputs)
    previous_cells = _previous_states(lstm.initial_cell, saved.cell, steps)
    previous_hiddens = _previous_states(lstm.initial_hidden, saved.hidden, steps)

    def body(carried: Sequence[SSAValue], read: Sequence[SSAValue]) -> list[SSAValue]:
        d_cell_from_later, d_hidden_from_later = map(named.expr, carried)
        *step_outputs, d_cell, d_hidden, previous_cell = map(named.expr, read)
        d_cell = d_cell_from_later + d_cell
        d_hidden = d_hidden_from_later + d_hidden
        d_previous_cell, d_gates = lstm.step_vjp(_from_outputs(step_outputs), previous_cell, d_cell, d_hidden)
        return [d_previous_cell.value, _project_state_vjp(d_gates, lstm.kernel).value, d_gates.value]

    zeros = named.full(0, type_of(lstm.initial_hidden.value))
    read = [each.value for each in (*outputs, d_cells, d_hiddens, previous_cells)]
    d_initial_cell, d_initial_hidden, stacked = named.scan(steps, [zeros, zeros], read, body, reverse=True)
    d_gates = named.expr(stacked)

    inputs_and_states = named.concat([x.value, named.rename(previous_hiddens.value, {"H": "I"})], "I")
    d_kernel = named.expr(named.dot(inputs_and_states, d_gates.value, ["T", "N"]))
    return [
        lstm.pad_steps(_project_input_vjp(d_gates, lstm.kernel).value, "TNI"),
        d_initial_cell,
        d_initial_hidden,
        _join_gates(d_kernel),
        *lstm.peephole_gradients(d_gates, previous_cells, saved.cell),
        _join_gates(named.expr(named.reduce("sum", d_gates.value, ["T", "N"]))),
    ]


# The GRU. Both ops start with these inputs, and the gradient op goes on with r, u, c and the cotangent of h.

_X, _PREVIOUS_HIDDEN, _GATE_KERNEL, _CANDIDATE_KERNEL, _GATE_BIAS, _CANDIDATE_BIAS = range(6)


@translates_in_f32("GRUBlockCell", outputs="r u c h")
def gru_cell(node: Node) -> list[Expr]:
    inputs = _Inputs(node, _X, "NI", _PREVIOUS_HIDDEN)
    x = inputs.tensor(_X, "NI")
    hidden = inputs.tensor(_PREVIOUS_HIDDEN, "NH")

    gate_kernel = inputs.kernel(_GATE_KERNEL, gate_count=2)
    gates = _project_input(x, gate_kernel) + _project_state(hidden, gate_kernel)
    gates = gates + inputs.per_gate(_GATE_BIAS, gate_count=2)
    candidate_kernel = inputs.kernel(_CANDIDATE_KERNEL, gate_count=1)
    candidate = _project_input(x, candidate_kernel) + inputs.per_gate(_CANDIDATE_BIAS, gate_count=1)
    totals = GruTotals(reset=_gate(gates, 0), update=_gate(gates, 1), candidate_input=_gate(candidate, 0))

    def project_candidate(state: Expr) -> Expr:
        return _gate(_project_state(state, candidate_kernel), 0)

    step = gru_step_reset_before(hidden, totals, project_candidate, sigmoid, tanh)
    return [step.reset, step.update, step.candidate, step.hidden]


@translates_in_f32("GRUBlockCellGrad", outputs="d_x d_h_prev d_c_bar d_r_bar_u_bar")
def gru_cell_gradient(node: Node) -> list[Expr | SSAValue]:
    """Return the cotangents of x, the previous state, the candidate's total and the gates' totals."""
    inputs = _Inputs(node, _X, "NI", _PREVIOUS_HIDDEN)
    hidden = inputs.tensor(_PREVIOUS_HIDDEN, "NH")
    reset, update, candidate, d_new_hidden = (inputs.tensor(position, "NH") for position in range(6, 10))

    def through_kernel(position: int, d_totals: Sequence[Expr]) -> tuple[Expr, Expr]:
        """Return the cotangents of the input and of the state that a kernel multiplied."""
        stacked = _stack_gates(d_totals)
        kernel = inputs.kernel(position, len(d_totals))
        return _project_input_vjp(stacked, kernel), _project_state_vjp(stacked, kernel)

    d_candidate = tanh_vjp(candidate, d_new_hidden * (1 - update))
    d_x_via_candidate, d_reset_hidden = through_kernel(_CANDIDATE_KERNEL, [d_candidate])
    d_reset = sigmoid_vjp(reset, d_reset_hidden * hidden)
    d_update = sigmoid_vjp(update, d_new_hidden * (hidden - candidate))
    d_x_via_gates, d_hidden_via_gates = through_kernel(_GATE_KERNEL, [d_reset, d_update])
    d_hidden = d_hidden_via_gates + d_reset_hidden * reset + d_new_hidden * update
    d_x = d_x_via_candidate + d_x_via_gates
    return [d_x, d_hidden, d_candidate, node.build.named.concat([d_reset.value, d_update.value], "H")]
