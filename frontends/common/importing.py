"""What every importer does around its own ops: arguments, results, specialising and error messages."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from xdsl.dialects import func
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
    UnitAttr,
)
from xdsl.ir import Block, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.functions import CALL, NAME, UPDATES
from ngraph.dialects.symbolic.lengths import Length, substitute, symbol
from ngraph.dialects.tensor_axes import TensorType, WeightOp, type_of
from ngraph.frontends.positional import Invalid, PositionalBuilder, Undecided, fresh_axes, names_of
from ngraph.frontends.positional.partial_evaluator import MAX_EVALUATED, MAX_EVALUATED_IN_ALL
from ngraph.frontends.positional.values import Tensors, Value, flattened
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import Shapes, TensorSpec, check_shapes
from ngraph.runtime.specialization import InputKey, SpecializationKey, Specializer
from ngraph.runtime.weights import Roles, float_keys
from ngraph.support.dtypes import U64, Array, DType
from ngraph.support.errors import NeedsInputs, NGraphError
from ngraph.support.gc_pause import collection_paused
from ngraph.transforms.rewriting import remove_dead_ops

MAX_DEPTH = 64
"""Of functions, bodies and models within one another."""
MAX_NAMED = 5
"""Nodes that a message names for each unsupported op."""


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put a place ahead of the message of any failure."""
    try:
        yield
    except VerifyException as error:
        raise Invalid(f"{place}: {error}") from None
    except Undecided as error:
        raise Undecided(f"{place}: {error}", error.unknown) from None


@contextmanager
def reporting(source: str) -> Iterator[None]:
    try:
        yield
    except VerifyException as error:
        raise NGraphError(f"{source}: {error}") from None


@contextmanager
def located(build: PositionalBuilder, place: str) -> Iterator[None]:
    """The ops that are made meanwhile come from this place, as run-time errors will say."""
    outer, build.named.location = build.named.location, NameLoc(StringAttr(place), NoneAttr())
    try:
        yield
    finally:
        build.named.location = outer


def hinted(value: object, name: str) -> None:
    """Give it the model's name for it, as nearly as the IR can spell that."""
    # xDSL would drop a last `_1`, and a name cannot start with a digit.
    hint = re.sub(r"^(?=\d)", "t", re.sub(r"[^A-Za-z0-9_.]+|_(?=\d+$)", ".", name).lstrip("._"))
    if isinstance(value, SSAValue) and value.name_hint is None and hint:
        value.name_hint = hint


def refuse_unsupported(source: str, what: str, found: Iterable[tuple[str, str]], remedy: str = "") -> None:
    """All at once, if there are any. `found` has the kind and the name of each, and `what` is a plural."""
    names = defaultdict[str, list[str]](list)
    for kind, name in dict.fromkeys(found):
        names[kind].append(f"'{name}'")
    lines = [
        f"  {kind}: {', '.join(each[:MAX_NAMED])}"
        + f" and {len(each) - MAX_NAMED} more" * (len(each) > MAX_NAMED)
        for kind, each in sorted(names.items())
    ]
    if lines:
        raise NGraphError(
            "\n".join([f"{source} uses {what} that are not supported:", *lines, remedy]).strip()
        )


def with_lengths(specs: Sequence[TensorSpec], lengths: Shapes) -> list[TensorSpec]:
    """Inputs as the user's `shapes` changes them. Fixing a named length fixes it in the other inputs too."""
    check_shapes(lengths, specs)
    pairs = (zip(spec.shape or (), lengths.get(spec.name, ()), strict=False) for spec in specs)
    chosen = {old: new for each in pairs for old, new in each if isinstance(old, str) and new is not None}

    def changed(spec: TensorSpec) -> tuple[int | str, ...] | None:
        if (wanted := lengths.get(spec.name)) is None:
            return spec.shape and tuple(chosen.get(n, n) if isinstance(n, str) else n for n in spec.shape)
        declared = spec.shape or [0] * len(wanted)
        free = [old if isinstance(old, str) else f"{spec.name}.{i}" for i, old in enumerate(declared)]
        return tuple(f if w is None else w for w, f in zip(wanted, free, strict=True))

    return [replace(spec, shape=changed(spec)) for spec in specs]


