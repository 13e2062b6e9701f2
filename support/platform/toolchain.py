"""The system's C toolchain, as far as exporting a library needs it. It assumes Linux and ELF."""

import os
import platform
import shlex
import shutil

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
