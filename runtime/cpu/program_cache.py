"""Keeps the CPU's compiled programs in the disk cache, by the digests of their IR and weights.

A program has up to two entries:

    .code       the `Plan` as a line of JSON, the weights' digest as another line, and then the object files
    .weights    the prepared weights, each padded to a cache line, ready to be mapped

The weights are keyed by their own digest, so programs that differ only in code or in paths share one copy.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from ngraph.runtime.cpu.records import from_record, to_record
from ngraph.runtime.cpu.runner import CompiledProgram, CpuRunner, Function, Plan
from ngraph.runtime.devices import Options
from ngraph.runtime.footprint import ArenaResult, Footprint, Sizes
from ngraph.runtime.memory import aligned_empty, bytes_of, padding, suballocate
from ngraph.support.arrays import Array
from ngraph.support.cache.store import Entry, Key, fetch_entry, store_entry, store_in_background
from ngraph.support.cache.versions import compiler_version, is_as_imported
from ngraph.support.errors import NGraphError
from ngraph.support.hashing import digest_of
from ngraph.support.settings import Debug, cache_bytes, debug, reuses_programs
from ngraph.support.targets import find_target

if TYPE_CHECKING:
    from ngraph.runtime.program import Program

MIN_MAPPED_BYTES = 2**20
"""The size below which weights are copied. A mapping holds a descriptor, and small programs may be many."""
MIN_BACKGROUND_BYTES = 2**24
"""The size from which weights are stored while the executable is already in use."""
PLAN_CLASSES = (Plan, Function, Footprint, Sizes, ArenaResult)


class _MappedRunner(CpuRunner):
    """A runner whose weights are mapped from a cache entry.

    It checks the entry before each call, since reading a page that was cut off would end the process.
    """

    weights_entry: Entry

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        if not self.weights_entry.is_intact():
            raise NGraphError(
                f"another program has changed {self.weights_entry.path}, which holds this executable's "
                "weights; compile the model again"
            )
        return super().run(inputs, lengths)


def runner_for(program: Program, options: Options) -> CpuRunner:
    """Return a runner for a program: from the disk cache, or else by compiling and storing it."""
    digest = None
    if reuses_programs() and not options.watch:
        digest = program.digest()
        if runner := restore(digest, options, program.state):
            return runner
    from ngraph.runtime.cpu.compiler import compile_program

    compiled = compile_program(program, options)
    # If ngraph's files have changed since it was imported, this process may mix old and new modules, and its
    # code must not be stored as the work of either version.
    if digest is None or not is_as_imported():
        return CpuRunner(compiled, program.state, options.threads, None)
    store = partial(_store, key_for(digest, options), compiled)
    is_slow_to_store = MIN_BACKGROUND_BYTES <= sum(compiled.plan.weight_bytes) <= cache_bytes()
    if program.origin and is_slow_to_store:
        runner = CpuRunner(compiled, program.state, options.threads, digest)
        store_in_background(store)
        return runner
    return CpuRunner(compiled, program.state, options.threads, digest if store() else None)


def key_for(source: str, options: Options) -> Key:
    """Return a cache key of `source` and all else that decides the code. The thread count does not."""
    disabled = sorted(kind.name for kind in options.disabled)
    settings = (disabled, options.target, options.precision, options.strict)
    return source, repr(settings), repr(find_target("host")), compiler_version()


def restore(digest: str, options: Options, state: Sequence[Array] = ()) -> CpuRunner | None:
    """Return a runner for the program that has this digest, or None if the cache lacks any part of it."""
    code_entry = fetch_entry(key_for(digest, options), ".code")
    if code_entry is None:
        return None
    record, weights_digest, code = code_entry[:].split(b"\n", 2)
    plan: Plan = from_record(record, PLAN_CLASSES)
    block = None
    mapped_entry = None
    if any(plan.weight_bytes):
        weights_entry = fetch_entry([weights_digest.decode()], ".weights")
        if weights_entry is None:
            return None
        block = np.frombuffer(weights_entry, np.uint8)
        if block.size >= MIN_MAPPED_BYTES:
            mapped_entry = weights_entry
        else:
            block = _aligned_copy(block)
    debug(Debug.TIMES, lambda: "the code and the weights come from the cache")
    compiled = CompiledProgram(
        plan, split_objects(code, plan), suballocate(plan.weight_bytes, block), "everything"
    )
    if mapped_entry is None:
        return CpuRunner(compiled, state, options.threads, digest)
    runner = _MappedRunner(compiled, state, options.threads, digest)
    runner.weights_entry = mapped_entry
    return runner


def split_objects(code: bytes, plan: Plan) -> list[bytes]:
    """Cut the concatenation of a plan's object files apart."""
    offsets = accumulate(plan.object_bytes, initial=0)
    return [code[start:end] for start, end in pairwise(offsets)]


def _aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[:] = array
    return copy


def _store(key: Key, compiled: CompiledProgram) -> bool:
    """Write a program's entries, and tell whether the cache took them all."""
    parts: list[bytes | memoryview] = []
    for weight in compiled.weights:
        parts += [bytes_of(weight), bytes(padding(weight.nbytes))]
    weights_digest = digest_of(parts)
    if any(compiled.plan.weight_bytes):
        weights_key = [weights_digest]
        if fetch_entry(weights_key, ".weights") is None and not store_entry(weights_key, ".weights", parts):
            return False
    lines = [to_record(compiled.plan), weights_digest.encode(), b"".join(compiled.code)]
    return bool(store_entry(key, ".code", [b"\n".join(lines)]))
