"""The error codes of ngraph.h, and the exceptions that give them."""

from enum import IntEnum

from ngraph.support.errors import ArgumentError, NGraphError, UnmatchedAxesError


class Code(IntEnum):
    OK = 0
    BAD_HANDLE = 1
    BAD_ARGUMENT = 2
    WRONG_AXES = 3
    SHORT_BUFFER = 4
    FAILED = 5
    NO_COMPILER = 6
    BUG = 7


class BadHandle(ArgumentError):
    """A handle does not stand for what a function takes."""


class ShortBuffer(ArgumentError):
    """A tensor has fewer bytes than its elements take."""


_CODES: dict[type[BaseException], Code] = {
    BadHandle: Code.BAD_HANDLE,
    ShortBuffer: Code.SHORT_BUFFER,
    UnmatchedAxesError: Code.WRONG_AXES,
    ArgumentError: Code.BAD_ARGUMENT,
    NGraphError: Code.FAILED,
    MemoryError: Code.FAILED,
    KeyboardInterrupt: Code.FAILED,
}


def code_and_message(error: BaseException) -> tuple[Code, str]:
    for kind, code in _CODES.items():
        if isinstance(error, kind):
            return code, str(error) or type(error).__name__
    return Code.BUG, f"a bug in ngraph: {type(error).__name__}: {error}"
