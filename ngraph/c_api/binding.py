"""Makes C functions of those in `functions`. Each turns an exception into an error code and a message."""

import ctypes
import re
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

from ngraph.c_api.errors import Code, code_and_message
from ngraph.c_api.functions import FUNCTIONS
from ngraph.support.errors import ArgumentError, NGraphError

_OWN_LINE = re.compile(rf"(, made at )?{re.escape(__file__)}:\d+(: )?")
"""A graph's errors name the caller's line, which for a C program is one of this file's."""
_callbacks: list[Any] = []
"""The C functions, which live as long as the process."""


def fill_table(address: int, size: int, set_error_address: int) -> None:
    """Write a pointer to each function into ngraph.c's table."""
    table = (ctypes.c_void_p * len(FUNCTIONS)).from_address(address)
    if size != ctypes.sizeof(table):
        raise NGraphError("this program was built for another release of ngraph")
    set_error = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(set_error_address)
    for position, function in enumerate(FUNCTIONS):
        _callbacks.append(_callback(function, set_error))
        table[position] = ctypes.cast(_callbacks[-1], ctypes.c_void_p)


def _callback(function: Callable[..., int | None], set_error: Callable[[bytes], None]) -> Any:
    """Wrap a function whose annotations name C types. A handle that it returns goes to a further argument."""
    hints = get_type_hints(function, include_extras=True)
    makes_handle = hints.pop("return") is not type(None)
    types = [get_args(hint)[1] for hint in hints.values()]

    def give_handle(*arguments: Any) -> None:
        *given, result = arguments
        if not result:
            raise ArgumentError("the pointer for the result is null")
        handle = None
        try:
            handle = function(*given)
        finally:
            result[0] = handle  # It is written last, since it may lie among the arguments.

    run = give_handle if makes_handle else function

    def call(*arguments: Any) -> int:
        try:
            run(*arguments)
        except BaseException as error:
            code, message = code_and_message(error)
            set_error(_OWN_LINE.sub("", message).encode(errors="backslashreplace"))
            return code
        return Code.OK

    return ctypes.CFUNCTYPE(ctypes.c_int, *types, *[ctypes.POINTER(ctypes.c_void_p)] * makes_handle)(call)
