"""Linking an exported object with the system's linker."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from ngraph.runtime.export.javascript import LIBM
from ngraph.support.errors import NGraphError
from ngraph.support.files import replacing
from ngraph.support.targets import Target

STACK_BYTES = 2**20


def link_library(code: Path, library: Path, target: Target) -> str | None:
    """Gives what to do, if there is no linker."""
    machine = target.triple.partition("-")[0]
    native = ["cc", "gcc", "clang"] if platform.machine() == machine else []
    linkers = [os.environ["CC"]] if "CC" in os.environ else [*native, f"{machine}-linux-gnu-gcc"]
    flags = ["-shared", f"-Wl,-z,defs,-z,noexecstack,-soname,{library.name}", "-lm", "-pthread"]
    return _link(linkers, code, flags, library)


def link_wasm(code: Path, module: Path, exports: Collection[str]) -> str | None:
    flags = ["--no-entry", "--stack-first", "-z", f"stack-size={STACK_BYTES}", "--max-memory=4294967296"]
    flags += [f"--export={name}" for name in exports]
    with tempfile.NamedTemporaryFile("w") as imports:
        print(*LIBM, sep="\n", file=imports, flush=True)
        is_there = shutil.which("wasm-ld")
        flags.append(f"--allow-undefined-file={imports.name}" if is_there else "--allow-undefined")
        return _link(["wasm-ld"], code, flags, module)


def _link(linkers: Sequence[str], code: Path, flags: Sequence[str], result: Path) -> str | None:
    commands = [words for words in map(shlex.split, linkers) if words] or [["cc"]]
    if (linker := next((words for words in commands if shutil.which(words[0])), None)) is None:
        result.unlink(missing_ok=True)  # It would not fit the new weights.
        command = shlex.join([*commands[0], str(code), *flags, "-o", str(result)])
        return f"{code} is written, but there is no {commands[0][0]} here. Link it with:\n  {command}"
    with replacing(result) as temporary:
        command = shlex.join(words := [*linker, str(code.absolute()), *flags, "-o", str(temporary)])
        done = subprocess.run(words, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise NGraphError(
                f"{code} is written, but linking it failed:\n  {command}\n{done.stderr.strip()}"
            )
    return None
