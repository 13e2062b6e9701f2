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
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import read_bytes, refuse_stand_in, replacing
from ngraph.support.targets import find_cpu
from ngraph.tools.commands import exit_status
from ngraph.tools.version import project_version
from ngraph.transforms import pipeline

SEPARATOR = "// -----"


@dataclass(frozen=True)
class LlvmTarget(Target):
    name = "llvm"
    target: str = "host"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(self.source(module) + "\n")

    def source(self, module: ModuleOp) -> str:
        return emit(module, find_cpu(self.target)).source


@dataclass(frozen=True)
class AsmTarget(LlvmTarget):
    name = "asm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(to_assembly(self.source(module), find_cpu(self.target)))


@dataclass(frozen=True)
class CudaTarget(Target):
    name = "cuda"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(cuda.emit(module).source)


class NGraphOpt(xDSLOptMain):
    """xDSL's driver and flags, with our passes, and with errors that name one op and its place."""

    version_format = f"ngraph-opt {project_version()}, on xDSL {{xdsl_version}}"

    def register_all_dialects(self) -> None:
        """The parser brings its own."""

    def register_all_frontends(self) -> None:
        """There is only MLIR's syntax."""

    def register_all_passes(self) -> None:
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
        """Also tries the target's options, so that a user error in them is reported before any work."""
        spec = parse_spec(self.args.target)
        try:
            self.available_targets[spec.name]().from_spec(spec)  # type: ignore[call-arg, union-attr]
        except ValueError as error:
            raise NGraphError(f"-t {self.args.target}: {error}") from None
        super().setup_pipeline()  # type: ignore[no-untyped-call]
        report = self.pipeline.callback

        def check_and_report(
            previous: ModulePass | None, module: ModuleOp, following: ModulePass | None
        ) -> None:
            if previous:
                verify(module)
            if report:
                report(previous, module, following)

        self.pipeline = PassPipeline(self.pipeline.passes, check_and_report)

    @property
    def source(self) -> str:
        return "stdin" if self.args.input_file in (None, "-") else str(self.args.input_file)

    def run(self) -> None:
        outputs = []
        for text, first_line in self._chunks():
            try:
                module = parse(text, self.source, first_line)
                self.apply_passes(module)
                outputs.append(self.output_resulting_program(module))
            except NGraphError as error:
                if not (self.args.verify_diagnostics or self.args.parsing_diagnostics):
                    raise
                outputs.append(f"error: {error}\n")
        result = f"{SEPARATOR}\n".join(outputs)
        if self.args.output_file in (None, "-"):
            sys.stdout.flush()
            sys.stdout.buffer.write(result.encode())  # IR is UTF-8, whatever the terminal takes.
        else:
            with replacing(Path(self.args.output_file)) as file:
                file.write_text(result, encoding="utf-8")

    def _chunks(self) -> Iterator[tuple[str, int]]:
        piped = self.args.input_file in (None, "-")
        if piped and sys.stdin is None:
            raise ArgumentError("standard input is closed; name a file")
        data = sys.stdin.buffer.read() if piped else read_bytes(Path(self.source))
        if data:  # No text is an empty module.
            refuse_stand_in(data, self.source)
        text, line = decode(data, self.source), 1
        for chunk in text.split(SEPARATOR) if self.args.split_input_file else [text]:
            yield chunk, line
            line += chunk.count("\n")


def main(arguments: Sequence[str] | None = None) -> int:
    def command() -> int:
        try:
            driver = NGraphOpt("Run ngraph's passes on IR.", arguments)
        except (ValueError, ArgSpecParseError) as error:
            known = ", ".join(kind.name for kind in pipeline.ALL)
            raise ArgumentError(f"{error}\nThe passes are: {known}") from None
        driver.run()
        return 0

    return exit_status(command)
