"""Optimisers, by PyTorch's formulas. An update is elementwise ops, which the compiler fuses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from types import MappingProxyType
from typing import Any, TypedDict, Unpack

import numpy as np

import ngraph as ng
from ngraph.frontends.graph.checks import check_function, checked_flag, checked_int
from ngraph.frontends.graph.elementwise import widen
from ngraph.frontends.graph.leaves import Tensor, as_operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op, in_creation_order
from ngraph.frontends.neon.arguments import below_one, fraction, not_negative, positive
from ngraph.frontends.neon.policies import Policy, checked_scalar
from ngraph.frontends.neon.settings import Configured
from ngraph.support.dtypes import BOOL, F64, I64, widened

_NORM_EPSILON = 1e-6
"""The number that PyTorch adds to a gradient's norm before dividing by it."""

Writes = dict[Op, Op]
"""The next value of each variable, and of each tensor of the optimiser's own state."""


class Options(TypedDict, total=False):
    """The keyword arguments that every optimiser takes."""

    gradient_clip_norm: float | None
    gradient_clip_value: float | None
    weight_clip_value: float | None
    iteration: Op | int | None
    accumulate: int


def _checked_limit(value: float | None, what: str) -> float | None:
    return None if value is None else positive(value, what)


def _clip(x: Op, limit: float | None) -> Op:
    return x if limit is None else ng.minimum(ng.maximum(x, -limit), limit)


def _checked_variables(given: Any, rule: str) -> list[Op]:
    """Return one variable or several as a list. `rule` starts the message for anything else."""
    listed = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    for each in listed:
        if not isinstance(each, Tensor):
            raise user_error(f"{rule}, not {each!r}")
    return listed


def _variables_to_update(cost: Op, variables: Op | Iterable[Op] | None) -> list[Op]:
    """Return the given variables, or else all that the cost depends on, in the order of their creation."""
    given = cost.variables() if variables is None else variables
    listed = _checked_variables(given, "an optimiser updates variables")
    if not listed:
        raise user_error("there are no variables to update")
    return in_creation_order(set(listed))  # The order of a set would make the program vary between runs.


