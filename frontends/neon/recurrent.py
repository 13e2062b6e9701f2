"""Recurrent layers.

The inputs of all the steps are projected by one matrix product. A scan along REC then projects the hidden
state at each step, and applies one of the cells in `frontends.common.recurrent_cells`.
"""

from __future__ import annotations

from typing import Any, ClassVar

import ngraph as ng
from ngraph.frontends.common.recurrent_cells import (
    GruTotals,
    LstmTotals,
    gru_step_reset_after,
    lstm_step,
    rnn_step,
)
from ngraph.frontends.graph.axes import Axes, Axis
from ngraph.frontends.graph.checks import axes_mismatch, checked_flag, checked_int
from ngraph.frontends.graph.leaves import as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import rename_axes
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.activations import Logistic, Tanh, Transform, as_transform
from ngraph.frontends.neon.containers import add_branches, concat_branches
from ngraph.frontends.neon.initializers import check_not_activation
from ngraph.frontends.neon.layer import Layer, feature_axis
from ngraph.frontends.neon.normalization import BatchNorm


class Recurrent(Layer):
    """A plain recurrent layer, `h = activation(W x + b + U h)`, along the axis REC.

    nout: the number of hidden units. The output has a fresh axis of that length, then REC, then N.
    init, init_inner: the initialisers of W and of U. The second defaults to the first.
    batch_norm: whether to apply a `BatchNorm` to `W x`.
    reset_cells: whether each call starts from zeros, rather than from the previous call's last state.
    return_sequence: whether to return the state at every step, rather than only the last.
    backward: whether to go from the last step to the first.
    """

    _state_names: ClassVar[tuple[str, ...]] = ("hidden",)
    """The states that one step passes to the next. The hidden state comes first."""
    _gate_count: ClassVar[int | None] = None
    """The length of the weights' axis of gates, or None if they have no such axis."""

    def __init__(
        self,
        nout: int,
        init: Any,
        init_inner: Any = None,
        activation: Transform | None = None,
        batch_norm: bool = False,
        reset_cells: bool = True,
        return_sequence: bool = True,
        backward: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self._units = Axes(feature_axis(checked_int(nout, "nout")))
        self._gates = None if self._gate_count is None else Axis(self._gate_count)
        check_not_activation(init_inner, "init_inner")
        self.init = init
        self.init_inner = init if init_inner is None else init_inner
        """The initialiser of U, which is `init` unless another was given."""
        self.activation = as_transform(activation)
        """The activation. By default it is an `Identity`, or a `Tanh` in an LSTM or a GRU."""
        self._batch_norm = self._sublayer(BatchNorm()) if checked_flag(batch_norm, "batch_norm") else None
        self.reset_cells = checked_flag(reset_cells, "reset_cells")
        self.backward = checked_flag(backward, "backward")
        self.return_sequence = checked_flag(return_sequence, "return_sequence")
        self._first_shapes: dict[str, tuple[int | None, ...]] = {}
        """The shape that each carried state first had. A state of any other shape gets a longer name."""

    def __call__(self, x: Op, init_state: Any = None) -> Any:
        """Return the hidden state for a sequence x, starting from `init_state` if that is given."""
        (hidden,) = self._run(as_operand(x), init_state, returned_count=1)
        return hidden

    def _bias(self) -> Op:
        return self._tensor("bias", Axes(self._gates) + self._units, 0)

    def _step(self, states: list[Op], from_input: Op, from_hidden: Op) -> list[Op]:
        """Return the next states, given the present ones and the projections `W x + b` and `U h`."""
        return [rnn_step(from_input, from_hidden, self.activation)]

    def _run(self, x: Op, init_state: Any, returned_count: int) -> list[Op]:
        """Run the scan, and return the first `returned_count` states, at every step or at the last."""
        time = x.axes.recurrent_axis()
        if time is None:
            remedy = "Name its time axis so with ng.map_roles."
            raise axes_mismatch("a recurrent layer's input needs the axis 'REC'", {"input": x}, remedy)
        inputs = self._project("weight", x, self._units, self.init, self._gates)
        if self._batch_norm:
            inputs = self._batch_norm(inputs)
        inputs = inputs + self._bias()
        axes = self._units + x.axes.batch_axes()
        carried = [] if self.reset_cells else [self._carried_state(name, axes) for name in self._state_names]
        if init_state is not None:
            first = self._checked_init_state(init_state, axes)
        else:
            first = carried or [ng.constant(0, axes) for _ in self._state_names]

        def step(states: list[Op], from_input: Op) -> tuple[list[Op], list[Op]]:
            from_hidden = self._project(
                "recurrent_weight", states[0], self._units, self.init_inner, self._gates
            )
            states = self._step(states, from_input, from_hidden)
            outputs = states[:returned_count] if self.return_sequence else []
            return states, outputs

        first = [ng.cast(state, inputs.dtype) for state in first]
        last, sequences = ng.scan(step, first, inputs, time, self.backward)
        if self.return_sequence:
            order = self._units + time + x.axes.batch_axes()
            outputs = [ng.axes_with_order(y, order) for y in sequences]
        else:
            outputs = last[:returned_count]
        if not carried:
            return outputs
        updates = [ng.assign(tensor, state) for tensor, state in zip(carried, last, strict=True)]
        return [ng.sequential([*updates, y]) for y in outputs]

    def _carried_state(self, name: str, axes: Axes) -> Op:
        """Return the tensor that carries a state from one call to the next.

        Training and inference follow different streams of data, so each has its own. So does each batch size.
        """
        name = f"inference_{name}" if Layer.inference_mode else name
        if self._first_shapes.setdefault(name, axes.lengths) != axes.lengths:
            name = "_".join(map(str, [name, *axes.lengths[1:]]))
        state = self._tensor(name, axes, 0, make=ng.persistent_tensor)
        # By this note, `loop_eval` resets the state, and a checkpoint counts it as training's alone.
        state.metadata["carried"] = True
        return state

    def _checked_init_state(self, init_state: Any, axes: Axes) -> list[Op]:
        """Return each of the user's initial states, broadcast to the axes of the layer's state."""
        given = list(init_state) if isinstance(init_state, list | tuple) else [init_state]
        if len(given) != len(self._state_names):
            raise user_error(f"init_state must be ({', '.join(self._state_names)}), not {init_state!r}")
        states = []
        for state in map(as_operand, given):
            features = state.axes.feature_axes()
            features_fit = features.lengths in ((), self._units.lengths)
            extra_axes = state.axes - features - axes
            if not features_fit or extra_axes:
                remedy = "Give it one axis of length nout, and N if it differs between samples."
                raise axes_mismatch("init_state does not fit", {"init_state": state, "state": axes}, remedy)
            state = rename_axes(state, dict.fromkeys(features, self._units[0]))
            states.append(ng.broadcast(state, axes))
        return states


class Gated(Recurrent):
    """The base of LSTM and GRU, each of whose weights has a leading axis of gates."""

    def __init__(
        self,
        nout: int,
        init: Any,
        init_inner: Any = None,
        activation: Transform | None = None,
        gate_activation: Transform | None = None,
        batch_norm: bool = False,
        reset_cells: bool = True,
        return_sequence: bool = True,
        backward: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        activation = as_transform(activation, Tanh)
        super().__init__(
            nout, init, init_inner, activation, batch_norm, reset_cells, return_sequence, backward, name=name
        )
        self.gate_activation = as_transform(gate_activation, Logistic)
        """The gates' activation, by default a `Logistic`."""

    def _split_gates(self, x: Op) -> list[Op]:
        return [ng.slice_along_axis(x, Axes(self._gates), gate) for gate in range(self._gate_count or 0)]


class LSTM(Gated):
    """A long short-term memory. Its weights hold the gates in the order input, forget, candidate, output.

    activation: the candidate's activation, by default tanh.
    gate_activation: the other gates' activation, by default the logistic.

    The other arguments are those of `Recurrent`.
    """

    _state_names = ("hidden", "cell")
    _gate_count = 4

    def __call__(self, x: Op, init_state: Any = None, return_cell_state: bool = False) -> Any:
        """Return the hidden state for a sequence x.

        init_state: a pair (hidden, cell) to start from.
        return_cell_state: whether to return a pair (hidden, cell).
        """
        if not checked_flag(return_cell_state, "return_cell_state"):
            return super().__call__(x, init_state)
        return tuple(self._run(as_operand(x), init_state, returned_count=2))

    def _step(self, states: list[Op], from_input: Op, from_hidden: Op) -> list[Op]:
        _, cell = states
        totals = LstmTotals(*self._split_gates(from_input + from_hidden))
        step = lstm_step(cell, totals, self.gate_activation, self.activation, self.activation)
        return [step.hidden, step.cell]


class GRU(Gated):
    """A gated recurrent unit. Its weights hold the gates in the order reset, update, candidate.

    The bias has a fourth row, which is added to the candidate's `U h` before the reset gate scales that.

    activation: the candidate's activation, by default tanh.
    gate_activation: the other gates' activation, by default the logistic.

    The other arguments are those of `Recurrent`.
    """

    _gate_count = 3

    def _bias(self) -> Op:
        assert self._gates is not None
        return self._tensor("bias", Axis(4, self._gates.name) + self._units, 0)[:3]

    def _step(self, states: list[Op], from_input: Op, from_hidden: Op) -> list[Op]:
        (hidden,) = states
        x_reset, x_update, x_candidate = self._split_gates(from_input)
        h_reset, h_update, h_candidate = self._split_gates(from_hidden)
        totals = GruTotals(update=x_update + h_update, reset=x_reset + h_reset, candidate_input=x_candidate)
        # `_run` has called `_bias`, which made this tensor, before it traces a step.
        projected = h_candidate + self.tensors["bias"][3]
        return [gru_step_reset_after(hidden, totals, projected, self.gate_activation, self.activation).hidden]


class BiRNN(Layer):
    """Two `Recurrent` layers that run in opposite directions. By default the result lists their outputs.

    sum_out: whether to add the two outputs.
    concat_out: whether to join the two outputs along their features.

    The other arguments are those of `Recurrent`. With `backward`, the backward layer comes first.
    """

    def __init__(
        self,
        nout: int,
        init: Any,
        init_inner: Any = None,
        activation: Transform | None = None,
        batch_norm: bool = False,
        reset_cells: bool = True,
        return_sequence: bool = True,
        backward: bool = False,
        sum_out: bool = False,
        concat_out: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.sum_out = checked_flag(sum_out, "sum_out")
        self.concat_out = checked_flag(concat_out, "concat_out")
        if sum_out and concat_out:
            raise user_error("choose one of sum_out and concat_out")
        self._axis = feature_axis()
        backward = checked_flag(backward, "backward")
        settings = nout, init, init_inner, activation, batch_norm, reset_cells, return_sequence
        self._layers = []
        for is_backward in (backward, not backward):
            direction = "backward" if is_backward else "forward"
            layer_name = f"{name}_{direction}" if name else None
            self._layers.append(Recurrent(*settings, is_backward, name=layer_name))

    def __call__(self, x: Any, init_state: Any = None) -> Any:
        """Run both layers. Each argument is one value for both, or a pair with one for each."""
        inputs = _for_both_directions(x, "the input")
        states = _for_both_directions(init_state, "init_state")
        outputs = [layer(x, state) for layer, x, state in zip(self._layers, inputs, states, strict=True)]
        if self.sum_out:
            return add_branches(*outputs)
        return concat_branches(outputs, self._axis) if self.concat_out else outputs


def _for_both_directions(value: Any, what: str) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(values) != 2:
        raise user_error(f"{what} must be one op, or one for each direction, not {value!r}")
    return values
