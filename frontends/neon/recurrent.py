"""Recurrent layers. One product projects all the steps' inputs, and a scan along REC does one more a step."""

from __future__ import annotations

from typing import Any, ClassVar

import ngraph as ng
from ngraph.frontends.graph.axes import Axes, Axis
from ngraph.frontends.graph.checks import flag, unmatched, whole
from ngraph.frontends.graph.leaves import operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.matching import renamed
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.activations import Logistic, Tanh, Transform, as_transform
from ngraph.frontends.neon.containers import added, joined
from ngraph.frontends.neon.initializers import not_an_activation
from ngraph.frontends.neon.layer import Layer, feature_axis
from ngraph.frontends.neon.normalization import BatchNorm


class Recurrent(Layer):
    """`h = activation(W x + b + U h)`. The output has a fresh axis, then REC, then N."""

    _states: ClassVar[tuple[str, ...]] = ("hidden",)
    _gate_count: ClassVar[int | None] = None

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
        self._units = Axes(feature_axis(whole(nout, "nout")))
        self._gates = None if self._gate_count is None else Axis(self._gate_count)
        self.init, self.init_inner = (
            init,
            init if init_inner is None else not_an_activation(init_inner, "init_inner"),
        )
        self.activation = as_transform(activation)
        self._batch_norm = self._part(BatchNorm()) if flag(batch_norm, "batch_norm") else None
        self.reset_cells, self.backward = flag(reset_cells, "reset_cells"), flag(backward, "backward")
        self.return_sequence = flag(return_sequence, "return_sequence")
        self._first_shapes: dict[str, tuple[int | None, ...]] = {}

    def __call__(self, x: Op, init_state: Any = None) -> Any:
        return self._run(operand(x), init_state, 1)[0]

    def _bias(self) -> Op:
        return self._tensor("bias", Axes(self._gates) + self._units, 0)

    def _step(self, states: list[Op], from_input: Op, from_hidden: Op) -> list[Op]:
        return [self.activation(from_input + from_hidden)]

    def _run(self, x: Op, init_state: Any, returned: int) -> list[Op]:
        """The first few of the states, at every step or at the last."""
        time = x.axes.recurrent_axis()
        if time is None:
            remedy = "Name its time axis so with ng.map_roles."
            raise unmatched("a recurrent layer's input needs the axis 'REC'", {"input": x}, remedy)
        inputs = self._project("weight", x, self._units, self.init, self._gates)
        inputs = (self._batch_norm(inputs) if self._batch_norm else inputs) + self._bias()
        axes = self._units + x.axes.batch_axes()
        carried = [] if self.reset_cells else [self._carried(name, axes) for name in self._states]
        zeros = [ng.constant(0, axes) for _ in self._states]
        first = (carried or zeros) if init_state is None else self._given(init_state, axes)

        def step(states: list[Op], from_input: Op) -> tuple[list[Op], list[Op]]:
            from_hidden = self._project(
                "recurrent_weight", states[0], self._units, self.init_inner, self._gates
            )
            states = self._step(states, from_input, from_hidden)
            return states, states[: returned if self.return_sequence else 0]

        last, steps = ng.scan(step, [ng.cast(s, inputs.dtype) for s in first], inputs, time, self.backward)
        order = self._units + time + x.axes.batch_axes()
        outputs = [ng.axes_with_order(y, order) for y in steps] or last[:returned]
        updates = [ng.assign(kept, state) for kept, state in zip(carried, last, strict=False)]
        return [ng.sequential([*updates, y]) for y in outputs] if updates else outputs

    def _carried(self, name: str, axes: Axes) -> Op:
        """Training and inference follow different streams, as do batches of different lengths."""
        name = f"inference_{name}" if Layer.inference_mode else name
        if self._first_shapes.setdefault(name, axes.lengths) != axes.lengths:
            name = "_".join(map(str, [name, *axes.lengths[1:]]))
        state = self._tensor(name, axes, 0, make=ng.persistent_tensor)
        state.metadata["carried"] = True
        return state

    def _given(self, init_state: Any, axes: Axes) -> list[Op]:
        given = list(init_state) if isinstance(init_state, list | tuple) else [init_state]
        if len(given) != len(self._states):
            raise user_error(f"init_state must be ({', '.join(self._states)}), not {init_state!r}")
        states = []
        for state in map(operand, given):
            features = state.axes.feature_axes()
            if features.lengths not in ((), axes.lengths[:1]) or state.axes - features - axes:
                remedy = "Give it one axis of length nout, and N if it differs between samples."
                raise unmatched("init_state does not fit", {"init_state": state, "state": axes}, remedy)
            states.append(ng.broadcast(renamed(state, dict.fromkeys(features, axes[0])), axes))
        return states


