"""Keras's recurrent layers. Each cell is a scan, with the inputs of all steps projected ahead of it.

The axes are T for time, N for the batch, F for the input's features, H for the units of a gate or of several
side by side, and K for the units of the state that a step multiplies. A layout such as "TNF" lists axes by
their letters.

W is a cell's kernel, which multiplies the input x, and R its recurrent kernel, which multiplies the state h.
A gate's total is the sum that goes into its activation.
"""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensor_axes import Expr, type_of
from ngraph.frontends.common.recurrent_cells import (
    GruTotals,
    LstmTotals,
    gru_step_reset_after,
    gru_step_reset_before,
    lstm_step,
    rnn_step,
)
from ngraph.frontends.keras.arguments import leaves
from ngraph.frontends.keras.call import Call, Mask, MaskedTensor, known_mask, translates_in_f32
from ngraph.frontends.keras.layers.activations import apply_activation
from ngraph.frontends.keras.structure import CELLS, Layer
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, format_shape, shape_of
from ngraph.frontends.positional.checking import expect_axes
from ngraph.support.dtypes import DType

Values = Sequence[SSAValue]
_GATE_COUNTS = {"SimpleRNNCell": 1, "GRUCell": 3, "LSTMCell": 4}
_GRU_CANDIDATE = 2
"""The candidate's position among a GRU's gates, after the update and reset gates."""


def _unstacked(cell: Layer) -> list[Layer]:
    """Return the cells of a stack, or else the one cell."""
    return list(cell.sublayers.values()) if cell.builtin_class == "StackedRNNCells" else [cell]


def state_sizes(cell: Layer) -> list[int]:
    """Return the number of units in each state of a cell or a stack of cells. An LSTM has two states."""
    sizes = []
    for each in _unstacked(cell):
        units = each.integer("units")
        sizes += [units, units] if each.builtin_class == "LSTMCell" else [units]
    return sizes


