"""Learning rates that change with the iteration, by Caffe's formulas."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import ngraph as ng
from ngraph.frontends.graph.checks import whole
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.neon.arguments import finite, not_negative, positive
from ngraph.support.arguments import is_among
from ngraph.support.dtypes import F64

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
    "provided": lambda base_lr: base_lr,
}
"""Each is a function of the parameters that it names, and of the iteration `i` as a float64 op."""

SPELLINGS = {
    "step": "stepsize",
    "step_size": "stepsize",
    "stepvalue": "schedule",
    "lr_placeholder": "base_lr",
}


def scalar(value: Any, what: str) -> Op | float:
    if not isinstance(value, Op):
        return not_negative(value, what)
    if value.axes:
        raise user_error(f"{what} must be a scalar, but has the axes {value.axes}")
    return value


def _iterations(value: Any, what: str) -> list[int]:
    if not np.iterable(value):
        raise user_error(f"{what} must be a list of iterations, not {value!r}")
    return [whole(each, f"each iteration in {what}", 0) for each in value]


PARAMETERS: dict[str, Callable[[Any, str], Any]] = {
    "base_lr": scalar,
    "gamma": finite,
    "power": finite,
    "stepsize": positive,
    "max_iter": positive,
    "schedule": _iterations,
}


class Policy:
    """From a number, a scalar op, or a dict with a policy's `name` and its parameters."""

    def __init__(self, rate: Any) -> None:
        if not isinstance(rate, Mapping):
            rate = {"name": "fixed", "base_lr": scalar(rate, "learning_rate")}
        # A provided rate wins over a base_lr that stands beside it.
        given = {SPELLINGS.get(key, key): rate[key] for key in sorted(rate, key=lambda key: key in SPELLINGS)}
        name = given.pop("name", None)
        if not is_among(name, POLICIES):
            raise user_error(f"a learning-rate policy's 'name' is one of {', '.join(POLICIES)}, not {name!r}")
        self._formula = POLICIES[name]
        needed = list(inspect.signature(self._formula).parameters)
        self.reads_iteration, needed = "i" in needed, [key for key in needed if key != "i"]
        for problem, keys in (
            ("has no parameter", [key for key in given if key not in PARAMETERS]),
            ("needs", [key for key in needed if key not in given]),
        ):
            if keys:
                raise user_error(f"the policy '{name}' {problem} {keys[0]!r}; it takes {', '.join(needed)}")
        self._parameters = {key: PARAMETERS[key](given[key], key) for key in needed}

    def __call__(self, iteration: Any) -> Op | float:
        counted = {"i": ng.cast(iteration, F64)} if self.reads_iteration else {}
        rate: Op | float = self._formula(**counted, **self._parameters)
        return rate
