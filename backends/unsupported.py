"""Refusing loops-level IR that a back end has no code for."""

from xdsl.ir import Operation

from ngraph.dialects.diagnostics import error_at
from ngraph.support.errors import NGraphError


class Unsupported(Exception):
    """Raised with what the back end lacks. Its emitter adds the op and its place."""

    def at(self, op: Operation, backend: str) -> NGraphError:
        return error_at(op, f"the {backend} back end does not support {self}")