class _Cell:
    """One cell's weights, and its projection of all steps' inputs."""

    def __init__(self, call: Call, x: SSAValue) -> None:
        """`call.layer` is the cell, and x has the axes T, N and F."""
        layer = call.layer
        # A cell of any other class has passed the importer's check only because the user gave it a converter.
        if layer.builtin_class not in _GATE_COUNTS or layer in call.scope.converters:
            raise Invalid(f"a converter cannot stand for the cell '{layer.name}', only for the whole layer")
        self.call = call
        self.named = named = call.build.named
        self.units = layer.integer("units")
        # With `reset_after`, a GRU applies its reset gate to the product R h, and otherwise to h.
        self.resets_after = layer.builtin_class == "GRUCell" and layer.flag("reset_after")
        all_gates = Axis("H", _GATE_COUNTS[layer.builtin_class] * self.units)

        def weight(role: str, *leading: Axis) -> SSAValue:
            return expect_axes(
                call.build, call.weight(role, dtype_of(x)), f"its {role}", [*leading, all_gates]
            )

        self.recurrent_kernel = weight("recurrent_kernel", Axis("K", self.units))
        self.projected = named.expr(named.dot(x, weight("kernel", Axis("F", shape_of(x)[2])), ["F"]))
        """W x + bias, for all steps."""
        self.recurrent_bias: SSAValue | None = None
        """The second row of the bias of a GRU that resets after its product, which is added to R h."""
        if call.has_weight("bias") and self.resets_after:
            biases = weight("bias", Axis("side", 2))
            input_bias = named.item(biases, "side", 0)
            self.recurrent_bias = named.item(biases, "side", 1)
            self.projected += input_bias
        elif call.has_weight("bias"):
            self.projected += weight("bias")

    def _project(self, hidden: Expr, first: int, count: int) -> Expr:
        """Return R h for `count` gates from the `first` on, in one dot."""
        named = self.named
        weights = named.slice(self.recurrent_kernel, "H", first * self.units, count * self.units)
        return named.expr(named.dot(named.rename(hidden.value, {"H": "K"}), weights, ["K"]))

    def _split_gates(self, x: Expr, count: int) -> list[Expr]:
        named = self.named
        gates = named.split(named.reorder(x.value, "NH"), "H", {"G": count, "H": self.units})
        return [named.expr(named.item(gates, "G", gate)) for gate in range(count)]

    def _activation(self, x: Expr, setting: str = "activation") -> Expr:
        """Apply one of the cell's activations. It may be a whole layer, and takes axes by position."""
        y = apply_activation(self.call, self.named.reorder(x.value, "NH"), setting)
        return self.named.expr(self.named.convert(self.call.build.rename(y, "NH"), x.dtype))

    def _gate_activation(self, x: Expr) -> Expr:
        return self._activation(x, "recurrent_activation")

    def _step(self, states: Sequence[Expr], from_input: Expr) -> list[Expr]:
        """Return the next states, given one step's W x + bias."""
        hidden = states[0]
        cell_class = self.call.layer.builtin_class
        if cell_class == "SimpleRNNCell":
            return [rnn_step(from_input, self._project(hidden, 0, 1), self._activation)]
        if cell_class == "GRUCell":
            return [self._step_gru(hidden, from_input)]
        i, f, c, o = self._split_gates(self._project(hidden, 0, 4) + from_input, 4)
        totals = LstmTotals(input=i, forget=f, candidate=c, output=o)
        step = lstm_step(states[1], totals, self._gate_activation, self._activation, self._activation)
        return [step.hidden, step.cell]

    def _step_gru(self, hidden: Expr, from_input: Expr) -> Expr:
        # Without `reset_after`, the candidate's product waits for the reset gate, and is a dot of its own.
        gate_count = 3 if self.resets_after else 2
        projected = self._project(hidden, 0, gate_count)
        if self.recurrent_bias is not None:
            projected = projected + self.recurrent_bias
        from_hidden = self._split_gates(projected, gate_count)
        update_input, reset_input, candidate_input = self._split_gates(from_input, 3)
        totals = GruTotals(update_input + from_hidden[0], reset_input + from_hidden[1], candidate_input)
        activations = self._gate_activation, self._activation
        if self.resets_after:
            return gru_step_reset_after(hidden, totals, from_hidden[_GRU_CANDIDATE], *activations).hidden

        def project_candidate(state: Expr) -> Expr:
            return self._project(state, _GRU_CANDIDATE, 1)

        return gru_step_reset_before(hidden, totals, project_candidate, *activations).hidden

    def run(
        self, initial: Values, mask: SSAValue | None, zero_masked_outputs: bool, backwards: bool
    ) -> tuple[SSAValue, Values]:
        """Emit the scan, and return every step's output and the last states.

        A masked step keeps the states. Its output is zeros, or else the previous output, which is carried.
        """
        named = self.named
        state_count = len(initial)
        carries_output = mask is not None and not zero_masked_outputs

        def step(carried: Values, read: Values) -> Values:
            states = carried[:state_count]
            stepped = self._step([named.expr(state) for state in states], named.expr(read[0]))
            new_states = [state.value for state in stepped]
            if mask is None:
                return [*new_states, named.reorder(new_states[0], "NH")]

            def unless_masked(new: SSAValue, old: SSAValue | float) -> SSAValue:
                return named.apply("where", read[1], new, old, order="NH")

            kept = [unless_masked(new, old) for new, old in zip(new_states, states, strict=True)]
            if not carries_output:
                return [*kept, unless_masked(new_states[0], 0)]
            output = unless_masked(new_states[0], carried[-1])
            return [*kept, output, output]

        carried = list(initial)
        if carries_output:
            carried.append(named.full(0, type_of(initial[0])))
        projected = self.projected.value
        read = [projected] if mask is None else [projected, mask]
        steps = Axis("T", type_of(projected).lengths["T"])
        *last, outputs = named.scan(steps, carried, read, step, backwards)
        return named.reorder(outputs, "TNH"), last[:state_count]


def _initial_states(call: Call, given: Values, batch: Length, dtype: DType) -> list[SSAValue]:
    """Return the states that a layer starts from: its variables if it is stateful, those given, or zeros."""
    build = call.build
    sizes = state_sizes(call.layer.sublayers["cell"])
    variable_names = call.scope.state_names.get(call.layer, ())
    if variable_names and given:
        raise Invalid("initial states for a stateful layer are not supported")
    if variable_names:
        given = [call.scope.variables[name] for name in variable_names]
    elif not given:
        given = [build.full([batch, size], 0, dtype) for size in sizes]
    if len(given) != len(sizes):
        raise Invalid(f"it has {len(sizes)} states, but is given {len(given)}")
    return [
        expect_axes(build, build.named.convert(state, dtype), "a state", [("N", batch), ("H", size)])
        for state, size in zip(given, sizes, strict=True)
    ]


