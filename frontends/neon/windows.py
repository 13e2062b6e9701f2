"""The shape, strides, padding and dilation of a layer's window, as settings for each named axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ngraph.frontends.graph.axes import Axis, name_of
from ngraph.frontends.graph.checks import axes_mismatch, checked_int, checked_padding
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op


class Window(NamedTuple):
    """A layer's window along one axis."""

    size: int
    stride: int
    dilation: int
    padding: Any
    """The padding as the user gave it: a number, a pair, or a name such as "same"."""

    @property
    def amounts(self) -> tuple[int, int]:
        """The padding before and after. It never depends on the input's length, which may be dynamic."""
        if not isinstance(self.padding, str):
            return checked_padding(self.padding)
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
    return {name_of(key): value for key, value in setting.items()}


def checked_sizes(shape: Any, names: str, what: str) -> dict[str, int]:
    """Return a window's sizes by axis, given a dict, or a tuple for the last of the letters in `names`."""
    if isinstance(shape, Sequence) and 0 < len(shape) <= len(names):
        shape = dict(zip(names[-len(shape) :], shape, strict=True))
    given = _by_name(shape) if isinstance(shape, Mapping) else {}
    if not given or not given.keys() <= set(names):
        listed = ", ".join(names)
        raise user_error(
            f"{what} must be a tuple for the last of {listed}, or a dict by those, not {shape!r}"
        )
    return {name: checked_int(given[name], f"each length in {what}") for name in names if name in given}


def _per_axis(setting: Any, names: Sequence[str], default: int, what: str) -> list[Any]:
    """Return a setting for each of the named axes, given one for all, a sequence, or a dict."""
    if isinstance(setting, Mapping):
        given = _by_name(setting)
        # A dict may also mention a standard axis that the window lacks, if it gives that the default.
        others = {name: value for name, value in given.items() if name not in names}
        if all(name in ("C", "D", "H", "W") and value == default for name, value in others.items()):
            return [given.get(name, default) for name in names]
    elif isinstance(setting, str) or not isinstance(setting, Sequence):
        return [setting] * len(names)
    elif len(setting) == len(names):
        return list(setting)
    raise user_error(f"{what} must be one value, or one for each of {', '.join(names)}, not {setting!r}")


def make_windows(
    sizes: Mapping[str, int], strides: Any, padding: Any, dilation: Any = 1
) -> dict[str, Window]:
    """Check a layer's settings, and return its window along each axis, by the axis's name."""
    names = list(sizes)
    settings = zip(
        names,
        _per_axis(strides, names, 1, "strides"),
        _per_axis(dilation, names, 1, "dilation"),
        _per_axis(padding, names, 0, "padding"),
        strict=True,
    )
    windows = {
        name: Window(sizes[name], checked_int(stride, "a stride"), checked_int(gap, "a dilation"), pad)
        for name, stride, gap, pad in settings
    }
    for window in windows.values():
        _ = window.amounts  # Bad padding is refused where the layer is made.
    return windows


def windows_by_axis(x: Op, windows: Mapping[str, Window]) -> dict[Axis, Window]:
    """Return the windows keyed by x's own axes. x may lack an axis along which the window's size is 1."""
    for name, window in windows.items():
        if name not in x.axes.names and window.size > 1:
            problem = f"the window slides along axis '{name}', which the input lacks"
            raise axes_mismatch(problem, {"input": x}, "Name the input's axes with ng.map_roles.")
    return {axis: window for name, window in windows.items() for axis in x.axes.find_by_name(name)}


def check_fit(x: Op, windows: Mapping[Axis, Window]) -> None:
    """Refuse a window that is longer than the padded input."""
    for axis, window in windows.items():
        span = (window.size - 1) * window.dilation + 1
        padding = sum(window.amounts)
        if axis.length is not None and span > axis.length + padding:
            room = f"{axis.length + padding} with its padding" if padding else axis.length
            problem = f"the window spans {span} along axis '{axis.name}', but the input has only {room}"
            raise axes_mismatch(
                problem, {"input": x}, "Use a smaller window, more padding or a larger input."
            )