class Gated(Recurrent):
    """Each weight has a leading axis of gates. The activations are by default tanh and the logistic."""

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

    def _split(self, x: Op) -> list[Op]:
        return [ng.slice_along_axis(x, Axes(self._gates), gate) for gate in range(self._gate_count or 0)]


class LSTM(Gated):
    """The gates are input, forget, candidate and output."""

    _states = ("hidden", "cell")
    _gate_count = 4

    def __call__(self, x: Op, init_state: Any = None, return_cell_state: bool = False) -> Any:
        """`init_state` is a pair (hidden, cell), and so is the result with `return_cell_state`."""
        outputs = self._run(operand(x), init_state, 2 if flag(return_cell_state, "return_cell_state") else 1)
        return tuple(outputs) if return_cell_state else outputs[0]

    def _step(self, states: list[Op], from_input: Op, from_hidden: Op) -> list[Op]:
        i, f, g, o = self._split(from_input + from_hidden)
        cell = self.gate_activation(f) * states[1] + self.gate_activation(i) * self.activation(g)
        return [self.gate_activation(o) * self.activation(cell), cell]


class GRU(Gated):
    """The gates are reset, update and candidate. A fourth row of the bias goes inside the reset."""

    _gate_count = 3

    def _bias(self) -> Op:
        assert self._gates is not None
        return self._tensor("bias", Axis(4, self._gates.name) + self._units, 0)[:3]

    def _step(self, states: list[Op], from_input: Op, from_hidden: Op) -> list[Op]:
        (xr, xz, xn), (hr, hz, hn) = self._split(from_input), self._split(from_hidden)
        reset, update = self.gate_activation(xr + hr), self.gate_activation(xz + hz)
        candidate = self.activation(xn + reset * (hn + self.tensors["bias"][3]))
        return [candidate + update * (states[0] - candidate)]


class BiRNN(Layer):
    """Two `Recurrent` layers that run in opposite directions. Their outputs are listed, summed or joined."""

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
        self.sum_out, self.concat_out = flag(sum_out, "sum_out"), flag(concat_out, "concat_out")
        if sum_out and concat_out:
            raise user_error("choose one of sum_out and concat_out")
        self._axis, backward = feature_axis(), flag(backward, "backward")
        settings = nout, init, init_inner, activation, batch_norm, reset_cells, return_sequence
        self._layers = [
            Recurrent(*settings, back, name=name and f"{name}_{'backward' if back else 'forward'}")
            for back in (backward, not backward)
        ]

    def __call__(self, x: Any, init_state: Any = None) -> Any:
        """Each argument is for both directions, or is a pair with one for each."""
        each = zip(self._layers, _pair(x, "the input"), _pair(init_state, "init_state"), strict=True)
        outputs = [layer(given, state) for layer, given, state in each]
        if self.sum_out:
            return added(*outputs)
        return joined(outputs, self._axis) if self.concat_out else outputs


def _pair(value: Any, what: str) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(values) != 2:
        raise user_error(f"{what} must be one op, or one for each direction, not {value!r}")
    return values