def _run_layer(
    call: Call, given_states: Values, mask: SSAValue | None, zero_masked_outputs: bool
) -> tuple[SSAValue, Values]:
    """Run a layer's cells in turn. Return its output, with any steps in the input's order, and its states."""
    build = call.build
    named = build.named
    layer = call.layer
    x = call.to_float(call.inputs[0].value)
    if len(shape_of(x)) != 3:
        raise Invalid(f"it takes a batch, steps and features, but got the shape {format_shape(shape_of(x))}")
    leading_axes = "TN" if layer.flag("time_major") else "NT"
    backwards = layer.flag("go_backwards")
    x = named.reorder(build.rename(x, [*leading_axes, "F"]), "TNF")
    lengths = type_of(x).lengths
    if mask is not None:
        mask = expect_axes(build, mask, "its mask", [(name, lengths[name]) for name in leading_axes])

    unused_states = iter(_initial_states(call, given_states, lengths["N"], dtype_of(x)))
    states: list[SSAValue] = []
    for cell in _unstacked(layer.sublayers["cell"]):
        initial = [next(unused_states) for _ in state_sizes(cell)]
        outputs, last_states = _Cell(replace(call, layer=cell), x).run(
            initial, mask, zero_masked_outputs, backwards
        )
        x = named.rename(outputs, {"H": "F"})
        states += last_states

    if layer.flag("return_sequences"):
        y = named.reorder(outputs, [*leading_axes, "H"])
    elif mask is None:
        y = last_states[0]
    else:  # With a mask, the last output may differ from the last hidden state.
        y = named.item(outputs, "T", 0 if backwards else lengths["T"] - 1)

    # A stateful layer leaves its last states in the program's variables, for its next call. Any other layer
    # has no state names.
    variables = call.scope.variables
    for name, state in zip(call.scope.state_names.get(layer, ()), states, strict=False):
        variables[name] = named.convert(state, dtype_of(variables[name]))
    return y, states


def _states_and_mask(call: Call) -> tuple[Values, SSAValue | None]:
    """Return the initial states that a call is given, and the mask that it uses, if any."""
    initial_state = call.argument("initial_state", position=1)
    explicit = [call.as_tensor(x) for x in leaves(initial_state) if x is not None]
    states = [x.value for x in explicit or call.inputs[1:]]
    # Keras 3 finds a mask by itself only for a call with one tensor.
    if call.keras_version >= (3, 0) and states and not call.argument("mask"):
        return states, None
    return states, known_mask(call.masks[0])


def _results(layer: Layer, outputs: Values, states: Values, mask: Mask) -> list[MaskedTensor]:
    """Return the outputs, which keep the mask if they are sequences, and then any states that are wanted."""
    output_mask = mask if layer.flag("return_sequences") else None
    results = [MaskedTensor(y, output_mask) for y in outputs]
    if layer.flag("return_state"):
        results += [MaskedTensor(state) for state in states]
    return results


@translates_in_f32("RNN", *CELLS)
def recurrent(call: Call) -> list[MaskedTensor]:
    given_states, mask = _states_and_mask(call)
    y, states = _run_layer(call, given_states, mask, call.layer.flag("zero_output_for_mask"))
    if call.layer.flag("go_backwards") and call.layer.flag("return_sequences"):
        y = call.build.named.flip(y, "T")  # Keras lists the outputs in the order in which it computes them.
    return _results(call.layer, [y], states, call.masks[0])


def _merge_directions(build: PositionalBuilder, mode: str, forward: SSAValue, backward: SSAValue) -> SSAValue:
    if mode == "concat":
        return build.concat([forward, backward], -1)
    if mode == "mul":
        return (build.expr(forward) * backward).value
    total = build.expr(forward) + backward
    return (total / 2 if mode == "ave" else total).value


@translates_in_f32("Bidirectional")
def bidirectional(call: Call) -> list[MaskedTensor]:
    given_states, mask = _states_and_mask(call)
    forward = call.layer.sublayers["forward_layer"]
    returns_sequences = forward.flag("return_sequences")
    # Standalone Keras 2, whose layers have no time_major, repeats the output at masked steps.
    is_standalone_keras2 = call.keras_version < (2, 4) and "time_major" not in forward.config
    zero_masked_outputs = returns_sequences and not is_standalone_keras2

    half = len(given_states) // 2
    outputs: list[SSAValue] = []
    states: list[SSAValue] = []
    for role, initial in (("forward_layer", given_states[:half]), ("backward_layer", given_states[half:])):
        inner = call.for_sublayer(role)
        # A layer without a cell is not one of Keras's recurrent layers, so only a converter could translate
        # it.
        if "cell" not in inner.layer.sublayers or inner.layer in call.scope.converters:
            raise Invalid("a converter cannot stand for the layer within, only for the whole")
        y, last_states = _run_layer(inner, initial, mask, zero_masked_outputs)
        if returns_sequences and forward.flag("go_backwards"):
            y = call.build.named.flip(y, "T")  # Both outputs follow the order of the forward layer's steps.
        outputs.append(y)
        states += last_states

    if call.layer.config.get("merge_mode", "concat") is None:
        return _results(forward, outputs, states, call.masks[0])
    mode = call.layer.choice("merge_mode", "concat", "sum", "mul", "ave")
    merged = _merge_directions(call.build, mode, *outputs)
    # From Keras 3.16 on, a merged result carries no mask.
    output_mask = None if call.keras_version >= (3, 16) else call.masks[0]
    return _results(forward, [merged], states, output_mask)
