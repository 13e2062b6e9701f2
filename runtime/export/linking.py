"""Linking an exported object with the system's linker."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ngraph.runtime.export.javascript import LIBM
from ngraph.support.errors import NGraphError
from ngraph.support.targets import Target

STACK_BYTES = 2**20


@dataclass(frozen=True)
class Linker:
    program: Sequence[str]
    flags: Sequence[str]
    imports: Collection[str] = ()
    """What a WebAssembly module may leave to JavaScript."""

    @property
    def is_there(self) -> bool:
        return shutil.which(self.program[0]) is not None

    def link(self, code: bytes, code_name: str, result_name: str) -> bytes:
        """In a folder of its own, so that a failure leaves an earlier export whole."""
        try:
            with tempfile.TemporaryDirectory() as folder:
                source, result, imports = (Path(folder, name) for name in (code_name, result_name, "imports"))
                source.write_bytes(code)
                imports.write_text("\n".join(self.imports))
                words = self._command(source, result, f"--allow-undefined-file={imports}")
                done = subprocess.run(words, capture_output=True, text=True, errors="replace")
                if not done.returncode:
                    return result.read_bytes()
                cause = done.stderr.strip()
        except OSError as error:
            cause = str(error)
        raise NGraphError(
            f"linking with {shlex.join(self.program)} failed, so nothing is written\n{cause}".strip()
        )

    def advice(self, code: Path, result: Path) -> str:
        command = shlex.join(self._command(code, result, "--allow-undefined"))
        return f"{code} is written, but there is no {self.program[0]} here. Link it with:\n  {command}"

    def _command(self, code: Path, result: Path, for_imports: str) -> list[str]:
        return [*self.program, str(code), *self.flags, *[for_imports] * bool(self.imports), "-o", str(result)]


def library_linker(library_name: str, target: Target) -> Linker:
    machine = target.triple.partition("-")[0]
    if "CC" in os.environ:
        try:
            program = shlex.split(os.environ["CC"])
        except ValueError as error:
            raise NGraphError(f"CC must be a command, but is {os.environ['CC']!r}: {error}") from None
    else:
        names = [*["cc", "gcc", "clang"] * (platform.machine() == machine), f"{machine}-linux-gnu-gcc"]
        program = [next(filter(shutil.which, names), names[0])]
    flags = ["-shared", f"-Wl,-z,defs,-z,noexecstack,-soname,{library_name}", "-lm", "-pthread"]
    return Linker(program or ["cc"], flags)


def wasm_linker(exports: Collection[str]) -> Linker:
    flags = ["--no-entry", "--stack-first", "-z", f"stack-size={STACK_BYTES}", "--max-memory=4294967296"]
    return Linker(["wasm-ld"], [*flags, *(f"--export={name}" for name in exports)], LIBM)
