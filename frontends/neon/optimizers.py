"""Optimisers, by PyTorch's formulas. An update is elementwise ops, which the compiler fuses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from types import MappingProxyType
from typing import Any, TypedDict, Unpack

import numpy as np

import ngraph as ng
from ngraph.frontends.graph.checks import flag
from ngraph.frontends.graph.elementwise import widen
from ngraph.frontends.graph.leaves import Tensor, operand
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.arguments import below_one, fraction, not_negative, positive
from ngraph.frontends.neon.policies import Policy, scalar
from ngraph.frontends.neon.settings import Configured
from ngraph.support.dtypes import F64, I64, widened

Writes = dict[Op, Op]
"""The next value of each kept tensor."""


class Options(TypedDict, total=False):
    gradient_clip_norm: float | None
    gradient_clip_value: float | None
    weight_clip_value: float | None
    iteration: Op | int | None


def _limit(value: float | None, what: str) -> float | None:
    return None if value is None else positive(value, what)


def _clipped(x: Op, limit: float | None) -> Op:
    return x if limit is None else ng.minimum(ng.maximum(x, -limit), limit)


def _chosen(cost: Op, variables: Op | Iterable[Op] | None) -> list[Op]:
    given = cost.variables() if variables is None else variables
    listed = list(given) if np.iterable(given) else [given]
    for each in listed:
        if not isinstance(each, Tensor):
            raise user_error(f"an optimiser updates variables, not {each!r}")
    if not listed:
        raise user_error("there are no variables to update")
    return sorted(set(listed), key=lambda op: op._number)  # A set must not make the program vary.


class Optimizer(Configured):
    """It keeps one state for each variable, whichever of its updates runs."""

    def __init__(
        self,
        learning_rate: Any,
        *,
        gradient_clip_norm: float | None = None,
        gradient_clip_value: float | None = None,
        weight_clip_value: float | None = None,
        iteration: Op | int | None = None,
    ) -> None:
        Policy(learning_rate)  # A bad one is refused at the line that gives it.
        is_policy = isinstance(learning_rate, Mapping)
        self.learning_rate = MappingProxyType(dict(learning_rate)) if is_policy else learning_rate
        self.gradient_clip_norm = _limit(gradient_clip_norm, "gradient_clip_norm")
        self.gradient_clip_value = _limit(gradient_clip_value, "gradient_clip_value")
        self.weight_clip_value = _limit(weight_clip_value, "weight_clip_value")
        self.iteration = None if iteration is None else scalar(iteration, "iteration")
        self._kept: dict[tuple[str, Op | None], Op] = {}

    def __call__(self, cost: Op, variables: Op | Iterable[Op] | None = None) -> Op:
        """One step down `sum(cost) / N`. Every new value comes from the state as it was."""
        cost = operand(cost)
        chosen = _chosen(cost, variables)
        writes: Writes = {}
        policy = Policy(self.learning_rate)
        iteration = self.iteration
        if iteration is None and policy.reads_iteration:
            iteration = self._count(None, writes)
        rate = policy(iteration)
        for variable, gradient in zip(chosen, self._gradients(cost, chosen), strict=True):
            scale = ng.cast(rate, gradient.dtype) if isinstance(rate, Op) else rate
            moved = variable - scale * self._direction(variable, gradient, writes)
            writes[variable] = _clipped(moved, self.weight_clip_value)
        return ng.doall(ng.assign(tensor, value) for tensor, value in writes.items())

    def _gradients(self, cost: Op, variables: list[Op]) -> list[Op]:
        total = ng.sum(widen(cost), out_axes=()) / ng.batch_size(cost)
        gradients = [widen(ng.deriv(total, variable)) for variable in variables]
        if self.gradient_clip_norm is not None:
            norm = ng.sqrt(reduce(ng.add, (ng.squared_L2(each, out_axes=()) for each in gradients)))
            scale = ng.minimum(self.gradient_clip_norm / (norm + 1e-6), 1)
            gradients = [each * ng.cast(scale, each.dtype) for each in gradients]
        return [_clipped(gradient, self.gradient_clip_value) for gradient in gradients]

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        """What the rate multiplies. The next values of the optimiser's own tensors go in `writes`."""
        raise NotImplementedError

    def _tensor(self, name: str, variable: Op | None, axes: Any, dtype: Any) -> Op:
        if (name, variable) not in self._kept:
            tensor = self._kept[name, variable] = ng.persistent_tensor(axes, dtype, 0).named(name)
            tensor.metadata["optimizer"] = self
            if variable is not None:
                tensor.metadata["variable"] = variable
        return self._kept[name, variable]

    def _advanced(self, name: str, variable: Op, writes: Writes, rule: Callable[[Op], Op]) -> Op:
        """The next value of a tensor that is shaped like the variable, and starts at zero."""
        tensor = self._tensor(name, variable, variable.axes, widened(variable.dtype))
        writes[tensor] = rule(tensor)
        return writes[tensor]

    def _count(self, variable: Op | None, writes: Writes) -> Op:
        """How many updates came before this one, of the variable or of any."""
        step = self._tensor("step", variable, (), I64)
        writes[step] = step + 1
        return step


