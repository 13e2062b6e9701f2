"""Specialization: importing a model again, with more known of its inputs, and caching what comes of it.

Most models have one program for all inputs. Some need to know more: a rank, the length of a sequence, a list
of axes that is an input. And a call may break what the one program assumes, as a dynamic dimension does that
broadcasts as 1. Each call gets the most general program that serves it, by trying three keys in turn:

    declared      every dimension that the model declares dynamic stays so
    refined       dimensions of 0 or 1 are fixed, and so is any that the importer has asked for
    exact         every dimension is fixed

In all three, an input is a constant once the importer has asked for its values.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np

from ngraph.runtime.signature import TensorSpec
from ngraph.support.arrays import Array
from ngraph.support.errors import NeedsInputs, NGraphError
from ngraph.support.settings import Debug, debug

if TYPE_CHECKING:
    from ngraph.runtime.program import Program

MAX_SPECIALIZATIONS = 8
"""The most specialized programs that an executable keeps. Each holds its own prepared weights."""
MAX_CONSTANT_ELEMENTS = 256
"""The size of the largest input that may become a constant. A larger one is data, and would never repeat."""
CACHED_REFUSALS = 256
"""The most keys that a specializer remembers as too general to import."""

Shape: TypeAlias = tuple[int | str, ...]
"""A shape in which each dynamic dimension is a name."""

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class SpecializationCache(Generic[_Key, _Value]):
    """A bounded cache of what was made for particular inputs. The least recently used entry is evicted.

    Threads that share one must hold a lock to change it. If the keys are built-in values, such as tuples of
    lengths, `get` and `values` need no lock.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[_Key, _Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: _Key) -> bool:
        return key in self._entries

    def get(self, key: _Key) -> _Value | None:
        """Return the value for a key and mark it as just used, or return None if there is none."""
        value = self._entries.get(key)
        if value is not None:
            with suppress(KeyError):  # Another thread has just evicted it.
                self._entries.move_to_end(key)
        return value

    def add(self, key: _Key, value: _Value) -> _Value | None:
        """Store a value as just used. Return the value that was evicted for it, or None if there was room."""
        self._entries[key] = value
        self._entries.move_to_end(key)
        if len(self._entries) <= self._capacity:
            return None
        _, evicted = self._entries.popitem(last=False)
        return evicted

    def remove(self, key: _Key) -> None:
        """Drop the entry for a key, if there is one."""
        self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()

    def items(self) -> list[tuple[_Key, _Value]]:
        """Return a snapshot of the entries, the least recently used first."""
        return list(self._entries.items())

    def values(self) -> list[_Value]:
        """Return a snapshot of the values, the least recently used first."""
        return list(self._entries.values())


@dataclass(frozen=True)
class InputKey:
    """The facts about one input tensor that a program may assume: its shape, and perhaps its values."""

    shape: Shape
    bits: bytes | None = None
    """The bytes of `values`, by which keys are compared and hashed."""
    values: Array | None = field(default=None, compare=False)
    """The tensor's values, if the program treats it as a constant."""


@dataclass(frozen=True)
class SpecializationKey:
    """All that a program may assume of a call's inputs."""

    inputs: tuple[InputKey | tuple[InputKey, ...] | None, ...]
    """The key of each tensor, a tuple of keys for each sequence, and None for each absent optional input."""
    min_dynamic_length: int = 1
    """The least value that any dynamic dimension has."""
    trace: Hashable = None
    """The trace to import, for a model whose source is traced anew for shapes that take another path."""


