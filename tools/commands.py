"""How the commands start and end. A failure is one message on standard error, and no traceback."""

import gc
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from ngraph.support.errors import NGraphError
from ngraph.support.gc_pause import collection_paused
from ngraph.support.terminal import printable


def ngraph_opt() -> int:
    """Most of a short run is importing xDSL, whose objects the collector need never walk."""
    with collection_paused():
        from ngraph.tools.opt import main

        gc.freeze()
    return main()


def exit_status(command: Callable[[], int]) -> int:
    if sys.stdout is None:
        return _fail("standard output is closed")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a letter of a model's names.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = command()
        sys.stdout.flush()
    except NGraphError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("there is not enough memory")
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        with suppress(OSError):  # Python must not try to flush again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that breaks the pipe has all that it wants.
        return 1 if isinstance(error, BrokenPipeError) else _fail(f"cannot read or write: {error}")
    except Exception as error:
        if os.environ.get("NGRAPH_DEBUG"):
            raise
        return _fail(f"a bug in ngraph: {type(error).__name__}: {error}\nSet NGRAPH_DEBUG=1 to see where.")
    return status


def _fail(message: str) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return 1
