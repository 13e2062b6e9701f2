"""Source locations in the user's program, for error messages and for the IR."""

import sys
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr, NameLoc, NoneAttr, StringAttr

from ngraph.support.errors import ArgumentError, UnmatchedAxesError

_LIBRARY_MODULES = ("ngraph.", "contextlib")


class SourceLocation(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int
    layer: str = ""
    """The label of the neon layer that was running. One line may call a whole network of them."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def to_attribute(self) -> LocationAttr:
        text = f"{self}: layer {self.layer}" if self.layer else str(self)
        return NameLoc(StringAttr(text), NoneAttr())


def user_location() -> SourceLocation:
    """Return the location of the innermost call from outside ngraph."""
    frame = sys._getframe(1)
    layer = ""
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_LIBRARY_MODULES):
        # A neon layer has a `_label`. That of the innermost one that is being called is kept.
        if not layer and frame.f_code.co_name == "__call__":
            layer = getattr(frame.f_locals.get("self"), "_label", "")
        frame = frame.f_back
    return SourceLocation(frame.f_code.co_filename, frame.f_lineno, layer)


def user_error(message: str) -> ArgumentError:
    """Return an error whose message starts with the user's file and line."""
    return ArgumentError(f"{user_location()}: {message}")


def axes_error(message: str) -> UnmatchedAxesError:
    """Return an error about axes whose message starts with the user's file and line."""
    return UnmatchedAxesError(f"{user_location()}: {message}")
