"""The error for loops-level IR that a back end cannot translate."""

from xdsl.ir import Operation

from ngraph.dialects.diagnostics import error_at
from ngraph.support.errors import NGraphError


class Unsupported(Exception):
    """The error that names what a back end lacks. The emitter catches it, and adds the op's location."""

    def at(self, op: Operation, backend: str) -> NGraphError:
        """Return the error that the user sees, located at `op`."""
        return error_at(op, f"the {backend} back end does not support {self}")
