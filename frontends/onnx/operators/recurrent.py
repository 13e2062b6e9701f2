"""ONNX's RNN, GRU and LSTM. Each direction is a scan, with the inputs of all steps projected ahead of it.

The axes are T for time, N for the batch, F for the input's features, D for the direction, G for the gate, H
for a gate's units, and K for the units of the state that a step multiplies. GH is G and H merged, as ONNX
stores them. A layout such as "NDH" lists axes by their letters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import clip, relu, sigmoid, tanh
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr, TensorType, type_of
from ngraph.frontends.common.recurrent_cells import (
    GruTotals,
    LstmTotals,
    Peepholes,
    gru_step_reset_after,
    gru_step_reset_before,
    lstm_step,
    rnn_step,
)
from ngraph.frontends.onnx.node import Node, translates_in_f32
from ngraph.frontends.positional import Invalid, activations, as_static, dtype_of, shape_of
from ngraph.frontends.positional.checking import expect_axes, sequence_lengths
from ngraph.frontends.positional.formulas import Formula
from ngraph.support.dtypes import I64

Values = Sequence[SSAValue]
Projection = Callable[[SSAValue, range], SSAValue]
"""A function that multiplies a state, along K, by the recurrent weights of some gates, and gives GH."""

_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
"""The names of the operators' inputs, in order."""
_GRU_CANDIDATE = 2
"""The candidate's position along G, after the update and reset gates."""


class _Activation(NamedTuple):
    """An activation that a layer may name, with the defaults of its alpha and its beta if it takes them."""

    formula: Callable[..., Expr]
    defaults: tuple[float, ...] = ()


_ACTIVATIONS = {
    "relu": _Activation(relu),
    "tanh": _Activation(tanh),
    "sigmoid": _Activation(sigmoid),
    "affine": _Activation(activations.affine, (1, 0)),
    "leakyrelu": _Activation(activations.leaky_relu, (0.01,)),
    "thresholdedrelu": _Activation(
        lambda x, alpha: activations.thresholded_relu(x, alpha, inclusive=True), (1,)
    ),
    "scaledtanh": _Activation(activations.scaled_tanh, (1, 1)),
    "hardsigmoid": _Activation(activations.hard_sigmoid, (0.2, 0.5)),
    "elu": _Activation(activations.elu, (1,)),
    "softsign": _Activation(activations.softsign),
    "softplus": _Activation(activations.softplus),
}


def _split_gates(x: Expr) -> list[Expr]:
    count = as_static(type_of(x.value).lengths["G"])
    return [x.wrap(x.build.item(x.value, "G", gate)) for gate in range(count)]


