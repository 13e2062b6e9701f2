"""An ONNX graph to an axes-level program.

Free lengths become symbols. Where a node must know one, such as Shape, the model is instead imported
anew for each shape that it is called with. Declared output and intermediate types are never relied
on, since exporters often leave them out or get them wrong.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from ngraph.dialects.functions import naming
from ngraph.dialects.tensor_axes import AxesBuilder, TensorType, WeightOp
from ngraph.frontends.onnx import elementwise, layers, shapes  # noqa: F401  (They fill the table.)
from ngraph.frontends.onnx.node import TRANSLATIONS, Node
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, check_node
from ngraph.frontends.onnx.tensors import element_type, read_tensor
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, mint
from ngraph.runtime.model import Model
from ngraph.runtime.program import Program
from ngraph.runtime.signature import Shapes, TensorSpec, check_shapes
from ngraph.support.dtypes import Array
from ngraph.support.errors import ArgumentError, NeedsFixedLengths, NGraphError
from ngraph.support.lengths import symbol
from ngraph.transforms.rewriting import remove_dead_ops

_STANDARD_DOMAINS = ("", "ai.onnx")


def load_onnx(data: bytes, path: Path | None, outputs: Sequence[str] | None, lengths: Shapes) -> Model:
    source = str(path or "<onnx model>")
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise NGraphError(f"{source} is not a whole ONNX model; it may be cut off or damaged") from None
    with _blaming(source):
        _check_names(proto.graph)
    graph = _Graph(proto, path, source, outputs, lengths)
    general: Program | NeedsFixedLengths
    try:
        general = graph.translate([spec.shape for spec in graph.inputs])
    except NeedsFixedLengths as reason:
        general = NeedsFixedLengths(str(reason))
    is_free = any(spec.shape is None or str in map(type, spec.shape) for spec in graph.inputs)
    return Model(general, graph.translate if is_free else None, graph.inputs, graph.outputs)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except VerifyException as error:
        raise NGraphError(f"{place}: {error}") from None
    except NeedsFixedLengths as error:
        raise NeedsFixedLengths(f"{place}: {error}") from None


def _check_names(graph: onnx.GraphProto) -> None:
    """Names are text, which protobuf does not check, and each tensor has one source."""
    values = (*graph.input, *graph.output, *graph.value_info)
    names = [each.name for each in (*values, *graph.initializer)]
    names += (dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim)
    for node in graph.node:
        names += (node.op_type, *node.input, *node.output, *(attribute.name for attribute in node.attribute))
    for name in names:
        if not isinstance(name, str):
            raise Invalid(f"the name {name!r} is not UTF-8 text; the file may be damaged")
    if not all(value.name for value in (*graph.input, *graph.output)):
        raise Invalid("an input or an output has no name")
    sources = Counter(value.name for value in graph.input)
    sources |= Counter({tensor.name for tensor in graph.initializer})
    sources.update(name for node in graph.node for name in node.output if name)
    for name, count in sources.items():
        if count > 1:
            raise Invalid(f"{count} tensors are called '{name}'")
    if graph.sparse_initializer:
        raise Invalid("sparse initializers are not supported; store the weights dense")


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
    tensor, dtype = value.type.tensor_type, None
    with suppress(Invalid):
        dtype = element_type(tensor.elem_type)
    shape = tuple(
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param or f"{value.name}.{i}"
        for i, dim in enumerate(tensor.shape.dim)
    )
    return TensorSpec(value.name, dtype, shape if tensor.HasField("shape") else None)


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
        stored = {tensor.name: tensor for tensor in graph.initializer}
        fed = [value for value in graph.input if value.name not in stored]
        makers = {name: node for node in graph.node for name in node.output if name}
        given = {*stored, *(value.name for value in fed)}
        declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        self._returned = names = outputs or [value.name for value in graph.output]
        for name in outputs or ():
            if name not in makers and name not in given:
                own = ", ".join(value.name for value in graph.output)
                raise ArgumentError(f"{source} has no tensor '{name}'; its outputs are {own}")
        self.outputs = _distinct([_declared(declared.get(n) or onnx.ValueInfoProto(name=n)) for n in names])
        self._nodes, self._used = self._needed(names, makers, given)
        self._opset = max((o.version for o in proto.opset_import if o.domain in _STANDARD_DOMAINS), default=0)
        self._check_support()
        self.inputs = self._inputs(
            [value for value in fed if outputs is None or value.name in self._used], lengths
        )
        with _blaming(source):
            self._stored: dict[str, Array] = {
                n: read_tensor(t, path) for n, t in stored.items() if n in self._used
            }

    def _needed(
        self, outputs: Sequence[str], makers: dict[str, onnx.NodeProto], given: set[str]
    ) -> tuple[list[onnx.NodeProto], set[str]]:
        """The nodes behind some tensors, in the file's order if it is valid, and the tensors on the way."""
        needed, pending = set(), list(outputs)
        while pending:
            if (name := pending.pop()) and name not in needed:
                needed.add(name)
                if name not in given and name not in makers:
                    raise NGraphError(f"{self._source}: the tensor '{name}' is used, but nothing makes it")
                pending += makers[name].input if name not in given else ()
        made = needed - given
        waiting = list({id(node): node for name, node in makers.items() if name in made}.values())
        ready, nodes = {"", *given}, []
        while waiting:
            blocked = []
            for node in waiting:
                if ready.issuperset(node.input):
                    ready.update(node.output)
                    nodes.append(deepcopy(node))  # Lets the file be freed.
                else:
                    blocked.append(node)
            if len(blocked) == len(waiting):
                raise NGraphError(f"{self._place(blocked[0])}: it is in a cycle, or after one")
            waiting = blocked
        return nodes, needed

    def _check_support(self) -> None:
        def operators(nodes: Sequence[onnx.NodeProto]) -> Iterator[tuple[str, onnx.NodeProto]]:
            for node in nodes:
                yield (
                    node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}",
                    node,
                )
                for attribute in node.attribute:
                    yield from operators(attribute.g.node)

        missing = [(name, node) for name, node in operators(self._nodes) if name not in TRANSLATIONS]
        if missing:
            counts, first = Counter(name for name, _ in missing), dict(reversed(missing))
            lines = [
                f"  {name} ({n} node{'s' * (n > 1)}, first '{_label(first[name])}')"
                for name, n in sorted(counts.items())
            ]
            raise NGraphError("\n".join([f"{self._source} uses operators that are not supported:", *lines]))
        if self._nodes and not self._opset:
            raise NGraphError(f"{self._source} is not a whole ONNX model: it names no opset")
        if self._nodes and not OLDEST_OPSET <= self._opset <= NEWEST_OPSET:
            raise NGraphError(
                f"{self._source} has opset {self._opset}, but only {OLDEST_OPSET} to {NEWEST_OPSET} are "
                "supported; convert it with onnx.version_converter"
            )

    def _inputs(self, values: Sequence[onnx.ValueInfoProto], lengths: Shapes) -> list[TensorSpec]:
        specs = [_declared(value) for value in values]
        check_shapes(lengths, specs)
        for value in values:
            with _blaming(f"{self._source}: input '{value.name}'"):
                if not value.type.HasField("tensor_type"):
                    raise Invalid("only tensors are supported as inputs")
                element_type(value.type.tensor_type.elem_type)
        return [_with_lengths(spec, specs, lengths) for spec in specs]

    def _place(self, node: onnx.NodeProto) -> str:
        return f"{self._source}: node '{_label(node)}' ({node.op_type})"

    def translate(self, input_shapes: Sequence[Sequence[int | str] | None]) -> Program:
        block = Block()
        location = NameLoc(StringAttr(self._source), NoneAttr())

        def insert(op: Operation) -> None:
            op.location = location
            block.add_op(op)

        build = PositionalBuilder(AxesBuilder(insert))
        values: dict[str, SSAValue] = {}
        for spec, shape in zip(self.inputs, input_shapes, strict=True):
            with _blaming(f"{self._source}: input '{spec.name}'"):
                if shape is None or spec.dtype is None:
                    raise NeedsFixedLengths("it has no declared shape")
                lengths = [length if isinstance(length, int) else symbol(length) for length in shape]
                type = TensorType.of(dict(zip(mint(len(shape)), lengths, strict=True)), spec.dtype)
            values[spec.name] = _hinted(block.insert_arg(type, len(block.args)), spec.name)

        def fetch(name: str) -> SSAValue:
            if name not in values:
                values[name] = _hinted(build.constant(self._stored[name], name, is_parameter=True), name)
            return values[name]

        for proto in self._nodes:
            location = NameLoc(StringAttr(self._place(proto)), NoneAttr())
            with _blaming(self._place(proto)):
                inputs = [fetch(name) if name else None for name in proto.input]
                check_node(proto, self._opset, [None if x is None else dtype_of(x) for x in inputs])
                made = TRANSLATIONS[proto.op_type](Node(proto, self._opset, inputs, build, self._path))
                results = [made] if isinstance(made, SSAValue) else made
                for name in filter(self._used.__contains__, proto.output[len(results) :]):
                    raise Invalid(f"its optional output '{name}' is not supported")
            for name, value in zip(proto.output, results, strict=False):
                values[name] = _hinted(value, name)
        with _blaming(self._source):
            block.add_op(last := func.ReturnOp(*map(fetch, self._returned)))
        function = func.FuncOp("main", (block.arg_types, last.operand_types), Region(block))
        function.arg_attrs = naming([spec.name for spec in self.inputs])
        function.res_attrs = naming([spec.name for spec in self.outputs])
        module = ModuleOp([function])
        remove_dead_ops(module)
        keys = (op.key.data for op in block.ops if isinstance(op, WeightOp))
        return Program(module, {key: build.weights[key] for key in keys})


