"""Refusing a change to a layer's or an optimiser's settings that would have no effect.

Settings are read only while a graph is built, so `optimizer.learning_rate = 0.1` afterwards would be silently
ignored. A metaclass wraps `__init__` and `__call__` in each of neon's classes, to learn which attributes are
settings and when they have been used.
"""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable
from functools import wraps
from typing import Any

from ngraph.frontends.graph.locations import user_error

_CHANGEABLE = ("name",)
"""The settings that may change after a call. A name affects only checkpoints that are set up later."""


def _is_neon_class(cls: type) -> bool:
    return cls.__module__.startswith(f"{__package__}.")


def _recording_init(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap an `__init__` so that it records the attributes that it sets as the object's settings."""

    @wraps(init)
    def wrapper(self: Configured, /, *positional: Any, **named: Any) -> None:
        before = set(vars(self))
        init(self, *positional, **named)
        self._settings |= vars(self).keys() - before
        # A base class's `__init__` returns before the subclass has set its attributes, so it must not seal.
        is_outermost = type(self).__init__ is wrapper
        self._is_sealed = is_outermost and _is_neon_class(type(self))

    return wrapper


def _recording_call(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a `__call__` so that it records that the settings have been used."""

    @wraps(call)
    def wrapper(self: Configured, /, *positional: Any, **named: Any) -> Any:
        result = call(self, *positional, **named)
        self._was_called = True
        return result

    return wrapper


class _RecordingMeta(ABCMeta):
    """The metaclass that wraps `__init__` and `__call__` in neon's own classes, but not in a user's."""

    def __init__(cls, *definition: Any, **options: Any) -> None:
        super().__init__(*definition, **options)
        if not _is_neon_class(cls):
            return
        for method, wrap in (("__init__", _recording_init), ("__call__", _recording_call)):
            if method in vars(cls):
                setattr(cls, method, wrap(vars(cls)[method]))


class Configured(metaclass=_RecordingMeta):
    """An object whose public attributes are read when it is called to build a graph, and so then freeze.

    The attributes that a user's subclass adds are not guarded.
    """

    _settings: frozenset[str] = frozenset()
    _is_sealed = False
    """Whether the object is fully made, and of one of neon's own classes, so a new attribute is a typo."""
    _was_called = False

    def __setattr__(self, name: str, value: Any) -> None:
        class_name = type(self).__name__
        is_guarded = not name.startswith("_") and name not in _CHANGEABLE
        if is_guarded and name in self._settings and self._was_called:
            remedy = f"make a new {class_name}, and build the graph again"
            if name == "learning_rate":
                remedy = "to change it between steps, give a policy or a scalar placeholder as the rate"
            raise user_error(
                f"cannot set {name}: this {class_name} has already built it into a graph; {remedy}"
            )
        if is_guarded and name not in self._settings and self._is_sealed:
            raise user_error(
                f"a {class_name} does not read an attribute '{name}'; give its settings when you make it"
            )
        super().__setattr__(name, value)