class Optimizer(Configured):
    """The base of the optimisers. All the updates that one optimiser builds share its state."""

    def __init__(
        self,
        learning_rate: Any,
        *,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
        iteration: Op | int | None = None,
        accumulate: int = 1,
    ) -> None:
        Policy(learning_rate)  # This refuses a bad rate at the line that gives it.
        is_policy = isinstance(learning_rate, Mapping)
        self.learning_rate = MappingProxyType(dict(learning_rate)) if is_policy else learning_rate
        """A number, a scalar op, a function of the step, or a dict of a policy's `name` and parameters."""
        self.gradient_clip_norm = _checked_limit(gradient_clip_norm, "gradient_clip_norm")
        """The limit on the norm of all the gradients together, or None."""
        self.gradient_clip_value = _checked_limit(gradient_clip_value, "gradient_clip_value")
        """The limit on the magnitude of each element of a gradient, or None."""
        self.weight_clip_value = _checked_limit(weight_clip_value, "weight_clip_value")
        """The limit on the magnitude of each updated weight, or None."""
        self.iteration = None if iteration is None else checked_scalar(iteration, "iteration")
        """The iteration that a learning-rate policy reads, or None for the optimiser to count its steps."""
        self.accumulate = checked_int(accumulate, "accumulate")
        """The number of calls whose mean gradient makes one update."""
        self._state_tensors: dict[tuple[str, Op | None, frozenset[Op]], Op] = {}

    def __call__(self, cost: Op, variables: Op | Iterable[Op] | None = None) -> Op:
        """Return an op that takes one step to lower `sum(cost) / N`, where N is the batch size.

        variables: the variables to update, by default all that the cost depends on.

        Every new value is computed from the state as it was before the step.
        """
        cost = as_operand(cost)
        chosen = _variables_to_update(cost, variables)
        writes: Writes = {}
        policy = Policy(self.learning_rate)
        iteration = self.iteration
        if iteration is None and policy.reads_iteration:
            iteration = self._count_steps(None, writes)
        rate = policy(iteration)
        total = ng.sum(widen(cost), out_axes=()) / ng.batch_size(cost)
        gradients = [widen(ng.deriv(total, variable)) for variable in chosen]
        sums: Writes = {}
        is_due = None
        if self.accumulate > 1:
            gradients, is_due = self._accumulate(chosen, gradients, sums)
        for variable, gradient in zip(chosen, self._clip_gradients(gradients), strict=True):
            scale = ng.cast(rate, gradient.dtype) if isinstance(rate, Op) else rate
            moved = variable - scale * self._direction(variable, gradient, writes)
            writes[variable] = _clip(moved, self.weight_clip_value)
        if is_due is not None:
            writes = {tensor: ng.where(is_due, value, tensor) for tensor, value in writes.items()}
        return ng.doall(ng.assign(tensor, value) for tensor, value in (writes | sums).items())

    def _accumulate(self, variables: list[Op], gradients: list[Op], writes: Writes) -> tuple[list[Op], Op]:
        """Add the gradients to their running sums. Return their means, and whether this call updates."""
        # Each set of variables counts its own calls, or one of two alternating costs would never be due.
        scope = frozenset(variables)
        calls = self._state_tensor("calls", None, (), I64, scope)
        is_due = ng.greater_equal(calls + 1, self.accumulate, BOOL)
        writes[calls] = ng.where(is_due, 0, calls + 1)
        # A checkpoint from a run with a larger `accumulate` may hold more calls than this one's.
        count = calls + 1
        means = []
        for variable, gradient in zip(variables, gradients, strict=True):
            earlier = self._state_tensor("gradient_sum", variable, variable.axes, gradient.dtype, scope)
            total = earlier + gradient
            writes[earlier] = ng.where(is_due, 0, total)
            means.append(total / ng.cast(count, total.dtype))
        return means, is_due

    def _clip_gradients(self, gradients: list[Op]) -> list[Op]:
        """Limit the gradients' joint norm, and then their elements."""
        if self.gradient_clip_norm is not None:
            squared_norms = (ng.squared_L2(each, out_axes=()) for each in gradients)
            norm = ng.sqrt(reduce(ng.add, squared_norms))
            scale = ng.minimum(self.gradient_clip_norm / (norm + _NORM_EPSILON), 1)
            gradients = [each * ng.cast(scale, each.dtype) for each in gradients]
        return [_clip(gradient, self.gradient_clip_value) for gradient in gradients]

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        """Return the step that the learning rate multiplies, and add the optimiser's state to `writes`."""
        raise NotImplementedError

    def _state_tensor(
        self, name: str, variable: Op | None, axes: Any, dtype: Any, scope: frozenset[Op] = frozenset()
    ) -> Op:
        """Return the optimiser's tensor of that name for one variable, or for none. It starts as zeros.

        A tensor with a `scope` is shared only by the updates of exactly those variables.
        """
        key = (name, variable, scope)
        if key not in self._state_tensors:
            tensor = ng.persistent_tensor(axes, dtype, 0).named(name)
            self._state_tensors[key] = tensor
            # By these notes, a checkpoint names the tensor and knows that only training needs it.
            tensor.metadata["optimizer"] = self
            if variable is not None:
                tensor.metadata["variable"] = variable
        return self._state_tensors[key]

    def _update_state(self, name: str, variable: Op, writes: Writes, rule: Callable[[Op], Op]) -> Op:
        """Apply a rule to a state tensor that is shaped like the variable, and return its next value."""
        tensor = self._state_tensor(name, variable, variable.axes, widened(variable.dtype))
        writes[tensor] = rule(tensor)
        return writes[tensor]

    def _count_steps(self, variable: Op | None, writes: Writes) -> Op:
        """Advance a variable's step count, or for None the overall one. Return the count before this step."""
        step = self._state_tensor("step", variable, (), I64)
        writes[step] = step + 1
        return step


