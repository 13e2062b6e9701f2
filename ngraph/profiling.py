"""`ng.profile`, and compiling any source with timers, which `ng.view` and the command line share."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ngraph.compiling import executable_for
from ngraph.computations import Compiled
from ngraph.options import as_list, checked_options
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import Device, Options
from ngraph.runtime.executable import Executable
from ngraph.runtime.inspection.profile.hardware import DEFAULT_HARDWARE, Hardware, load_hardware
from ngraph.runtime.inspection.profile.profiler import Profiler
from ngraph.runtime.inspection.profile.report import Profile
from ngraph.runtime.inspection.random_inputs import random_inputs
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.snapshots import without_prints
from ngraph.sources import is_torch_module
from ngraph.support.errors import ArgumentError
from ngraph.transformer_state import TransformerState

Chip = str | os.PathLike[str]
"""The name of a built-in hardware profile, or the path of a TOML file."""


def profile(
    source: Any,
    inputs: Any = None,
    *,
    hardware: Chip | Iterable[Chip] = DEFAULT_HARDWARE,
    seconds: float = 1.0,
    **options: Any,
) -> Profile:
    """Run a model, and return a `Profile` of each kernel's time, operations, bytes and energy.

    source: anything that `compile` takes; or a transformer's computation, which is profiled on that device,
        and on a copy of its variables.
    inputs: an array, a tuple by position, or a dict as for a call. By default they are random.
        A PyTorch module needs these or `example_inputs`, and either serves for both.
    hardware: the name of a hardware profile or a TOML file, or several to compare.
    seconds: about how long to repeat the call for.
    options: the keyword arguments of `compile`.
    """
    chips = checked_hardware(hardware)
    inputs, options = with_example_inputs(source, inputs, options)
    return prepare(source, options).profile(inputs, chips, seconds)


def with_example_inputs(source: Any, inputs: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the inputs and the options, with a PyTorch module's inputs moved to `example_inputs`.

    Nothing moves if it has examples already. A profile without inputs runs on the examples.
    """
    if not is_torch_module(source) or options.get("example_inputs") is not None:
        return inputs, options
    if inputs is None:
        raise ArgumentError(
            f"{type(source).__name__} is a PyTorch module, which must be run to be read; give inputs"
        )
    return None, options | {"example_inputs": inputs}


def checked_hardware(hardware: Chip | Iterable[Chip]) -> list[Hardware]:
    """Load the hardware profiles that `hardware=` names."""
    chips = [load_hardware(chip) for chip in as_list(hardware)]
    names = {chip.name for chip in chips}
    if not chips or len(names) != len(chips):
        raise ArgumentError(f"hardware must be one or more profiles with different names, not {hardware!r}")
    return chips


def check_seconds(seconds: float) -> None:
    if not (isinstance(seconds, numbers.Real) and 0 <= seconds <= sys.float_info.max):
        raise ArgumentError(f"seconds must be a number of at least 0, not {seconds!r}")


@dataclass
class Prepared:
    """A model that has been compiled with timers, and is ready to be profiled."""

    profiler: Profiler
    options: Options
    computation: Any = None
    """The compiled or bound computation that the model came from, if any. It interprets a dict of inputs."""
    inputs_option: str = "input"
    """The option that a message tells the user to give, if random inputs will not do."""

    def uses_random_inputs(self, inputs: Any) -> bool:
        """Tell whether `profile` would make up random inputs, if it were given these."""
        executable = self.profiler.executable
        return inputs is None and bool(executable.inputs) and not executable._convention.examples

    def profile(self, inputs: Any, hardware: list[Hardware], seconds: float = 1.0) -> Profile:
        """Profile the model on inputs in any form that `ng.profile` takes."""
        check_seconds(seconds)
        executable = self.profiler.executable
        if inputs is None:
            # Only a PyTorch module has example inputs: those that it was compiled with.
            by_name = executable._convention.examples or random_inputs(executable.inputs, self.inputs_option)
            inputs = tuple(by_name.values())
        elif self.computation and isinstance(inputs, Mapping):
            # A computation's dict goes by op, and a bound one's by key. Each puts its own in order.
            inputs = self.computation._all_values((), inputs)
        if isinstance(inputs, Mapping):
            named = {str(name): value for name, value in inputs.items()}
            return self.profiler.profile((), named, hardware, seconds, self.options.threads)
        positional = inputs if isinstance(inputs, tuple | list) else [inputs]
        return self.profiler.profile(positional, {}, hardware, seconds, self.options.threads)


def prepare(source: Any, options: dict[str, Any], keeps_text: bool = False) -> Prepared:
    """Compile any source of `ng.profile` with timers. With `keeps_text`, the IR after each pass is kept."""
    if isinstance(source, Executable):
        raise ArgumentError("an executable has let go of its IR; pass what was given to ng.compile")
    compiled = getattr(source, "_compiled", source)  # neon's bound computations each hold a `Compiled`.
    if isinstance(compiled, Compiled):
        if options:
            raise ArgumentError(f"a computation has its transformer's options; give {min(options)} to that")
        return replace(prepare_program(compiled._state, compiled._program, keeps_text), computation=source)

    remaining = dict(options)
    device_name = remaining.pop("device", "cpu")
    outputs = remaining.pop("outputs", None)
    shapes = remaining.pop("shapes", None)
    example_inputs = remaining.pop("example_inputs", None)
    checked = checked_options(device_name, **remaining)

    def compile_for(device: Device) -> Executable:
        return executable_for(source, device, checked, outputs, shapes, example_inputs)

    return Prepared(Profiler(compile_for, DEVICES[device_name](), device_name, keeps_text), checked)


def prepare_program(state: TransformerState, program: Program, keeps_text: bool) -> Prepared:
    """Compile a computation's program with timers, without its prints, and on a copy of its variables."""
    if state.is_closed:
        raise ArgumentError("this computation's transformer is closed, and its state is gone")
    with state.locked():
        model = Model(without_prints(program), variables=state.read_state_of(program))

    def compile_for(device: Device) -> Executable:
        return Executable(model, device, state.options)

    return Prepared(Profiler(compile_for, state.device, state.device_name, keeps_text), state.options)