def _with_lengths(spec: TensorSpec, specs: Sequence[TensorSpec], lengths: Shapes) -> TensorSpec:
    """An input as the user's `shapes` changes it. Fixing a named length fixes it in the other inputs too."""
    if spec.name in lengths:
        wanted = lengths[spec.name]
        declared = spec.shape or [0] * len(wanted)
        free = [old if isinstance(old, str) else f"{spec.name}.{i}" for i, old in enumerate(declared)]
        return TensorSpec(
            spec.name, spec.dtype, tuple(f if w is None else w for w, f in zip(wanted, free, strict=True))
        )
    pairs = (zip(other.shape or (), lengths.get(other.name, ()), strict=False) for other in specs)
    chosen = {old: new for each in pairs for old, new in each if isinstance(old, str) and new is not None}
    shape = spec.shape and tuple(chosen.get(n, n) if isinstance(n, str) else n for n in spec.shape)
    return TensorSpec(spec.name, spec.dtype, shape)


def _label(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), ""))


def _hinted(value: SSAValue, name: str) -> SSAValue:
    """With the model's name for it, as nearly as the IR can spell that."""
    if value.name_hint is None and (hint := re.sub(r"[^A-Za-z0-9_.]+", ".", name).lstrip("._0123456789")):
        value.name_hint = hint
    return value
