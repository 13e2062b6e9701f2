"""ATen's RNN, GRU and LSTM. Each layer and direction is a scan, with all its inputs projected ahead of it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from ngraph.dialects.attributes import Axis
from ngraph.dialects.operators import relu, sigmoid, tanh
from ngraph.dialects.tensor_axes import Expr
from ngraph.frontends.common.recurrent_cells import (
    GruTotals,
    LstmTotals,
    gru_step_reset_after,
    lstm_step,
    rnn_step,
)
from ngraph.frontends.positional import shape_of
from ngraph.frontends.positional.control import Values
from ngraph.frontends.pytorch.call import Call, translates_in_f32
from ngraph.frontends.pytorch.operators.products import linear
from ngraph.frontends.pytorch.operators.randomness import dropout


class _Weights(NamedTuple):
    """The parameters of one direction of one layer, in the order in which the operators list them."""

    input: SSAValue
    hidden: SSAValue
    input_bias: SSAValue | None
    hidden_bias: SSAValue | None
    projection: SSAValue | None

    @staticmethod
    def take(parameters: Iterator[SSAValue], has_biases: bool, has_projection: bool) -> "_Weights":
        is_present = (True, True, has_biases, has_biases, has_projection)
        return _Weights(*(next(parameters) if flag else None for flag in is_present))  # type: ignore[arg-type]


def _step(op: Call, weights: _Weights, states: Sequence[Expr], from_input: Expr) -> list[Expr]:
    """Return the next states, given the previous ones and the step's projected input."""
    build = op.build
    from_hidden = linear(op, states[0].value, weights.hidden, weights.hidden_bias)

    def gates(totals: Expr, count: int) -> list[Expr]:
        units = shape_of(totals.value)[-1] // count
        return [build.expr(part) for part in build.split(totals.value, -1, [units] * count)]

    if op.name == "lstm":
        step = lstm_step(states[1], LstmTotals(*gates(from_hidden + from_input, 4)), sigmoid, tanh, tanh)
        if weights.projection is None:
            return [step.hidden, step.cell]
        return [linear(op, step.hidden.value, weights.projection, None), step.cell]
    if op.name == "gru":
        reset, update, candidate = gates(from_input, 3)
        hidden_reset, hidden_update, projected = gates(from_hidden, 3)
        totals = GruTotals(update + hidden_update, reset + hidden_reset, candidate)
        return [gru_step_reset_after(states[0], totals, projected, sigmoid, tanh).hidden]
    return [rnn_step(from_input, from_hidden, tanh if op.name == "rnn_tanh" else relu)]


def _run_direction(op: Call, x: SSAValue, initial: Values, weights: _Weights, is_reversed: bool) -> Values:
    """Scan a time-major sequence, and return the last states and then the hidden state of every step."""
    build = op.build
    projected = build.rename(linear(op, x, weights.input, weights.input_bias).value, "TNH")

    def step(states: Values, read: Values) -> Values:
        stepped = _step(op, weights, [build.expr(state) for state in states], build.expr(read[0]))
        new_states = [build.rename(state.value, "NH") for state in stepped]
        return [*new_states, new_states[0]]

    batch = shape_of(x)[1]
    states = [build.rename(build.fit(state, [batch, shape_of(state)[1]]), "NH") for state in initial]
    return build.named.scan(Axis("T", shape_of(x)[0]), states, [projected], step, is_reversed)


@translates_in_f32("lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input")
def recurrent(op: Call, x: SSAValue, initial: Any, parameters: Values, *settings: Any) -> list[SSAValue]:
    """Return every step's output of the last layer, and then the last states of all layers and directions."""
    build = op.build
    has_biases, layers, dropout_rate, is_training, is_bidirectional, is_batch_first = settings
    initial = initial if op.name == "lstm" else [initial]
    has_projection = shape_of(initial[0])[-1] != shape_of(initial[-1])[-1]
    directions = [False, True] if is_bidirectional else [False]
    initial_states = zip(*(build.unstack(each, 0, layers * len(directions)) for each in initial), strict=True)
    remaining = iter(parameters)

    if is_batch_first:
        x = build.move_axis(x, 0, 1)
    build.evaluator.require(shape_of(x)[0] - 1, "the sequence is empty")
    last_states = []
    for layer in range(layers):
        if layer > 0:
            x = dropout(op, x, dropout_rate, is_training)
        outputs = []
        for is_reversed in directions:
            weights = _Weights.take(remaining, has_biases, has_projection)
            *states, output = _run_direction(op, x, next(initial_states), weights, is_reversed)
            last_states.append(states)
            outputs.append(output)
        x = build.concat(outputs, -1)
    if is_batch_first:
        x = build.move_axis(x, 0, 1)
    return [x, *(build.stack(states, 0) for states in zip(*last_states, strict=True))]
