"""Refusing a change to a layer's or an optimiser's settings that would have no effect."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable
from functools import wraps
from typing import Any

from ngraph.frontends.graph.locations import user_error

_CHANGEABLE = ("name",)
"""A checkpoint reads a layer's name when it is set up, so that may still change after a call."""


def _is_neons(kind: type) -> bool:
    return kind.__module__.startswith(f"{__package__}.")


def _noting_settings(init: Callable[..., None]) -> Callable[..., None]:
    @wraps(init)
    def wrapper(self: Configured, /, *positional: Any, **named: Any) -> None:
        before = set(vars(self))
        init(self, *positional, **named)
        self._settings |= vars(self).keys() - before
        is_outermost = type(self).__init__ is wrapper
        self._is_made = is_outermost and _is_neons(type(self))

    return wrapper


def _freezing(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def wrapper(self: Configured, /, *positional: Any, **named: Any) -> Any:
        result = call(self, *positional, **named)
        self._is_called = True
        return result

    return wrapper


class _Watching(ABCMeta):
    """It makes each of neon's own classes note when an object is made, and when it is called."""

    def __init__(cls, *definition: Any, **options: Any) -> None:
        super().__init__(*definition, **options)
        for method, wrapped in (("__init__", _noting_settings), ("__call__", _freezing)):
            if _is_neons(cls) and method in vars(cls):
                setattr(cls, method, wrapped(vars(cls)[method]))


class Configured(metaclass=_Watching):
    """An object whose public attributes are read when it is called to build a graph, and so then freeze.

    The attributes that a user's subclass adds are its own affair.
    """

    _settings: frozenset[str] = frozenset()
    _is_made = _is_called = False

    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(self).__name__
        is_guarded = not name.startswith("_") and name not in _CHANGEABLE
        if is_guarded and name in self._settings and self._is_called:
            remedy = f"make a new {kind}, and build the graph again"
            if name == "learning_rate":
                remedy = "to change it between steps, give a policy or a scalar placeholder as the rate"
            raise user_error(f"cannot set {name}: this {kind} has already built it into a graph; {remedy}")
        if is_guarded and name not in self._settings and self._is_made:
            raise user_error(
                f"a {kind} does not read an attribute '{name}'; give its settings when you make it"
            )
        super().__setattr__(name, value)