@dataclass(frozen=True)
class _Cell:
    """The weights and activations of one direction of a layer.

    Each step method takes the previous states and the step's W x + bias, and returns the next states.
    """

    node: Node
    projection: Projection
    activations: Sequence[Formula]
    peepholes: SSAValue | None
    reset_bias: SSAValue | None
    """The part of a GRU's bias that its reset gate scales, with `linear_before_reset`."""

    def _project(self, hidden: Expr, first: int, count: int) -> Expr:
        """Return R h for `count` gates from the `first` on, in one dot."""
        named = hidden.build
        y = self.projection(named.rename(hidden.value, {"H": "K"}), range(first, first + count))
        return named.expr(named.split(y, "GH", {"G": count, "H": type_of(hidden.value).lengths["H"]}))

    def _clipping(self, activation: Formula) -> Formula:
        """Return an activation that first clips its argument, if the node has a `clip`."""
        if not self.node.has("clip"):
            return activation
        limit = self.node.number("clip")
        return lambda x: activation(clip(x, -limit, limit))

    def step_rnn(self, states: Sequence[Expr], from_input: Expr) -> list[Expr]:
        (hidden,) = states
        (input_part,) = _split_gates(from_input)
        (hidden_part,) = _split_gates(self._project(hidden, 0, 1))
        return [rnn_step(input_part, hidden_part, self._clipping(self.activations[0]))]

    def step_gru(self, states: Sequence[Expr], from_input: Expr) -> list[Expr]:
        (hidden,) = states
        gate_activation, activation = map(self._clipping, self.activations)
        resets_after = self.node.integer("linear_before_reset", 0) != 0
        update_input, reset_input, candidate_input = _split_gates(from_input)
        # If the reset comes before R, the candidate's product has to wait for the reset gate.
        from_hidden = _split_gates(self._project(hidden, 0, 3 if resets_after else 2))
        totals = GruTotals(update_input + from_hidden[0], reset_input + from_hidden[1], candidate_input)
        if resets_after:
            projected = from_hidden[_GRU_CANDIDATE]
            if self.reset_bias is not None:
                projected = projected + self.reset_bias
            return [gru_step_reset_after(hidden, totals, projected, gate_activation, activation).hidden]

        def project_candidate(state: Expr) -> Expr:
            return _split_gates(self._project(state, _GRU_CANDIDATE, 1))[0]

        return [gru_step_reset_before(hidden, totals, project_candidate, gate_activation, activation).hidden]

    def step_lstm(self, states: Sequence[Expr], from_input: Expr) -> list[Expr]:
        hidden, cell = states
        gate_activation, candidate_activation, cell_activation = self.activations
        # ONNX orders the gates as input, output, forget and candidate.
        i, o, f, c = _split_gates(self._project(hidden, 0, 4) + from_input)
        peepholes = None
        if self.peepholes is not None:
            peep_i, peep_o, peep_f = _split_gates(hidden.wrap(self.peepholes))
            peepholes = Peepholes(input=peep_i, forget=peep_f, output=peep_o)
        step = lstm_step(
            cell,
            LstmTotals(input=i, forget=f, candidate=c, output=o),
            self._clipping(gate_activation),
            self._clipping(candidate_activation),
            cell_activation,  # Only the totals are clipped, and not the cell state.
            peepholes,
            couples_gates=self.node.flag("input_forget"),
        )
        return [step.hidden, step.cell]


@dataclass(frozen=True)
class _Kind:
    """The properties in which RNN, GRU and LSTM differ."""

    step: Callable[[_Cell, Sequence[Expr], Expr], list[Expr]]
    gate_count: int
    default_activations: tuple[str, ...]
    states: tuple[str, ...] = ("initial_h",)
    """The inputs that give the initial states."""


_KINDS = {
    "RNN": _Kind(_Cell.step_rnn, 1, ("Tanh",)),
    "GRU": _Kind(_Cell.step_gru, 3, ("Sigmoid", "Tanh")),
    "LSTM": _Kind(_Cell.step_lstm, 4, ("Sigmoid", "Tanh", "Tanh"), ("initial_h", "initial_c")),
}


@translates_in_f32(*_KINDS)
def recurrent(node: Node) -> Values:
    return Layer(node, node.proto.op_type).results()


