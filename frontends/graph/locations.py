"""Where in the user's program something is happening."""

import sys
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr, NameLoc, NoneAttr, StringAttr

from ngraph.support.errors import ArgumentError, UnmatchedAxesError


class Place(NamedTuple):
    file: str
    line: int
    layer: str = ""
    """One line may call a whole network, so this tells its layers apart."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def location(self) -> LocationAttr:
        return NameLoc(StringAttr(f"{self}: layer {self.layer}" if self.layer else str(self)), NoneAttr())


def here() -> Place:
    """The innermost call from outside ngraph."""
    frame, layer = sys._getframe(1), ""
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("ngraph.", "contextlib")):
        if not layer and frame.f_code.co_name == "__call__":
            layer = getattr(frame.f_locals.get("self"), "_label", "")
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno, layer)


def user_error(message: str) -> ArgumentError:
    return ArgumentError(f"{here()}: {message}")


def axes_error(message: str) -> UnmatchedAxesError:
    return UnmatchedAxesError(f"{here()}: {message}")
