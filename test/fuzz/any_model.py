"""Running an arbitrary model in guarded memory, and comparing the CPU with the reference."""

import contextvars
import io
import os
from contextlib import redirect_stdout, suppress
from unittest.mock import patch

import numpy as np
from differential import Difference, compare
from error_bounds import Bounds, Undecided
from guarded_memory import guarded, guarding

import ngraph as ng
from ngraph.backends.reference.interpreter import Call
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.functions import updated_arguments
from ngraph.dialects.symbolic.lengths import evaluate, product, symbols
from ngraph.dialects.tensor_axes.collectives import communicates
from ngraph.dialects.tensor_axes.effects import remove_prints
from ngraph.runtime.devices import HostDevice
from ngraph.runtime.mpi import exchange
from ngraph.runtime.program import Program
from ngraph.runtime.specialization import flatten_inputs
from ngraph.support.dtypes import STORAGE_DTYPES, U8, kind_of
from ngraph.support.errors import CheckFailed

MAX_ELEMENTS = 2**20
"""The size of the largest tensor in a model that is run. A larger model is only compiled."""
MAX_STEPS = 2000
"""The most ops and regions that one call may run."""


class TooMuchWork(Exception):
    """A call would exceed `MAX_ELEMENTS` or `MAX_STEPS`."""


class SilentRanks(exchange.MpiLink):
    """A stand-in for the other MPI ranks, whose tensors are all zeros."""

    def __init__(self):
        pass

    def start_sum(self, *_):
        pass

    finish = send = start_sum

    def receive(self, buffer, _):
        buffer[...] = 0

    broadcast = receive

    def gather(self, own, whole, *_):
        whole[...] = 0


def check_model(model, rng):
    """Check that the CPU and the reference give one answer on random inputs, or that both refuse."""
    at_end = rng.random() < 0.6
    with (
        patch.dict(os.environ, NGRAPH_CACHE_MB="0"),
        patch.object(HostDevice, "allocate", lambda _, shape, dtype: guarded(np.zeros(shape, dtype), at_end)),
        guarding(at_end),
        np.errstate(all="ignore"),
        redirect_stdout(io.StringIO()),
    ):
        reference = ng.compile(model, device="reference")
        compiled = ng.compile(model, disable=["winograd"])
        context = contextvars.copy_context()
        context.run(exchange.current_exchange.set, exchange.Exchange(SilentRanks()))
        for choices in ([2, 3, 4, 7], [0, 1, 4, 16]):
            with suppress(TooMuchWork):
                context.run(_check_call, model, reference, compiled, _inputs(model, choices, rng))


def _inputs(model, choices, rng):
    """Return random inputs, with each dynamic dimension drawn from `choices`."""
    general = model._runtime_model.general
    types = (general.fallback or general).input_types
    lengths = {name: rng.choice(choices) for name in symbols(n for type in types for n in type.shape)}
    generator = np.random.default_rng(rng.randrange(2**32))
    inputs = []
    for type in types:
        shape = [max(length, 0) for length in _small_shape(type, lengths)]
        is_float = kind_of(type.dtype) == "f"
        values = np.asarray(generator.standard_normal(shape) if is_float else generator.integers(0, 2, shape))
        inputs.append(
            values.astype(U8).view(type.dtype) if type.dtype in STORAGE_DTYPES else values.astype(type.dtype)
        )
    return inputs


def _small_shape(type, lengths):
    """Return a type's shape at these lengths, or raise TooMuchWork if it is too large."""
    shape = [evaluate(length, lengths) for length in type.shape]
    if product(max(length, 1) for length in shape) > MAX_ELEMENTS:
        raise TooMuchWork
    return shape


def _run_within_limits(reference, inputs):
    """Run the reference, but raise TooMuchWork as soon as it goes beyond the limits."""
    steps = iter(range(MAX_STEPS))
    results = Call.results
    run_region = Call.run_region

    def step():
        if next(steps, None) is None:
            raise TooMuchWork

    def counted_results(call, op, operands):
        step()
        for type in op.result_types:
            _small_shape(type, call.lengths)
        if isinstance(op, axes.SlidingOp):
            _small_shape(op.windowed_type(), call.lengths)
        return results(call, op, operands)

    def counted_region(*arguments):
        step()
        return run_region(*arguments)

    with patch.multiple(Call, results=counted_results, run_region=counted_region):
        return reference(*inputs)


def _check_call(model, reference, compiled, inputs):
    """Run one call on both devices, from the same variables and the same random series, and compare them."""
    before = [x.copy() for x in reference._variables]
    call_number = reference._take_call_number()
    for executable in (reference, compiled):
        executable._unused_calls.append(call_number)
    for ours, values in zip(compiled._variables, before, strict=True):
        ours[...] = values  # This keeps rounding from building up from call to call.
    try:
        wanted = _run_within_limits(reference, inputs)
    except ng.NGraphError as error:
        try:
            compiled(*inputs)
        except ng.NGraphError:
            return
        if "index is out of range" in str(error):  # The CPU need not read what no result depends on.
            return
        raise Difference(f"only the reference refuses it: {error}") from None
    try:
        results = compiled(*inputs)
    except CheckFailed as error:
        raise Difference(f"only the CPU refuses it: {error}") from None

    program, lengths = model._runtime_model.program_for(inputs)
    pairs = list(zip(flatten_inputs(results), flatten_inputs(wanted), strict=True))
    # The variables are the last arguments, so they are indexed from the end.
    written = [n - len(program.function.args) for n in updated_arguments(program.function) if n is not None]
    pairs += [(compiled._variables[n], reference._variables[n]) for n in written]
    assert all((got.shape, got.dtype) == (want.shape, want.dtype) for got, want in pairs)
    if communicates(program.function):  # The bounds have no rules for collectives.
        for got, want in pairs:
            np.testing.assert_allclose(got.astype(float), want.astype(float), 1e-2, 1e-2)
        return
    axes_module = program.module.clone()
    remove_prints(axes_module)
    call_argument = [np.array(call_number, np.uint64)] if program.takes_call_number else []
    arguments = [*inputs, *call_argument, *before]
    with suppress(Undecided):
        intervals = Bounds(Program(axes_module, program.weights)).run(list(map(_ordered, arguments)), lengths)
        for position, (pair, interval) in enumerate(zip(pairs, intervals, strict=True)):
            compare(*map(_ordered, pair), interval, f"result {position}")


def _ordered(x):
    """Return an array as bytes if its type is only for storage, since an interval needs an order."""
    return x.view(U8) if x.dtype in STORAGE_DTYPES else x
