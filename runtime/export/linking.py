"""Linking an exported object file into a shared library or a WebAssembly module."""

import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ngraph.runtime.export.javascript import LIBM
from ngraph.support.errors import NGraphError
from ngraph.support.platform.toolchain import c_compiler, shared_library_flags
from ngraph.support.targets import Target

_WASM_STACK_BYTES = 2**20
_WASM_MAX_MEMORY_BYTES = 2**32


@dataclass(frozen=True)
class Linker:
    """A linker's command and flags. The linker need not be installed."""

    command: Sequence[str]
    flags: Sequence[str]
    imports: Collection[str] = ()
    """The symbols that a WebAssembly module may leave undefined, for JavaScript to supply."""

    @property
    def is_installed(self) -> bool:
        return shutil.which(self.command[0]) is not None

    def link(self, object_code: bytes, object_name: str, output_name: str) -> bytes:
        """Return the linked file's bytes. A failure leaves an earlier export whole, since none is touched."""
        with tempfile.TemporaryDirectory() as folder:
            object_file = Path(folder, object_name)
            output_file = Path(folder, output_name)
            imports_file = Path(folder, "imports")
            object_file.write_bytes(object_code)
            imports_file.write_text("\n".join(self.imports))
            words = self._command_line(object_file, output_file, f"--allow-undefined-file={imports_file}")
            process = subprocess.run(words, capture_output=True, text=True, errors="replace")
            if process.returncode:
                message = f"linking with {shlex.join(self.command)} failed, so nothing is written"
                raise NGraphError(f"{message}\n{process.stderr.strip()}".strip())
            return output_file.read_bytes()

    def advice(self, object_file: Path, output_file: Path) -> str:
        """Return a message that tells the user how to do the linking by hand."""
        command = shlex.join(self._command_line(object_file, output_file, "--allow-undefined"))
        return f"{object_file} is written, but there is no {self.command[0]} here. Link it with:\n  {command}"

    def _command_line(self, object_file: Path, output_file: Path, imports_flag: str) -> list[str]:
        words = [*self.command, str(object_file), *self.flags]
        if self.imports:
            words.append(imports_flag)
        return [*words, "-o", str(output_file)]


def library_linker(library_name: str, target: Target) -> Linker:
    return Linker(c_compiler(target.triple), shared_library_flags(library_name))


def wasm_linker(exports: Collection[str]) -> Linker:
    flags = [
        "--no-entry",
        "--stack-first",  # An overflow then traps, instead of running into the data.
        "-z",
        f"stack-size={_WASM_STACK_BYTES}",
        f"--max-memory={_WASM_MAX_MEMORY_BYTES}",
        *(f"--export={name}" for name in exports),
    ]
    return Linker(["wasm-ld"], flags, LIBM)
