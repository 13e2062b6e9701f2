"""`ng.profile`."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ngraph.compiling import checked_options, executable_for
from ngraph.computations import Compiled
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.inspection.profile.hardware import DEFAULT, Hardware, load_hardware
from ngraph.runtime.inspection.profile.profiler import Profiler
from ngraph.runtime.inspection.profile.report import Profile
from ngraph.runtime.inspection.random_inputs import random_inputs
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.snapshots import without_prints
from ngraph.sources import is_torch_module, listed
from ngraph.support.errors import ArgumentError
from ngraph.support.platform.forks import forks_deferred

if TYPE_CHECKING:
    from ngraph.transformers import Transformer

Chip = str | os.PathLike[str]


def profile(
    source: Any,
    inputs: Any = None,
    *,
    hardware: Chip | Iterable[Chip] = DEFAULT,
    seconds: float = 1.0,
    **options: Any,
) -> Profile:
    """Measure each kernel's time, and count its operations, its bytes and its energy.

    source: anything that `compile` takes, with its options; or a transformer's computation, which is
        profiled on that device, and on a copy of its variables.
    inputs: an array, a tuple by position, or a dict as for a call. By default they are random.
        A PyTorch module needs these or `example_inputs`, and either serves for both.
    hardware: the name of a hardware profile or a TOML file, or several to compare.
    seconds: about how long to repeat the call for.
    """
    chips = checked_hardware(hardware)
    inputs, options = as_examples(source, inputs, options)
    return prepare(source, options).profile(inputs, chips, seconds)


def as_examples(source: Any, inputs: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A PyTorch module that has no `example_inputs` takes its inputs as those, and then runs on them."""
    if not is_torch_module(source) or options.get("example_inputs") is not None:
        return inputs, options
    if inputs is None:
        raise ArgumentError(
            f"{type(source).__name__} is a PyTorch module, which must be run to be read; give inputs"
        )
    return None, options | {"example_inputs": inputs}


def checked_hardware(hardware: Chip | Iterable[Chip]) -> list[Hardware]:
    chips = list(map(load_hardware, listed(hardware)))
    if not 0 < len({chip.name for chip in chips}) == len(chips):
        raise ArgumentError(f"hardware must be one or more profiles with different names, not {hardware!r}")
    return chips


def check_seconds(seconds: float) -> None:
    if not (isinstance(seconds, numbers.Real) and 0 <= seconds <= sys.float_info.max):
        raise ArgumentError(f"seconds must be a number of at least 0, not {seconds!r}")


@dataclass
class Prepared:
    """A model that is compiled to be profiled."""

    profiler: Profiler
    options: Options
    computation: Any = None
    inputs_option: str = "input"
    """What a message tells the user to give."""

    def makes_up(self, inputs: Any) -> bool:
        """Whether a profile would be of random inputs."""
        executable = self.profiler.executable
        return inputs is None and bool(executable.inputs) and not executable._example_inputs()

    def profile(self, inputs: Any, hardware: list[Hardware], seconds: float = 1.0) -> Profile:
        check_seconds(seconds)
        executable = self.profiler.executable
        if inputs is None:
            inputs = executable._example_inputs() or random_inputs(executable.inputs, self.inputs_option)
            inputs = tuple(inputs.values())
        elif self.computation and isinstance(inputs, Mapping):
            inputs = self.computation._fed((), inputs)
        if isinstance(inputs, Mapping):
            named = {str(name): value for name, value in inputs.items()}
            return self.profiler.profile((), named, hardware, seconds, self.options.threads)
        positional = inputs if isinstance(inputs, tuple | list) else [inputs]
        return self.profiler.profile(positional, {}, hardware, seconds, self.options.threads)


def prepare(source: Any, options: dict[str, Any], keeps_text: bool = False) -> Prepared:
    if isinstance(source, Executable):
        raise ArgumentError("an executable has let go of its IR; pass what was given to ng.compile")
    if isinstance(compiled := getattr(source, "_compiled", source), Compiled):  # neon's hold one.
        if options:
            raise ArgumentError(f"a computation has its transformer's options; give {min(options)} to that")
        return replace(
            prepare_program(compiled._transformer, compiled._program, keeps_text), computation=source
        )
    settings = dict(options)
    name = settings.pop("device", "cpu")
    loading = [settings.pop(key, None) for key in ("outputs", "shapes", "example_inputs")]
    checked = checked_options(name, **settings)
    profiler = Profiler(
        lambda device: executable_for(source, device, checked, *loading), DEVICES[name](), name, keeps_text
    )
    return Prepared(profiler, checked)


def prepare_program(transformer: Transformer, program: Program, keeps_text: bool) -> Prepared:
    """With a copy of its variables' present values, and without its prints."""
    if transformer._is_closed:
        raise ArgumentError("this computation's transformer is closed, and its state is gone")
    with forks_deferred(), transformer._lock:
        model = Model(without_prints(program), variables=list(map(transformer._device.read, program.state)))
    options = transformer._options
    return Prepared(
        Profiler(
            lambda device: Executable(model, device, options),
            transformer._device,
            transformer.device,
            keeps_text,
        ),
        options,
    )
