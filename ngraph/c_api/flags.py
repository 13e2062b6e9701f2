"""The flags with which a C compiler builds a program that uses ngraph.h."""

import os
import sys
from pathlib import Path

from ngraph.support.platform.toolchain import python_library

_FOLDER = Path(__file__).parent


def compiler_flags(header_only: bool) -> list[str]:
    """Return the flags that find the header and, unless that is all, compile the C side into the program."""
    include = f"-I{_FOLDER}"
    if header_only:
        return [include]
    paths = {"NGRAPH_PYTHON": sys.executable, "NGRAPH_LIBPYTHON": str(python_library())}
    macros = [f"-D{name}={','.join(map(str, os.fsencode(path)))}" for name, path in paths.items()]
    return [include, *macros, str(_FOLDER / "ngraph.c"), "-ldl", "-pthread"]