class GradientDescentMomentum(Optimizer):
    """Gradient descent, with optional momentum and weight decay."""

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
        self.wdecay, self.nesterov = not_negative(wdecay, "wdecay"), flag(nesterov, "nesterov")

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        g = gradient + self.wdecay * widen(variable) if self.wdecay else gradient
        if not self.momentum_coef:
            return g
        velocity = self._advanced("velocity", variable, writes, lambda v: self.momentum_coef * v + g)
        return g + self.momentum_coef * velocity if self.nesterov else velocity


def _averaging(decay: float, latest: Op) -> Callable[[Op], Op]:
    return lambda average: decay * average + (1 - decay) * latest


class RMSProp(Optimizer):
    """Divides each gradient by the root of a moving average of its square."""

    def __init__(
        self,
        decay_rate: float = 0.95,
        learning_rate: Any = 0.002,
        epsilon: float = 1e-6,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.decay_rate, self.epsilon = fraction(decay_rate, "decay_rate"), not_negative(epsilon, "epsilon")

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        rule = _averaging(self.decay_rate, ng.square(gradient))
        return gradient / (ng.sqrt(self._advanced("mean_square", variable, writes, rule)) + self.epsilon)


class Adam(Optimizer):
    """Steps by a moving average of the gradient, over the root of one of its square."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1, self.beta_2 = below_one(beta_1, "beta_1"), below_one(beta_2, "beta_2")
        self.epsilon = not_negative(epsilon, "epsilon")

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        steps = ng.cast(self._count(variable, writes) + 1, F64)  # 1 - 0.999 loses digits in float32.

        def unbiased(name: str, beta: float, latest: Op) -> Op:
            average = self._advanced(name, variable, writes, _averaging(beta, latest))
            return average * ng.cast(1 / (1 - beta**steps), gradient.dtype)

        mean = unbiased("mean", self.beta_1, gradient)
        return mean / (ng.sqrt(unbiased("mean_square", self.beta_2, ng.square(gradient))) + self.epsilon)


class Adagrad(Optimizer):
    """Divides each gradient by the root of the sum of its squares so far."""

    def __init__(self, learning_rate: Any = 0.001, epsilon: float = 1e-8, **options: Unpack[Options]) -> None:
        super().__init__(learning_rate, **options)
        self.epsilon = not_negative(epsilon, "epsilon")

    def _direction(self, variable: Op, gradient: Op, writes: Writes) -> Op:
        total = self._advanced("sum_of_squares", variable, writes, lambda s: s + ng.square(gradient))
        return gradient / (ng.sqrt(total) + self.epsilon)
