"""The system's C toolchain, as far as exports and the C API need it. Exports assume Linux and ELF."""

import os
import platform
import shlex
import shutil
import sys
import sysconfig
from itertools import product
from pathlib import Path

from ngraph.support.errors import NGraphError


def c_compiler(triple: str) -> list[str]:
    """Return the command of a C compiler that links for a target triple: `$CC`, or else one on the PATH.

    If none is installed, return the usual name of one, for a message to the user.
    """
    if "CC" in os.environ:
        try:
            return shlex.split(os.environ["CC"]) or ["cc"]
        except ValueError as error:
            raise NGraphError(f"CC must be a command, but is {os.environ['CC']!r}: {error}") from None

    architecture = triple.partition("-")[0]
    candidates = [f"{architecture}-linux-gnu-gcc"]
    if platform.machine() == architecture:
        candidates = ["cc", "gcc", "clang", *candidates]
    installed = [name for name in candidates if shutil.which(name)]
    return (installed or candidates)[:1]


def python_library() -> Path:
    """Return the shared library of this Python, by which a C program embeds it."""
    if sys.platform == "win32":
        raise NGraphError("the C API is for Linux and macOS")
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}"
    folders = (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib"))
    for folder, suffix in product(folders, (".so.1.0", ".dylib")):
        if (path := Path(folder, name + suffix)).is_file():
            return path
    raise NGraphError(
        f"the C API needs Python's shared library, which is missing; Debian's package is {name}"
    )


def shared_library_name(name: str) -> str:
    return f"lib{name}.so"


def shared_library_flags(file_name: str) -> list[str]:
    """Return the C compiler's flags for linking a shared library that uses libm and threads."""
    # `-z defs` makes an undefined symbol an error now, and not when the library is loaded.
    return ["-shared", f"-Wl,-z,defs,-z,noexecstack,-soname,{file_name}", "-lm", "-pthread"]


def is_system_library(name: str) -> bool:
    """Tell whether `-lNAME` means the C library or its mathematics library.

    An exported library must not take such a name, or it would hide the system's.
    """
    return name in ("c", "m")