class GradientDescentMomentum(Optimizer):
    """Stochastic gradient descent, with optional momentum and weight decay.

    momentum_coef: the decay of the velocity, or 0 for no momentum.
    wdecay: the multiple of each variable that is added to its gradient.
    nesterov: whether to use Nesterov's momentum.
    """

    def __init__(
        self,
        learning_rate: Any,
        momentum_coef: float = 0,
        wdecay: float = 0,
        nesterov: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum_coef = not_negative(momentum_coef, "momentum_coef")
        self.wdecay = not_negative(wdecay, "wdecay")
        self.nesterov = checked_flag(nesterov, "nesterov")

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        if self.wdecay:
            gradient = gradient + self.wdecay * widen(variable)
        if not self.momentum_coef:
            return gradient
        velocity = self._update_state(
            "velocity", variable, writes, lambda v: self.momentum_coef * v + gradient
        )
        return gradient + self.momentum_coef * velocity if self.nesterov else velocity


def _moving_average(decay: float, latest: Op) -> Callable[[Op], Op]:
    """Return the rule that folds the latest value into an exponential moving average."""
    return lambda average: decay * average + (1 - decay) * latest


class RMSProp(Optimizer):
    """An optimiser that divides each gradient by the root of a moving average of its square.

    decay_rate: the decay of that average.
    epsilon: a number that is added to the root.
    """

    def __init__(
        self,
        decay_rate: float = 0.95,
        learning_rate: Any = 0.002,
        epsilon: float = 1e-6,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.decay_rate = fraction(decay_rate, "decay_rate")
        self.epsilon = not_negative(epsilon, "epsilon")

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        rule = _moving_average(self.decay_rate, ng.square(gradient))
        mean_square = self._update_state("mean_square", variable, writes, rule)
        return gradient / (ng.sqrt(mean_square) + self.epsilon)


class Adam(Optimizer):
    """An optimiser that steps by the gradient's moving average, divided by the root of its square's.

    beta_1, beta_2: the decays of those two averages, which are corrected for starting at zero.
    epsilon: a number that is added to the root.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1 = below_one(beta_1, "beta_1")
        self.beta_2 = below_one(beta_2, "beta_2")
        self.epsilon = not_negative(epsilon, "epsilon")

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        # The bias correction is in float64, since 1 - 0.999 loses digits in float32.
        steps = ng.cast(self._count_steps(variable, writes) + 1, F64)

        def unbiased(name: str, beta: float, latest: Op) -> Op:
            average = self._update_state(name, variable, writes, _moving_average(beta, latest))
            return average * ng.cast(1 / (1 - beta**steps), gradient.dtype)

        mean = unbiased("mean", self.beta_1, gradient)
        mean_square = unbiased("mean_square", self.beta_2, ng.square(gradient))
        return mean / (ng.sqrt(mean_square) + self.epsilon)


class AdamW(Adam):
    """`Adam` with decoupled weight decay, which shrinks the variables directly and not through the averages.

    weight_decay: the share of each variable that an update removes, for each unit of the learning rate.
    no_decay: the variables that do not decay, as a list, or as a function that is true of each of them.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
        no_decay: Iterable[Op] | Callable[[Op], bool] = (),
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **options)
        self.weight_decay = not_negative(weight_decay, "weight_decay")
        self._is_exempt: Callable[[Op], bool]
        if callable(no_decay):
            check_function(no_decay, "no_decay", 1)
            self._is_exempt = no_decay
        else:
            exempt = set(_checked_variables(no_decay, "no_decay lists variables, or is a function of one"))
            self._is_exempt = lambda variable: variable in exempt

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        direction = super()._direction(variable, gradient, writes)
        if checked_flag(self._is_exempt(variable), "the result of no_decay"):
            return direction
        return direction + self.weight_decay * widen(variable)


class Adagrad(Optimizer):
    """An optimiser that divides each gradient by the root of the sum of its squares so far.

    epsilon: a number that is added to the root.
    """

    def __init__(self, learning_rate: Any = 0.001, epsilon: float = 1e-8, **options: Unpack[Options]) -> None:
        super().__init__(learning_rate, **options)
        self.epsilon = not_negative(epsilon, "epsilon")

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        total = self._update_state("sum_of_squares", variable, writes, lambda s: s + ng.square(gradient))
        return gradient / (ng.sqrt(total) + self.epsilon)
