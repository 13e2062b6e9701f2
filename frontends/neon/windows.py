"""The shape, strides, padding and dilation of a layer's window, as settings for each named axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ngraph.frontends.graph.axes import Axis
from ngraph.frontends.graph.checks import unmatched, whole
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.shapes import amounts


class Window(NamedTuple):
    size: int
    stride: int
    dilation: int
    padding: Any

    @property
    def amounts(self) -> tuple[int, int]:
        """The padding before and after. It never depends on the input's length, which may be free."""
        if not isinstance(self.padding, str):
            return amounts(self.padding)
        reach = (self.size - 1) * self.dilation
        named = {
            "same": (reach // 2, reach - reach // 2),
            "valid": (0, 0),
            "causal": (reach, 0),
            "full": (reach, reach),
        }
        if self.padding not in named:
            raise user_error(f"unknown padding '{self.padding}'; give numbers, or one of {', '.join(named)}")
        return named[self.padding]


def _by_name(setting: Mapping[Any, Any]) -> dict[str, Any]:
    return {getattr(key, "name", key): value for key, value in setting.items()}


def sizes_of(shape: Any, names: str, what: str) -> dict[str, int]:
    """From a dict by axis, or a tuple for the last of the names."""
    if isinstance(shape, Sequence) and 0 < len(shape) <= len(names):
        shape = dict(zip(names[-len(shape) :], shape, strict=True))
    given = _by_name(shape) if isinstance(shape, Mapping) else {}
    if not given or not given.keys() <= set(names):
        listed = ", ".join(names)
        raise user_error(
            f"{what} must be a tuple for the last of {listed}, or a dict by those, not {shape!r}"
        )
    return {name: whole(given[name], f"each length in {what}") for name in names if name in given}


def _for_each(setting: Any, names: Sequence[str], default: int, what: str) -> list[Any]:
    if isinstance(setting, Mapping):
        given = _by_name(setting)
        if all(name in names or (name in ("C", "D", "H", "W") and n == default) for name, n in given.items()):
            return [given.get(name, default) for name in names]
    elif isinstance(setting, str) or not isinstance(setting, Sequence):
        return [setting] * len(names)
    elif len(setting) == len(names):
        return list(setting)
    raise user_error(f"{what} must be one value, or one for each of {', '.join(names)}, not {setting!r}")


def windows_of(sizes: Mapping[str, int], strides: Any, padding: Any, dilation: Any = 1) -> dict[str, Window]:
    names = list(sizes)
    each = zip(
        sizes.values(),
        (whole(n, "a stride") for n in _for_each(strides, names, 1, "strides")),
        (whole(n, "a dilation") for n in _for_each(dilation, names, 1, "dilation")),
        _for_each(padding, names, 0, "padding"),
        strict=True,
    )
    windows = dict(zip(names, map(Window._make, each), strict=True))
    for window in windows.values():
        _ = window.amounts  # Bad padding is refused where the layer is made.
    return windows


def windows_over(x: Op, windows: Mapping[str, Window]) -> dict[Axis, Window]:
    """By x's own axes. It may lack one along which the window is 1 long."""
    for name, window in windows.items():
        if name not in x.axes.names and window.size > 1:
            problem = f"the window slides along axis '{name}', which the input lacks"
            raise unmatched(problem, {"input": x}, "Name the input's axes with ng.map_roles.")
    return {axis: window for name, window in windows.items() for axis in x.axes.find_by_name(name)}


def check_fit(x: Op, windows: Mapping[Axis, Window]) -> None:
    for axis, window in windows.items():
        span, padding = (window.size - 1) * window.dilation + 1, sum(window.amounts)
        if axis.length is not None and span > axis.length + padding:
            room = f"{axis.length + padding} with its padding" if padding else axis.length
            problem = f"the window spans {span} along axis '{axis.name}', but the input has only {room}"
            raise unmatched(problem, {"input": x}, "Use a smaller window, more padding or a larger input.")
