"""One step of each recurrent cell: the simple RNN, the GRU and the LSTM.

The arithmetic uses only Python's operators, so it serves any front end's values, such as `Expr`s or graph
ops. The caller passes in the activations, and does the matrix products, since formats differ in their weight
layout and gate order. A gate's "total" is what goes into its activation: W x + R h + bias.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, Self, TypeAlias, TypeVar


class _Arithmetic(Protocol):
    """A tensor with the elementwise operators that the cells use."""

    def __add__(self, other: Self, /) -> Self: ...

    def __mul__(self, other: Self, /) -> Self: ...

    def __rsub__(self, other: int, /) -> Self: ...


Tensor = TypeVar("Tensor", bound=_Arithmetic)
Activation: TypeAlias = Callable[[Tensor], Tensor]


def rnn_step(from_input: Tensor, from_hidden: Tensor, activation: Activation[Tensor]) -> Tensor:
    """Return a simple RNN's next hidden state, given W x + bias and R h."""
    return activation(from_hidden + from_input)


# The GRU.


class GruTotals(NamedTuple, Generic[Tensor]):
    """The totals of a GRU's gates, and the part of its candidate's total that comes from the input."""

    update: Tensor
    reset: Tensor
    candidate_input: Tensor


class GruStep(NamedTuple, Generic[Tensor]):
    """A GRU's activated gates and candidate, and its next hidden state."""

    update: Tensor
    reset: Tensor
    candidate: Tensor
    hidden: Tensor


def gru_step_reset_before(
    hidden: Tensor,
    totals: GruTotals[Tensor],
    project: Callable[[Tensor], Tensor],
    gate_activation: Activation[Tensor],
    activation: Activation[Tensor],
) -> GruStep[Tensor]:
    """Take a step of the original GRU, which resets the state before `project` multiplies it by R."""
    return _gru_step(hidden, totals, lambda reset: project(reset * hidden), gate_activation, activation)


def gru_step_reset_after(
    hidden: Tensor,
    totals: GruTotals[Tensor],
    projected: Tensor,
    gate_activation: Activation[Tensor],
    activation: Activation[Tensor],
) -> GruStep[Tensor]:
    """Take a step of cuDNN's GRU, which resets `projected`: the candidate's R h, plus a bias of its own."""
    return _gru_step(hidden, totals, lambda reset: reset * projected, gate_activation, activation)


def _gru_step(
    hidden: Tensor,
    totals: GruTotals[Tensor],
    recurrent_term: Callable[[Tensor], Tensor],
    gate_activation: Activation[Tensor],
    activation: Activation[Tensor],
) -> GruStep[Tensor]:
    """Take a step, where `recurrent_term(reset gate)` gives the state's part of the candidate's total."""
    update = gate_activation(totals.update)
    reset = gate_activation(totals.reset)
    candidate = activation(totals.candidate_input + recurrent_term(reset))
    return GruStep(update, reset, candidate, (1 - update) * candidate + update * hidden)


# The LSTM.


class LstmTotals(NamedTuple, Generic[Tensor]):
    """The totals of an LSTM's gates and candidate, without any peepholes."""

    input: Tensor
    forget: Tensor
    candidate: Tensor
    output: Tensor


class Peepholes(NamedTuple, Generic[Tensor]):
    """The weights, one for each unit, with which each of an LSTM's gates sees the cell state."""

    input: Tensor
    forget: Tensor
    output: Tensor


class LstmStep(NamedTuple, Generic[Tensor]):
    """An LSTM's activated gates and candidate, and its next states."""

    input: Tensor
    forget: Tensor
    candidate: Tensor
    output: Tensor
    cell: Tensor
    activated_cell: Tensor
    hidden: Tensor


def lstm_step(
    cell: Tensor,
    totals: LstmTotals[Tensor],
    gate_activation: Activation[Tensor],
    candidate_activation: Activation[Tensor],
    cell_activation: Activation[Tensor],
    peepholes: Peepholes[Tensor] | None = None,
    couples_gates: bool = False,
    clip_cell: Callable[[Tensor], Tensor] | None = None,
) -> LstmStep[Tensor]:
    """Take a step of an LSTM, from its previous cell state.

    With `couples_gates`, the forget gate is 1 less the input gate. `clip_cell` bounds the new cell state. To
    clip the totals instead, as ONNX does, pass activations that clip their argument.
    """
    input_total = totals.input
    forget_total = totals.forget
    if peepholes is not None:
        input_total = input_total + cell * peepholes.input
        forget_total = forget_total + cell * peepholes.forget
    input_gate = gate_activation(input_total)
    forget_gate = 1 - input_gate if couples_gates else gate_activation(forget_total)

    retained = forget_gate * cell
    candidate = candidate_activation(totals.candidate)
    new_cell = retained + input_gate * candidate
    if clip_cell is not None:
        new_cell = clip_cell(new_cell)

    # Unlike the other gates, the output gate sees the new cell state.
    output_total = totals.output
    if peepholes is not None:
        output_total = output_total + new_cell * peepholes.output
    output_gate = gate_activation(output_total)
    activated_cell = cell_activation(new_cell)
    hidden = output_gate * activated_cell
    return LstmStep(input_gate, forget_gate, candidate, output_gate, new_cell, activated_cell, hidden)