class Layer:
    """A recurrent node's operands, checked and with their axes named. A subclass may multiply differently."""

    def __init__(self, node: Node, kind: str) -> None:
        self.node = node
        self.named = node.build.named
        self.kind = _KINDS[kind]
        direction = node.choice("direction", "forward", "reverse", "bidirectional")
        self.is_reversed = [False, True] if direction == "bidirectional" else [direction == "reverse"]
        """Whether each direction runs backwards in time."""
        ranks = [len(shape_of(self._input(name))) for name in ("X", "W", "R")]
        if ranks != [3, 3, 3]:
            raise Invalid(f"X, W and R must have 3 axes each, but have {ranks}")
        if not node.number("clip", 0) >= 0:  # NaN is refused too.
            raise Invalid(f"clip cannot be negative, but is {node.number('clip')}")

        is_batch_first = node.flag("layout")
        self.x = node.build.rename(self._input("X"), "NTF" if is_batch_first else "TNF")
        self.state_layout = "NDH" if is_batch_first else "DNH"
        units = node.integer("hidden_size") if node.has("hidden_size") else self.default_units()
        self.lengths = type_of(self.x).lengths | {"D": len(self.is_reversed), "H": units, "K": units}
        self.activations = self._read_activations()
        self.sequence_lengths: Expr | None = None
        if self._has("sequence_lens"):
            batch = Axis("N", self.lengths["N"])
            lengths = sequence_lengths(node.build, self._input("sequence_lens"), batch, self.lengths["T"])
            self.sequence_lengths = self.named.expr(lengths)

    def results(self) -> Values:
        """Run each direction, and stack the results: every step's hidden state, and then the last states."""
        by_direction = [self._run(direction) for direction in range(len(self.is_reversed))]
        sequence_layout = "NTDH" if self.node.flag("layout") else "TDNH"
        layouts = [sequence_layout] + [self.state_layout] * len(self.kind.states)
        results = []
        for position, layout in enumerate(layouts):
            parts = [self.named.reorder(each[position], layout.replace("D", "")) for each in by_direction]
            results.append(self.node.build.stack(parts, layout.index("D")))
        return results

    def default_units(self) -> Length:
        """Return the size of the hidden state, for a node that does not state it."""
        return shape_of(self._input("R"))[2]

    def input_product(self, direction: int) -> SSAValue:
        """Return W x for all steps, with the axes T, N and GH."""
        weights = self._operand("W", ["D", "GH", "F"], direction, self.kind.gate_count)
        merged = self.named.merge(weights, ["G", "H"], "GH")
        return self.named.dot(self.named.reorder(self.x, "TNF"), merged, ["F"])

    def recurrent_projection(self, direction: int) -> Projection:
        """Return the function that gives R h in each step."""
        named = self.named
        weights = self._operand("R", ["D", "GH", "K"], direction, self.kind.gate_count)

        def project(hidden: SSAValue, gates: range) -> SSAValue:
            chosen = named.slice(weights, "G", gates.start, len(gates))
            return named.dot(hidden, named.merge(chosen, ["G", "H"], "GH"), ["K"])

        return project

    def _has(self, name: str) -> bool:
        return self.node.optional(_INPUTS.index(name)) is not None

    def _input(self, name: str) -> SSAValue:
        return self.node[_INPUTS.index(name)]

    def _read_activations(self) -> list[Formula]:
        """Return the activations of all directions. Each takes the next alpha and beta, if it needs them."""
        defaults = self.kind.default_activations * len(self.is_reversed)
        names = self.node.texts("activations") or defaults
        if len(defaults) == 1 and len(names) == 2:  # An RNN's default lists two, whatever its direction.
            names = names[:1]
        if len(names) != len(defaults):
            raise Invalid(f"it needs {len(defaults)} activations, but has {len(names)}")
        alphas = iter(self.node.numbers("activation_alpha", []))
        betas = iter(self.node.numbers("activation_beta", []))

        def bind_parameters(name: str) -> Formula:
            if name.lower() not in _ACTIVATIONS:
                raise Invalid(f"there is no activation '{name}'")
            formula, default_parameters = _ACTIVATIONS[name.lower()]
            sources = zip((alphas, betas), default_parameters, strict=False)
            parameters = [next(given, default) for given, default in sources]
            return lambda x: formula(x, *parameters)

        return [bind_parameters(name) for name in names]

    def _operand(self, name: str, layout: Sequence[str], direction: int, gate_count: int = 1) -> SSAValue:
        """Check an input against a layout, and return one direction's part of it, with any GH split."""
        gate_axes: dict[str, Length] = {"G": gate_count, "H": self.lengths["H"]}
        lengths = self.lengths | {"GH": gate_count * self.lengths["H"]}
        x = expect_axes(self.node.build, self._input(name), name, [(axis, lengths[axis]) for axis in layout])
        x = self.named.item(x, "D", direction)
        return self.named.split(x, "GH", gate_axes) if "GH" in layout else x

    def _project_inputs(self, direction: int) -> tuple[SSAValue, SSAValue | None]:
        """Return W x + bias for all steps, along GH, and `_Cell.reset_bias`, which is left out of that."""
        named = self.named
        gate_count = self.kind.gate_count
        projected = self.input_product(direction)
        if not self._has("B"):
            return projected, None

        # B has W's bias for each gate, followed by R's.
        biases = self._operand("B", ["D", "GH"], direction, 2 * gate_count)
        input_bias = named.slice(biases, "G", 0, gate_count)
        recurrent_bias = named.slice(biases, "G", gate_count, gate_count)
        reset_bias = None
        if self.node.integer("linear_before_reset", 0):
            reset_bias = named.item(recurrent_bias, "G", _GRU_CANDIDATE)
            gate_biases = named.slice(recurrent_bias, "G", 0, _GRU_CANDIDATE)
            recurrent_bias = named.pad(gate_biases, "G", before=0, after=1, fill=0)
        bias = named.merge((named.expr(input_bias) + recurrent_bias).value, ["G", "H"], "GH")
        return (named.expr(projected) + bias).value, reset_bias

    def _cell(self, direction: int, reset_bias: SSAValue | None) -> _Cell:
        projection = self.recurrent_projection(direction)
        peepholes = self._operand("P", ["D", "GH"], direction, gate_count=3) if self._has("P") else None
        count = len(self.kind.default_activations)
        own_activations = self.activations[direction * count : (direction + 1) * count]
        return _Cell(self.node, projection, own_activations, peepholes, reset_bias)

    def _initial_state(self, name: str, direction: int) -> SSAValue:
        if self._has(name):
            return self._operand(name, self.state_layout, direction)
        lengths = {axis: self.lengths[axis] for axis in "NH"}
        return self.named.full(0, TensorType.of(lengths, dtype_of(self.x)))

    def _select_rows(self, condition: Expr, if_true: SSAValue, if_false: SSAValue | float) -> SSAValue:
        """Choose between two states for each sequence of the batch."""
        return self.named.apply("where", condition.value, if_true, if_false, order="NH")

    def _run(self, direction: int) -> Values:
        """Emit one direction's scan, and return the hidden state of every step, and then the last states."""
        named = self.named
        projected, reset_bias = self._project_inputs(direction)
        cell = self._cell(direction, reset_bias)
        initial = [self._initial_state(name, direction) for name in self.kind.states]

        def step(states: Values, read: Values) -> Values:
            # `read` has this step's W x + bias, and then its number if the sequences have their own lengths.
            from_input = named.split(read[0], "GH", {"G": self.kind.gate_count, "H": self.lengths["H"]})
            stepped = self.kind.step(cell, [named.expr(state) for state in states], named.expr(from_input))
            new_states = [state.value for state in stepped]
            hidden = new_states[0]
            if self.sequence_lengths is None:
                return [*new_states, named.reorder(hidden, "NH")]
            # Beyond its end a sequence keeps its state, so going backwards it starts from its own last step.
            is_active = named.expr(read[1]) < self.sequence_lengths
            kept = [
                self._select_rows(is_active, new, old) for new, old in zip(new_states, states, strict=True)
            ]
            return [*kept, self._select_rows(is_active, hidden, 0)]

        steps = Axis("T", self.lengths["T"])
        read = [projected] if self.sequence_lengths is None else [projected, named.iota(steps, I64)]
        *last_states, outputs = named.scan(steps, initial, read, step, self.is_reversed[direction])
        if self.sequence_lengths is not None:
            # The specification leaves an empty sequence's last state open, and ONNX Runtime gives zeros.
            last_states = [self._select_rows(self.sequence_lengths > 0, state, 0) for state in last_states]
        return [outputs, *last_states]
