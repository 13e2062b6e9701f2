"""The CPU's programs in the disk cache, by their digests: an entry for the code and one for the weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from ngraph.runtime.cpu.records import from_record, to_record
from ngraph.runtime.cpu.runner import Compiled, CpuRunner, Function, Plan
from ngraph.runtime.devices import Options
from ngraph.runtime.footprint import Footprint, Sizes
from ngraph.runtime.memory import aligned_empty, bytes_of, carve, padding
from ngraph.support.arrays import Array
from ngraph.support.cache.store import Entry, Key, fetch, keep
from ngraph.support.cache.versions import compiler_version, is_as_imported
from ngraph.support.errors import NGraphError
from ngraph.support.hashing import digest_of
from ngraph.support.settings import Debug, debug, reuses_programs
from ngraph.support.targets import find_target

if TYPE_CHECKING:
    from ngraph.runtime.program import Program

LEAST_MAPPED_BYTES = 2**20
"""A mapping holds a file descriptor, and a process may have thousands of small programs."""


class _MappedRunner(CpuRunner):
    """Its weights are an entry's own pages. To read one that was cut off would end the process."""

    mapped: Entry

    def run(self, inputs: Sequence[Array], lengths: Mapping[str, int]) -> Sequence[Array]:
        if not self.mapped.is_whole():
            raise NGraphError(
                f"another program has changed {self.mapped.path}, which holds this executable's weights; "
                "compile the model again"
            )
        return super().run(inputs, lengths)


def runner_for(program: Program, options: Options) -> CpuRunner:
    digest = program.digest() if reuses_programs() and not options.watch else None
    if digest and (runner := restore(digest, options, program.state)):
        return runner
    from ngraph.runtime.cpu.compiler import compile_program

    compiled = compile_program(program, options)
    if digest and not (is_as_imported() and _store(digest, options, compiled)):
        digest = None
    return CpuRunner(compiled, program.state, options.threads, digest)


def key_for(source: str, options: Options) -> Key:
    """With all else that decides the code, which the thread count does not."""
    chosen = sorted(kind.name for kind in options.disabled), options.target, options.precision, options.strict
    return source, repr(chosen), repr(find_target("host")), compiler_version()


def restore(digest: str, options: Options, state: Sequence[Array] = ()) -> CpuRunner | None:
    if not (entry := fetch(key_for(digest, options), ".code")):
        return None
    record, _, code = entry[:].partition(b"\n")
    plan: Plan = from_record(record, [Plan, Function, Footprint, Sizes])
    block = mapped = None
    if any(plan.weight_bytes):
        if not (mapped := fetch(_weights_key(digest, record, code), ".weights")):
            return None
        block = np.frombuffer(mapped, np.uint8)
        if block.size < LEAST_MAPPED_BYTES:
            block, values = aligned_empty(block.shape, block.dtype), block
            block[:], mapped = values, None
    debug(Debug.TIMES, lambda: "the code and the weights come from the cache")
    objects = [code[start:end] for start, end in pairwise(accumulate(plan.object_bytes, initial=0))]
    compiled = Compiled(plan, objects, carve(plan.weight_bytes, block))
    if mapped is None:
        return CpuRunner(compiled, state, options.threads, digest)
    runner = _MappedRunner(compiled, state, options.threads, digest)
    runner.mapped = mapped
    return runner


def _store(digest: str, options: Options, compiled: Compiled) -> bool:
    record, code = to_record(compiled.plan), b"".join(compiled.code)
    if any(compiled.plan.weight_bytes):
        parts = [part for x in compiled.weights for part in (bytes_of(x), bytes(padding(x.nbytes)))]
        if not keep(_weights_key(digest, record, code), ".weights", parts):
            return False
    return bool(keep(key_for(digest, options), ".code", [record, b"\n", code]))


def _weights_key(digest: str, record: bytes, code: bytes) -> Key:
    """They are laid out for this very code."""
    return digest, digest_of([record, code])
