"""Differential testing of one seed's program: it runs in guarded memory, against the reference."""

import os
import random
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple
from unittest.mock import patch

import ml_dtypes
import numpy as np
from error_bounds import Bounds
from graphs import TARGETS, compile_for
from random_builder import CALLS
from random_graphs import RandomGraph

import ngraph as ng
from ngraph.dialects.symbolic.lengths import symbols
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.model import Model
from ngraph.support.dtypes import BOOL, F64, kind_of
from ngraph.support.errors import CheckFailed
from ngraph.transforms import pipeline
from ngraph.transforms.kernels.cpu.winograd import selection


class Difference(AssertionError):
    """A result or a refusal that disagrees with the reference's."""


class Setting(NamedTuple):
    """The options under which one seed's program is compiled and run."""

    target: str
    threads: int
    disable: list[str]
    strict: bool
    favours_winograd: bool
    """Whether to use Winograd even where it does not pay, since these convolutions are small."""
    at_end: bool
    """Whether each buffer's end touches its guard page, rather than its start."""
    verifies: bool
    """Whether to verify after every pass. That adds half to the time, so only some seeds do."""

    @staticmethod
    def of(seed):
        choose = random.Random(f"setting {seed}")
        target = choose.choice(TARGETS)
        threads = choose.choice([1, 2, 3])
        at_end = choose.random() < 0.6
        verifies = choose.random() < 0.2
        disable = [name for name in pipeline.OPTIONAL if choose.random() < 0.04]
        strict = choose.random() < 0.1
        favours_winograd = choose.random() < 0.5
        return Setting(target, threads, disable, strict, favours_winograd, at_end, verifies)


def check(seed, device="cpu", change=lambda program: None):
    """Raise if a seed's program differs from the reference. Return a verdict for each tensor compared.

    A verdict says whether the comparison was conclusive. `change` may edit the program that is compiled.
    """
    graph = RandomGraph(seed)
    target, threads, disable, strict, favours_winograd, at_end, verifies = Setting.of(seed)
    program = graph.program()
    defined = _as_defined(program, device, strict)
    reference = ng.compile(ng.Model(Model(defined)), device="reference", strict=True)
    bounds = Bounds(defined, passes=[])
    change(program)
    is_dynamic = bool(graph.counts) or any(symbols(type.shape) for type in program.input_types)
    verdicts = []
    memory = DEVICES[device]()
    settings = {"NGRAPH_VERIFY": str(int(verifies)), "NGRAPH_EMULATOR": "reverse" if seed % 2 else ""}
    if device in ("cpu", "hetr"):  # Each program is to be compiled, and is not worth keeping.
        settings["NGRAPH_CACHE_MB"] = "0"
    with patch.dict(os.environ, settings), _guarding(device, at_end), np.errstate(all="ignore"):
        state = [_variable(memory, device, x, at_end) for x in program.state]
        for ours, values in zip(state, program.state, strict=True):
            memory.write(ours, values)
        model = ng.Model(Model(replace(program, state=state)))
        with patch.object(selection, "MUST_GAIN", 1e6 if favours_winograd else selection.MUST_GAIN):
            compiled = compile_for(model, target, threads, disable, device, strict)
        static_calls = CALLS[:3] if state else CALLS[:2]
        for call, lengths in enumerate(CALLS if is_dynamic else static_calls):
            inputs = graph.inputs(lengths)
            before = [memory.read(x) for x in state]
            for theirs, ours in zip(program.state, before, strict=True):
                theirs[...] = ours  # This keeps rounding from building up from call to call.
            where = f"call {call}, {lengths}" if is_dynamic else f"call {call}"
            try:
                wanted = reference(*inputs)
            except CheckFailed as error:
                _expect_refusal(compiled, inputs, error, where)
                updated = {}
            else:
                results = compiled(*inputs)
                intervals = bounds.run([*inputs, *before], lengths)
                updated = dict(zip(graph.updates, intervals[len(wanted) :], strict=True))
                triples = zip(results, wanted, intervals[: len(wanted)], strict=True)
                for position, (got, want, interval) in enumerate(triples):
                    verdicts += compare(got, want, interval, f"{where}, result {position}")
            after = [memory.read(x) for x in state]
            for variable, got, want, old in zip(graph.variables, after, program.state, before, strict=True):
                if variable in updated:
                    verdicts += compare(got, want, updated[variable], f"{where}, argument {variable.index}")
                elif got.tobytes() != old.tobytes():
                    raise Difference(f"{where}: argument {variable.index} should not have changed")
    return verdicts


def _as_defined(program, device, strict):
    """Return the program with its 16-bit floats rounded just where this device is to round them."""
    module = program.module.clone()
    target = "sm_90" if device.startswith("cuda") else "host"
    pipeline.run(pipeline.DEFINE, module, target, pipeline.REROUNDING if strict else ())
    return replace(program, module=module)


def _guarding(device, at_end):
    """Return a context that guards memory. A real GPU has no guard pages, and may have no LLVM."""
    return nullcontext() if device == "cuda" else import_module("guarded_memory").guarding(at_end)


def _variable(memory, device, like, at_end):
    if device == "cpu":
        return import_module("guarded_memory").guarded(like, at_end)
    return memory.allocate(like.shape, like.dtype)


def _expect_refusal(compiled, inputs, error, where):
    """Check that the compiled code, like the reference, refuses a window that does not fit."""
    assert "does not fit in a length" in str(error), f"the generator made a bad program: {error}"
    try:
        compiled(*inputs)
    except CheckFailed as ours:
        if "does not fit in a length" in str(ours):
            return
        raise
    raise Difference(f"{where}: only the reference refuses it: {error}")


def compare(got, want, interval, where):
    """Raise unless a result lies in its interval. Return a list of its verdict, or of none if it is empty."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        raise Difference(f"{where}: got {got.dtype}{got.shape}, want {want.dtype}{want.shape}")
    assert np.all(interval.holds(want)), f"{where}: the bounds leave out the reference's own answer"
    wrong = ~interval.holds(got)
    if got.dtype == BOOL:  # A bool's byte must be 0 or 1.
        wrong = wrong | (got.view(np.uint8) > 1)
    if np.any(wrong):
        at = tuple(map(int, np.argwhere(wrong)[0]))
        raise Difference(
            f"{where}: {np.sum(wrong)} of {got.size} elements differ. At {list(at)} got {got[at]}, "
            f"want {want[at]}, within [{interval.low[at]}, {interval.high[at]}]"
        )
    return [is_conclusive(want, interval)] if want.size else []


def is_conclusive(want, interval):
    """Tell whether an interval is narrow enough to show a bug.

    Nine in ten elements must be exact or, as floats, held to 1% of the largest (two units for bf16).
    """
    narrow = interval.is_exact
    if kind_of(want.dtype) == "f":
        share = max(0.01, 2 * float(ml_dtypes.finfo(want.dtype).eps))
        scale = np.abs(want[np.isfinite(want)].astype(F64)).max(initial=0) or 1
        narrow = narrow | (interval.high.astype(F64) - interval.low.astype(F64) <= 2 * share * scale)
    return bool(np.mean(narrow) >= 0.9)