class Specializer:
    """The maker of a model's programs. It learns from each failed import what must be known of the inputs."""

    def __init__(
        self, specs: Sequence[TensorSpec], translate: Callable[[SpecializationKey], Program]
    ) -> None:
        """`translate` imports the model for a key, and raises NeedsInputs if the key says too little."""
        self._specs = specs
        self.translate = translate
        self.lock = threading.RLock()
        """The lock to hold for each step of `programs`, since all a model's executables share this object."""
        self._constant_inputs: set[int] = set()
        """The positions of the inputs whose values the importer has asked for."""
        self._fixed_dimensions: set[str] = set()
        """The names of the dynamic dimensions whose values the importer has asked for."""
        self._refused_keys: set[SpecializationKey] = set()

    def general(self) -> Program | NeedsInputs:
        """Return the program for the inputs as declared, or the reason why there is none."""
        inputs = []
        for spec in self._specs:
            if spec.kind != "tensor":
                return NeedsInputs(f"the input '{spec.name}' is of kind {spec.kind}")
            if spec.shape is None:
                return NeedsInputs(f"the input '{spec.name}' has no declared shape")
            inputs.append(InputKey(spec.shape))
        try:
            return self.translate(SpecializationKey(tuple(inputs)))
        except NeedsInputs as reason:
            return NeedsInputs(str(reason))  # The original's traceback would keep the whole attempt alive.

    def for_shapes(self, shapes: Sequence[Sequence[int | None]]) -> Program:
        """Return the program for tensors of these shapes, in which None is a dynamic dimension."""
        return self.translate(self._key_for_shapes(shapes))

    def _key_for_shapes(self, shapes: Sequence[Sequence[int | None]]) -> SpecializationKey:
        def input_key(spec: TensorSpec, shape: Sequence[int | None]) -> InputKey:
            declared = spec.shape or _dynamic_shape(spec.name, len(shape))
            pairs = zip(declared, shape, strict=True)
            return InputKey(tuple(dimension if length is None else length for dimension, length in pairs))

        return SpecializationKey(tuple(map(input_key, self._specs, shapes)))

    def programs(
        self,
        inputs: Sequence[Any],
        is_cached: Callable[[SpecializationKey], bool] = lambda _: False,
        skip_declared: bool = False,
    ) -> Iterator[tuple[SpecializationKey, Program | None]]:
        """Yield each key and program that may serve some inputs, from the most general to the most exact.

        A key that `is_cached` accepts is not imported again, and comes with None. `skip_declared` says that
        the caller has already tried the general program.
        """
        tried = set()
        # Once some input is a constant, the declared key is no longer that of the general program.
        if skip_declared and not self._constant_inputs:
            tried.add(self._declared_key(inputs))
        levels = [self._declared_key, self._refined_key, self._exact_key]
        level = 0
        while level < len(levels):
            # A refusal may change a level's key, so each level is asked until it has nothing new.
            key = levels[level](inputs)
            if key in tried or key in self._refused_keys:
                level += 1
                continue
            tried.add(key)
            try:
                program = None if is_cached(key) else self.translate(key)
            except NeedsInputs as reason:
                # `reason.values` has the positions of the inputs whose values the importer asks for, and
                # `reason.lengths` the names of the dynamic dimensions that it wants fixed.
                self._record_refusal(reason, key, inputs)
                if reason.values:  # With those values known, the declared dimensions may do after all.
                    self._constant_inputs.update(reason.values)
                    level = 0
                elif level > 0:
                    # The declared key's refusal fixes nothing, since the refined key may do as it is.
                    self._fixed_dimensions.update(reason.lengths)
            else:
                yield key, program

    def _record_refusal(self, reason: NeedsInputs, key: SpecializationKey, inputs: Sequence[Any]) -> None:
        """Remember that the importer refused a key, or raise if no other key can satisfy it."""
        debug(Debug.TIMES, lambda: f"specialising, because {reason}")
        for position in reason.values:
            elements = sum(tensor.size for tensor in flatten_inputs([inputs[position]]))
            if elements > MAX_CONSTANT_ELEMENTS:
                raise NGraphError(
                    f"{reason}, and that depends on the values of '{self._specs[position].name}', "
                    "which is too large to compile for each"
                )
        if key == self._exact_key(inputs) and not reason.values:
            raise NGraphError(f"{reason}, and that changes while the model runs")
        if len(self._refused_keys) >= CACHED_REFUSALS:
            self._refused_keys.clear()
        self._refused_keys.add(key)

    def _declared_key(self, inputs: Sequence[Any]) -> SpecializationKey:
        return self._key(inputs, lambda name, _: name)

    def _refined_key(self, inputs: Sequence[Any]) -> SpecializationKey:
        """Return the key that fixes the dimensions which are 0 or 1, or which the importer has asked for.

        Dimensions that share a name but differ in this call get names of their own: N, N', N''.
        """
        length_of: dict[str, int] = {}

        def choose(name: str, length: int) -> int | str:
            while length_of.setdefault(name, length) != length:
                name += "'"
            return length if length <= 1 or name in self._fixed_dimensions else name

        return self._key(inputs, choose, min_dynamic_length=2)

    def _exact_key(self, inputs: Sequence[Any]) -> SpecializationKey:
        return self._key(inputs, lambda _, length: length)

    def _key(
        self, inputs: Sequence[Any], choose: Callable[[str, int], int | str], min_dynamic_length: int = 1
    ) -> SpecializationKey:
        """Build a key. `choose` takes a dynamic dimension's name and length, and returns the one to use."""
        dynamic_names: list[str] = []

        def input_key(position: int, name: str, declared: Shape | None, tensor: Any) -> InputKey:
            if position in self._constant_inputs:
                on_host = tensor if isinstance(tensor, np.ndarray) else tensor.get()  # It may be on a GPU.
                values = np.array(on_host)
                return InputKey(values.shape, values.tobytes(), values)
            if declared is None:
                declared = _dynamic_shape(name, len(tensor.shape))
            shape = tuple(
                choose(dimension, length) if isinstance(dimension, str) else dimension
                for dimension, length in zip(declared, tensor.shape, strict=True)
            )
            dynamic_names.extend(dimension for dimension in shape if isinstance(dimension, str))
            return InputKey(shape)

        keys: list[InputKey | tuple[InputKey, ...] | None] = []
        for position, (spec, value) in enumerate(zip(self._specs, inputs, strict=True)):
            if value is None:
                keys.append(None)
            elif isinstance(value, list):
                items = [input_key(position, f"{spec.name}.{i}", None, item) for i, item in enumerate(value)]
                keys.append(tuple(items))
            else:
                keys.append(input_key(position, spec.name, spec.shape, value))
        # With no dynamic dimension the bound means nothing, and must not make equal keys differ.
        return SpecializationKey(tuple(keys), min_dynamic_length if dynamic_names else 1)


def _dynamic_shape(name: str, rank: int) -> Shape:
    """Return the shape of an input that declares none, in which every dimension is dynamic."""
    return tuple(f"{name}.{axis}" for axis in range(rank))


def flatten_inputs(inputs: Sequence[Any]) -> list[Array]:
    """Return a call's inputs as a program takes them: sequences spread out, and absent inputs left out."""
    flat = []
    for value in inputs:
        if isinstance(value, list):
            flat.extend(value)
        elif value is not None:
            flat.append(value)
    return flat