def distinct(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """A model may list an output twice. The second keeps its place, as `y'`."""
    own, named = {spec.name for spec in specs}, dict[str, TensorSpec]()
    for spec in specs:
        name = spec.name
        while name in named or (name != spec.name and name in own):
            name += "'"
        named[name] = replace(spec, name=name)
    return list(named.values())


class Importer(ABC):
    """The part of a model that the chosen outputs need, checked as far as it can be without lengths."""

    source: str
    """What messages call the model."""
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    variables: Mapping[str, Array] = {}
    """The first values of those that its calls write."""

    @abstractmethod
    def results(self, draft: Draft) -> Sequence[Value]:
        """Build the outputs from the draft's inputs. It may be asked many times."""

    @abstractmethod
    def roles(self, keys: Set[str]) -> Roles:
        """Tell the parameters from the rest, given the keys of a program's float weights."""

    def model(self) -> Model:
        specializer = Specializer(self.inputs, self._translate)
        general = specializer.general()
        is_free = not isinstance(general, Program) or any(
            str in map(type, spec.shape or ()) for spec in self.inputs
        )
        variables = list(self.variables.values())
        return Model(general, specializer if is_free else None, self.inputs, self.outputs, variables)

    def _translate(self, case: SpecializationKey) -> Program:
        """A second time if the first finds that some free lengths must be equal."""
        with collection_paused(), reporting(self.source):
            program = (first := Draft(self, case, {})).finish()
            equalities = first.build.evaluator.equalities
            return Draft(self, case, equalities).finish() if equalities else program


class Draft:
    """A program in the making. Its arguments are the inputs, perhaps the call's number, and the variables."""

    def __init__(self, importer: Importer, case: SpecializationKey, equalities: Mapping[str, Length]) -> None:
        self._importer, self._equalities, self._block = importer, equalities, Block()
        self.build = PositionalBuilder(self._block, case.least)
        self._marks: list[DictionaryAttr] = []
        self._origins: list[int] = []
        self.inputs = {
            spec.name: self._input(position, spec.name, given)
            for position, (spec, given) in enumerate(zip(importer.inputs, case.inputs, strict=True))
        }
        self._variables = {
            name: self._argument(name, values.shape, values.dtype)
            for name, values in importer.variables.items()
        }
        self.variables = dict(self._variables)
        """The importer leaves their last values here."""

    def _argument(self, name: str, shape: Sequence[Length], dtype: DType) -> SSAValue:
        with blaming(f"input '{name}'"):
            type = TensorType.of(fresh_axes(shape), dtype)
        hinted(x := self._block.insert_arg(type, len(self._block.args)), name)
        self._marks.append(DictionaryAttr({NAME: StringAttr(name)}))
        return x

    def _input(self, position: int, name: str, given: InputKey | tuple[InputKey, ...] | None) -> Value:
        def tensor(name: str, given: InputKey) -> SSAValue:
            dtype = self._importer.inputs[position].dtype
            assert dtype is not None
            shape = [
                n if isinstance(n, int) else substitute(symbol(n), self._equalities) for n in given.shape
            ]
            x = self._argument(name, shape, dtype)
            self._origins.append(position)
            with located(self.build, self._importer.source):
                return x if given.values is None else self.build.constant(given.values, name)

        if isinstance(given, tuple):
            return Tensors(tuple(tensor(f"{name}[{k}]", item) for k, item in enumerate(given)))
        return None if given is None else tensor(name, given)

    @cached_property
    def call_number(self) -> SSAValue:
        """A u64 that makes random numbers fresh in each call."""
        self._marks.insert(len(self._origins), DictionaryAttr({CALL: UnitAttr()}))
        return self._block.insert_arg(TensorType.of({}, U64), len(self._origins))

    def finish(self) -> Program:
        importer, build, block = self._importer, self.build, self._block
        with located(build, importer.source):
            try:
                results, nesting = flattened(importer.results(self))
            except Undecided as reason:
                raise self._needs(reason) from None
            written = [
                build.fit(build.rename(self.variables[name], names_of(x)), type_of(x).shape)
                for name, x in self._variables.items()
            ]
        block.add_op(last := func.ReturnOp(*results, *written))
        function = func.FuncOp("main", (block.arg_types, last.operand_types), Region(block))
        marks = [
            *(DictionaryAttr({NAME: StringAttr(name)}) for name in _flat_names(importer.outputs, nesting)),
            *(
                DictionaryAttr({UPDATES: IntegerAttr(block.args.index(x), 64)})
                for x in self._variables.values()
            ),
        ]
        function.arg_attrs, function.res_attrs = (ArrayAttr(m) if m else None for m in (self._marks, marks))
        remove_dead_ops(module := ModuleOp([function]))
        importer.roles(float_keys(function)).mark(function)
        keys = (op.key.data for op in function.walk() if isinstance(op, WeightOp))
        return Program(
            module,
            {key: build.weights[key] for key in keys},
            list(importer.variables.values()),
            None if all(n is True for n in nesting) else nesting,
            is_narrowed=bool(self._equalities),
        )

    def _needs(self, reason: Undecided) -> NeedsInputs:
        causes, origins = self.build.evaluator.behind(reason.unknown), self._origins
        lengths = [cause[1:] for cause in causes if isinstance(cause, str)]
        positions = [origins[cause] for cause in causes if isinstance(cause, int) and cause < len(origins)]
        limit = (
            f" (importing works out constants of up to {MAX_EVALUATED:,} elements, "
            f"and {MAX_EVALUATED_IN_ALL:,} in all)"
        ) * self.build.evaluator.has_met_limit
        return NeedsInputs(f"{self._importer.source}: {reason}{limit}", lengths, positions)


def _flat_names(specs: Iterable[TensorSpec], nesting: Iterable[int | bool]) -> Iterator[str]:
    for spec, count in zip(specs, nesting, strict=True):
        yield from (
            [spec.name] * count if isinstance(count, bool) else (f"{spec.name}[{k}]" for k in range(count))
        )
