"""Learning rates that change with the iteration, by Caffe's and PyTorch's formulas or by any function."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import ngraph as ng
from ngraph.frontends.graph.checks import check_function, checked_int
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import SCHEDULE_STEP, Computed, Op
from ngraph.frontends.neon.arguments import finite, not_negative, positive
from ngraph.support.arguments import is_among
from ngraph.support.dtypes import F64
from ngraph.support.errors import ArgumentError

POLICIES: dict[str, Callable[..., Any]] = {
    "fixed": lambda base_lr: base_lr,
    "step": lambda i, base_lr, gamma, stepsize: base_lr * gamma ** (i // stepsize),
    "schedule": lambda i, base_lr, gamma, schedule: (
        base_lr * gamma ** sum(ng.greater_equal(i, start, F64) for start in schedule)
    ),
    "exp": lambda i, base_lr, gamma: base_lr * gamma**i,
    "inv": lambda i, base_lr, gamma, power: base_lr * (1 + gamma * i) ** -power,
    "poly": lambda i, base_lr, max_iter, power: base_lr * ng.maximum(1 - i / max_iter, 0) ** power,
    "sigmoid": lambda i, base_lr, gamma, stepsize: base_lr * ng.sigmoid(gamma * (i - stepsize)),
    "cosine": lambda i, base_lr, max_iter, min_lr=0: (
        min_lr + (base_lr - min_lr) * (1 + ng.cos(math.pi * ng.minimum(i / max_iter, 1))) / 2
    ),
    "provided": lambda base_lr: base_lr,
}
"""Each policy's formula. Its arguments name the policy's parameters, and `i` is the float64 iteration."""

ALIASES = {
    "step": "stepsize",
    "step_size": "stepsize",
    "stepvalue": "schedule",
    "lr_placeholder": "base_lr",
}
"""Other names that Caffe and Nervana Graph have for the parameters."""


def checked_scalar(value: Any, what: str) -> Op | float:
    """Return a scalar op as it is, or a number of at least 0 as a float."""
    if not isinstance(value, Op):
        return not_negative(value, what)
    if value.axes:
        raise user_error(f"{what} must be a scalar, but has the axes {value.axes}")
    return value


def _checked_rate(value: Any, what: str) -> Any:
    """Return a number, a scalar op, or a function of the step."""
    if not callable(value):
        return checked_scalar(value, what)
    check_function(value, what, 1)
    return value


def _trace_rate(function: Callable[[Op], Any], i: Op) -> Op | float:
    """Call a user's function of the step, and explain the failure of one that takes the step for a number."""
    step = Computed(SCHEDULE_STEP, [i], i.axes, i.dtype, lambda build, value: value)
    try:
        rate = function(step)
    except (TypeError, LookupError, ArgumentError) as error:
        raise user_error(
            f"the learning-rate function failed: {error}\n"
            "It is called once, and its step is an op that has no value until the graph runs. "
            "Write ng.where(step < 100, a, b) in place of `if`, ng.minimum and ng.maximum in place of "
            "min and max, and ng.cos, ng.exp or ng.sqrt in place of the functions of math or NumPy."
        ) from error
    return checked_scalar(rate, "the learning-rate function's result")


def _checked_iterations(value: Any, what: str) -> list[int]:
    if not np.iterable(value):
        raise user_error(f"{what} must be a list of iterations, not {value!r}")
    return [checked_int(each, f"each iteration in {what}", least=0) for each in value]


PARAMETER_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "base_lr": _checked_rate,
    "min_lr": not_negative,
    "gamma": finite,
    "power": finite,
    "stepsize": positive,
    "max_iter": positive,
    "schedule": _checked_iterations,
}


class Policy:
    """A learning rate as a function of the iteration, made from a number, an op, a function or a dict."""

    def __init__(self, rate: Any) -> None:
        if not isinstance(rate, Mapping):
            rate = {"name": "fixed", "base_lr": _checked_rate(rate, "learning_rate")}
        # An alias wins over the standard name, so that `lr_placeholder` overrides a `base_lr` beside it.
        given = {key: value for key, value in rate.items() if key not in ALIASES}
        given |= {ALIASES[key]: value for key, value in rate.items() if key in ALIASES}
        name = given.pop("name", None)
        if not is_among(name, POLICIES):
            raise user_error(f"a learning-rate policy's 'name' is one of {', '.join(POLICIES)}, not {name!r}")
        self._warmup = checked_int(given.pop("warmup", 0), "warmup", least=0)
        self._formula = POLICIES[name]
        arguments = inspect.signature(self._formula).parameters
        self._formula_reads_iteration = "i" in arguments
        taken = [key for key in arguments if key != "i"]
        needed = [key for key in taken if arguments[key].default is inspect.Parameter.empty]
        usage = f"it takes {', '.join(taken)}, and optionally warmup"
        if unknown := [key for key in given if key not in PARAMETER_CHECKS]:
            raise user_error(f"the policy '{name}' has no parameter {unknown[0]!r}; {usage}")
        if missing := [key for key in needed if key not in given]:
            raise user_error(f"the policy '{name}' needs {missing[0]!r}; {usage}")
        self._parameters = {key: PARAMETER_CHECKS[key](given[key], key) for key in taken if key in given}
        is_function = callable(self._parameters["base_lr"])
        self.reads_iteration = self._formula_reads_iteration or is_function or self._warmup > 0

    def __call__(self, iteration: Any) -> Op | float:
        arguments = dict(self._parameters)
        if not self.reads_iteration:
            fixed: Op | float = self._formula(**arguments)
            return fixed
        i = ng.cast(iteration, F64)
        if callable(arguments["base_lr"]):
            arguments["base_lr"] = _trace_rate(arguments["base_lr"], i)
        if self._formula_reads_iteration:
            arguments["i"] = i
        rate: Op | float = self._formula(**arguments)
        # The ramp starts above zero, so that the first update is not wasted.
        return rate * ng.minimum((i + 1) / self._warmup, 1) if self._warmup else rate
