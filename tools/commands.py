"""The start-up and the error reporting of the commands. A failure prints one message, and no traceback."""

import gc
import io
import os
import sys
from collections.abc import Callable

from ngraph.support.errors import NGraphError
from ngraph.support.gc_pause import collection_paused
from ngraph.support.platform.streams import discard_stdout
from ngraph.support.terminal import printable

_FAILED = 1
_INTERRUPTED = 130
"""The status by which shells report Ctrl-C: 128 plus the number of SIGINT."""


def ngraph_opt() -> int:
    """Run `ngraph-opt`. This is the installed command's entry point."""
    # Most of a short run goes into importing xDSL, whose objects the garbage collector need never scan.
    with collection_paused():
        from ngraph.tools.opt import main

        gc.freeze()
    return main()


def run_command(command: Callable[[], int]) -> int:
    """Call a command and return its exit status. An exception becomes a message on standard error."""
    if sys.stdout is None:
        return _fail("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may lack characters that a model's names use, and IR has no CRs.
        sys.stdout.reconfigure(errors="backslashreplace", newline="\n")
    try:
        status = command()
        sys.stdout.flush()
    except NGraphError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("there is not enough memory")
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        discard_stdout()  # If writing to it failed, Python's flush at exit would fail again.
        if isinstance(error, BrokenPipeError):
            return _FAILED  # A reader such as `head` has all that it wants, so there is nothing to report.
        return _fail(f"cannot read or write: {error}")
    except Exception as error:
        if os.environ.get("NGRAPH_DEBUG"):
            raise
        return _fail(f"a bug in ngraph: {type(error).__name__}: {error}\nSet NGRAPH_DEBUG=1 to see where.")
    return status


def _fail(message: str) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return _FAILED
