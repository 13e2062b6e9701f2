"""An ONNX model to an axes-level program.

Free lengths become symbols, and arithmetic on shapes becomes expressions in them. Declared output and
intermediate types are never relied on, since exporters often leave them out or get them wrong.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, NameLoc, NoneAttr, StringAttr, UnitAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.functions import CALL, naming
from ngraph.dialects.tensor_axes import TensorType, WeightOp
from ngraph.frontends.onnx.functions import opset_of
from ngraph.frontends.onnx.operators import is_supported
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, has_meaning
from ngraph.frontends.onnx.scope import Scope, blaming, hinted
from ngraph.frontends.onnx.structure import (
    STANDARD_DOMAINS,
    check_names,
    name_of,
    needed,
    stored_names,
    subgraphs,
)
from ngraph.frontends.onnx.tensors import element_type, read_stored
from ngraph.frontends.onnx.values import Tensors, Value, flattened
from ngraph.frontends.positional import Invalid, PositionalBuilder, Undecided, mint
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import Shapes, TensorSpec, check_shapes
from ngraph.runtime.specializing import Case, Given, Specializer
from ngraph.support.dtypes import U64
from ngraph.support.errors import ArgumentError, NeedsInputs, NGraphError
from ngraph.support.garbage import collection_paused
from ngraph.support.lengths import Length, substitute, symbol
from ngraph.transforms.rewriting import remove_dead_ops


def load_onnx(
    data: bytes, path: Path | None, outputs: Sequence[str] | None, lengths: Shapes, source: str = ""
) -> Model:
    """`source` is what messages call the model, if not its path."""
    source = source or str(path or "<onnx model>")
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise NGraphError(f"{source} is not a whole ONNX model; it may be cut off or damaged") from None
    with _reporting(source):
        check_names(proto.graph)
        graph = _Graph(proto, path, source, outputs, lengths)
    specializer = Specializer(graph.inputs, graph.translate)
    general = specializer.general()
    is_free = not isinstance(general, Program) or any(
        str in map(type, spec.shape or ()) for spec in graph.inputs
    )
    return Model(general, specializer if is_free else None, graph.inputs, graph.outputs)


@contextmanager
def _reporting(source: str) -> Iterator[None]:
    try:
        yield
    except VerifyException as error:
        raise NGraphError(f"{source}: {error}") from None


def _distinct(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """A graph may list an output twice. The second keeps its place, as `y'`."""
    own, named = {spec.name for spec in specs}, dict[str, TensorSpec]()
    for spec in specs:
        name = spec.name
        while name in named or (name != spec.name and name in own):
            name += "'"
        named[name] = replace(spec, name=name)
    return list(named.values())


def _declared(value: onnx.ValueInfoProto) -> TensorSpec:
    kinds, inner = [], value.type
    while (kind := inner.WhichOneof("value")) in ("optional_type", "sequence_type"):
        kinds.append(kind.removesuffix("_type"))
        inner = getattr(inner, kind).elem_type
    tensor, dtype = inner.tensor_type, None
    with suppress(Invalid):
        dtype = element_type(tensor.elem_type)
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param or f"{value.name}.{i}"
        for i, dim in enumerate(tensor.shape.dim)
    )
    kinds += [] if "sequence" in kinds else ["tensor"]
    return TensorSpec(value.name, dtype, shape if tensor.HasField("shape") else None, " ".join(kinds))


def _check_input(value: onnx.ValueInfoProto) -> None:
    inner = value.type
    for wrapper in ("optional_type", "sequence_type"):
        inner = getattr(inner, wrapper).elem_type if inner.HasField(wrapper) else inner
    with blaming(f"input '{value.name}'"):
        if not inner.HasField("tensor_type"):
            raise Invalid("only tensors, sequences of them and optionals are supported as inputs")
        element_type(inner.tensor_type.elem_type)


class _Graph:
    """The part of a model that the chosen outputs need, checked as far as it can be without lengths."""

    def __init__(
        self,
        proto: onnx.ModelProto,
        path: Path | None,
        source: str,
        outputs: Sequence[str] | None,
        lengths: Shapes,
    ) -> None:
        graph, self._path, self._source = proto.graph, path and path.absolute(), source
        if not graph.output and not outputs:
            raise NGraphError(f"{source} is not a whole ONNX model: it has no graph with outputs")
        stored = stored_names(graph)
        fed = [value for value in graph.input if value.name not in stored]
        given = {*stored, *(value.name for value in fed)}
        declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        self._returned = names = outputs or [value.name for value in graph.output]
        for name in outputs or ():
            if name not in given and not any(name in node.output for node in graph.node):
                own = ", ".join(value.name for value in graph.output)
                raise ArgumentError(f"{source} has no tensor '{name}'; its outputs are {own}")
        self.outputs = _distinct([_declared(declared.get(n) or onnx.ValueInfoProto(name=n)) for n in names])
        nodes, used = needed(graph.node, names, given.__contains__)
        # Copies let the file be freed.
        self._nodes = [*map(deepcopy, nodes)]
        self._functions = {(f.domain, f.name, f.overload): deepcopy(f) for f in proto.functions}
        self._opset = opset_of(proto.opset_import)
        self._check_support()
        fed = [value for value in fed if outputs is None or value.name in used]
        check_shapes(lengths, specs := [*map(_declared, fed)])
        for value in fed:
            _check_input(value)
        self.inputs = [_with_lengths(spec, specs, lengths) for spec in specs]
        self._stored = read_stored(graph, used, path)

    def _operators(self) -> Iterator[tuple[str, onnx.NodeProto, int]]:
        """Each node that is no call, with its operator's full name and its opset."""
        pending, called = [(node, self._opset) for node in reversed(self._nodes)], set()
        while pending:
            node, opset = pending.pop()
            pending += ((inner, opset) for graph in subgraphs(node) for inner in graph.node)
            if (key := (node.domain, node.op_type, node.overload)) not in self._functions:
                yield (
                    node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}",
                    node,
                    opset,
                )
            elif key not in called:
                called.add(key)
                function = self._functions[key]
                pending += ((inner, opset_of(function.opset_import, opset)) for inner in function.node)

    def _check_support(self) -> None:
        operators = list(self._operators())
        if missing := [(name, node) for name, node, opset in operators if not is_supported(name, opset)]:
            counts, first = Counter(name for name, _ in missing), dict(reversed(missing))
            lines = [
                f"  {name} ({n} node{'s' * (n > 1)}, first '{name_of(first[name])}')"
                for name, n in sorted(counts.items())
            ]
            raise NGraphError("\n".join([f"{self._source} uses operators that are not supported:", *lines]))
        for _, node, opset in operators:
            if not opset:
                raise NGraphError(f"{self._source} is not a whole ONNX model: it names no opset")
            if not has_meaning(node.op_type, opset):
                raise NGraphError(
                    f"{self._source} has opset {opset}, but only {OLDEST_OPSET} to {NEWEST_OPSET} are "
                    "supported; convert it with onnx.version_converter"
                )

    def translate(self, case: Case) -> Program:
        """A second time if the first finds that some free lengths must be equal."""
        with collection_paused():
            program, equalities = self._translate(case, {})
            return self._translate(case, equalities)[0] if equalities else program

    def _translate(self, case: Case, equalities: Mapping[str, Length]) -> tuple[Program, dict[str, Length]]:
        block, names, origins = Block(), list[str](), list[int]()
        build = PositionalBuilder(block, case.least)
        build.named.location = NameLoc(StringAttr(self._source), NoneAttr())

        def argument(position: int, name: str, given: Given) -> SSAValue:
            dtype = self.inputs[position].dtype
            assert dtype is not None
            lengths = [n if isinstance(n, int) else substitute(symbol(n), equalities) for n in given.shape]
            with blaming(f"input '{name}'"):
                type = TensorType.of(dict(zip(mint(len(lengths)), lengths, strict=True)), dtype)
            hinted(x := block.insert_arg(type, len(block.args)), name)
            names.append(name)
            origins.append(position)
            return x if given.values is None else build.constant(given.values, name)

        def value(position: int, name: str, given: Given | tuple[Given, ...] | None) -> Value:
            if isinstance(given, tuple):
                return Tensors(
                    tuple(argument(position, f"{name}[{k}]", item) for k, item in enumerate(given))
                )
            return None if given is None else argument(position, name, given)

        call_number = cache(lambda: block.insert_arg(TensorType.of({}, U64), len(block.args)))
        with _reporting(self._source):
            pairs = enumerate(zip(self.inputs, case.inputs, strict=True))
            values = {spec.name: value(position, spec.name, given) for position, (spec, given) in pairs}
            scope = Scope(
                build,
                self._opset,
                self._source,
                self._path,
                self._functions,
                call_number,
                self._stored,
                values,
            )
            try:
                results, nesting = flattened(scope.run(self._nodes, self._returned))
            except Undecided as reason:
                causes = build.known.behind(reason.unknown)
                lengths = [cause[1:] for cause in causes if isinstance(cause, str)]
                positions = [
                    origins[cause] for cause in causes if isinstance(cause, int) and cause < len(origins)
                ]
                raise NeedsInputs(f"{self._source}: {reason}", lengths, positions) from None
        block.add_op(last := func.ReturnOp(*results))
        function = func.FuncOp("main", (block.arg_types, last.operand_types), Region(block))
        counting = [DictionaryAttr({CALL: UnitAttr()})] * (len(block.args) - len(names))
        function.arg_attrs = ArrayAttr([*(naming(names) or ()), *counting]) if block.args else None
        function.res_attrs = naming(list(_flat_names(self.outputs, nesting)))
        remove_dead_ops(module := ModuleOp([function]))
        weights = {
            op.key.data: build.weights[op.key.data] for op in function.walk() if isinstance(op, WeightOp)
        }
        is_plain = all(n is True for n in nesting)
        return Program(
            module, weights, nesting=None if is_plain else nesting, is_narrowed=bool(equalities)
        ), build.known.equalities


def _flat_names(specs: Iterable[TensorSpec], nesting: Iterable[int | bool]) -> Iterator[str]:
    for spec, count in zip(specs, nesting, strict=True):
        yield from (
            [spec.name] * count if isinstance(count, bool) else (f"{spec.name}[{k}]" for k in range(count))
        )


def _with_lengths(spec: TensorSpec, specs: Sequence[TensorSpec], lengths: Shapes) -> TensorSpec:
    """An input as the user's `shapes` changes it. Fixing a named length fixes it in the other inputs too."""
    if spec.name in lengths:
        wanted = lengths[spec.name]
        declared = spec.shape or [0] * len(wanted)
        free = [old if isinstance(old, str) else f"{spec.name}.{i}" for i, old in enumerate(declared)]
        return replace(spec, shape=tuple(f if w is None else w for w, f in zip(wanted, free, strict=True)))
    pairs = (zip(other.shape or (), lengths.get(other.name, ()), strict=False) for other in specs)
    chosen = {old: new for each in pairs for old, new in each if isinstance(old, str) and new is not None}
    shape = spec.shape and tuple(chosen.get(n, n) if isinstance(n, str) else n for n in spec.shape)
    return replace(spec, shape=shape)
