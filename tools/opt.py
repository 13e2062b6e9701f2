"""`ngraph-opt`: runs passes on IR and prints the result, as `xdsl-opt` does."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.targets.mlir import MLIRTarget
from xdsl.utils.arg_spec import parse_spec
from xdsl.utils.exceptions import ArgSpecParseError
from xdsl.utils.target import Target
from xdsl.xdsl_opt_main import xDSLOptMain

from ngraph.backends.cuda import emitter as cuda
from ngraph.backends.llvm.emitter import emit
from ngraph.backends.llvm.machine import to_assembly
from ngraph.dialects.diagnostics import verify
from ngraph.dialects.text.io import decode, parse
from ngraph.file_formats import Format, detect_format
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import read_bytes, refuse_placeholder_file, replacing
from ngraph.support.targets import find_cpu
from ngraph.tools.commands import run_command
from ngraph.tools.version import project_version
from ngraph.transforms import pipeline

SEPARATOR = "// -----"
"""The line at which `--split-input-file` cuts the input into separate modules."""
_STANDARD_STREAM = (None, "-")
"""The file arguments that stand for standard input or output."""


@dataclass(frozen=True)
class LlvmTarget(Target):
    """The output format `-t llvm`: LLVM IR for the CPU that `target` names."""

    name = "llvm"
    target: str = "host"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(self.source(module) + "\n")

    def source(self, module: ModuleOp) -> str:
        return emit(module, find_cpu(self.target)).source


@dataclass(frozen=True)
class AsmTarget(LlvmTarget):
    """The output format `-t asm`: assembly for the CPU that `target` names."""

    name = "asm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(to_assembly(self.source(module), find_cpu(self.target)))


@dataclass(frozen=True)
class CudaTarget(Target):
    """The output format `-t cuda`: CUDA C++ source."""

    name = "cuda"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(cuda.emit(module).source)


class NGraphOpt(xDSLOptMain):
    """xDSL's `xdsl-opt` driver, with ngraph's passes and with errors that name one op and its location."""

    version_format = f"ngraph-opt {project_version()}, on xDSL {{xdsl_version}}"

    def register_all_dialects(self) -> None:
        """Register nothing, since ngraph's parser loads its own dialects."""

    def register_all_frontends(self) -> None:
        """Register nothing, since the input is always in MLIR's syntax."""

    def register_all_passes(self) -> None:
        # xDSL takes a function that returns each pass's class, so that it can import passes lazily.
        self.available_passes = {kind.name: lambda kind=kind: kind for kind in pipeline.ALL}  # type: ignore[misc]

    def register_all_targets(self) -> None:
        self.available_targets = {
            "mlir": lambda: MLIRTarget,
            "llvm": lambda: LlvmTarget,
            "asm": lambda: AsmTarget,
            "cuda": lambda: CudaTarget,
        }

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        super().register_all_arguments(arg_parser)
        arg_parser.epilog = "Passes and targets take options in braces: -p 'cpu-pipeline{target=aarch64}'."

    def setup_pipeline(self) -> None:
        """Build the pipeline that `-p` names, and make it verify the module after each pass."""
        # Try the output format's options now, so that a mistake in them is reported before any work.
        spec = parse_spec(self.args.target)
        try:
            self.available_targets[spec.name]().from_spec(spec)  # type: ignore[call-arg, union-attr]
        except ValueError as error:
            raise NGraphError(f"-t {self.args.target}: {error}") from None
        super().setup_pipeline()  # type: ignore[no-untyped-call]
        print_between_passes = self.pipeline.callback

        def between_passes(
            previous: ModulePass | None, module: ModuleOp, following: ModulePass | None
        ) -> None:
            if previous:
                verify(module)
            if print_between_passes:
                print_between_passes(previous, module, following)

        self.pipeline = PassPipeline(self.pipeline.passes, between_passes)

    @property
    def source(self) -> str:
        """The input's name in error messages."""
        return "stdin" if self.args.input_file in _STANDARD_STREAM else str(self.args.input_file)

    def run(self) -> None:
        outputs = []
        for text, first_line in self._input_chunks():
            try:
                module = parse(text, self.source, first_line)
                self.apply_passes(module)
                outputs.append(self.output_resulting_program(module))
            except NGraphError as error:
                # Either flag of xDSL's asks for errors as part of the output, so that tests can match them.
                if not (self.args.verify_diagnostics or self.args.parsing_diagnostics):
                    raise
                outputs.append(f"error: {error}\n")
        result = f"{SEPARATOR}\n".join(outputs)
        if self.args.output_file in _STANDARD_STREAM:
            sys.stdout.flush()
            sys.stdout.buffer.write(result.encode())  # IR is UTF-8, whatever the terminal's encoding.
        else:
            with replacing(Path(self.args.output_file)) as file:
                file.write_text(result, encoding="utf-8", newline="\n")

    def _input_chunks(self) -> Iterator[tuple[str, int]]:
        """Yield the text of each module in the input, with the number of its first line."""
        text = self._read_input()
        chunks = text.split(SEPARATOR) if self.args.split_input_file else [text]
        first_line = 1
        for chunk in chunks:
            yield chunk, first_line
            first_line += chunk.count("\n")

    def _read_input(self) -> str:
        if self.args.input_file not in _STANDARD_STREAM:
            data = read_bytes(Path(self.source))
        elif sys.stdin is None:
            raise ArgumentError("standard input is closed; name a file")
        else:
            data = sys.stdin.buffer.read()
        # Refuse what a failed download leaves, such as a Git LFS pointer or a web page. That check would
        # also refuse an empty input, which is valid here: it is an empty module.
        if data:
            refuse_placeholder_file(data, self.source)
        if detect_format(data) in (Format.ONNX, Format.NGRAPH, Format.KERAS):
            raise ArgumentError(f"{self.source} is a model, not IR; convert it with `ngraph import`")
        return decode(data, self.source)


def main(arguments: Sequence[str] | None = None) -> int:
    def command() -> int:
        try:
            driver = NGraphOpt("Run ngraph's passes on IR.", arguments)
        except (ValueError, ArgSpecParseError) as error:
            known = ", ".join(kind.name for kind in pipeline.ALL)
            raise ArgumentError(f"{error}\nThe passes are: {known}") from None
        driver.run()
        return 0

    return run_command(command)
