"""Loading a `.pt2` file, or an `ExportedProgram` that the user has made.

PyTorch's own reader runs code from the file: it unpickles, evaluates expressions, and pastes names into
Python source. A model file is data, so PyTorch gets a copy that holds only raw tensors and a checked graph.
"""

import ast
import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument

from ngraph.frontends.pytorch.assumptions import axis_variable
from ngraph.frontends.pytorch.exporting import quietly
from ngraph.frontends.pytorch.flattening import distinct_names, error_summary
from ngraph.frontends.pytorch.importer import ExportImporter, Trace
from ngraph.frontends.pytorch.operators.numbers import FUNCTIONS
from ngraph.frontends.pytorch.weights import ModuleWeights
from ngraph.runtime.model import Model
from ngraph.runtime.signature import Shapes
from ngraph.support.errors import NGraphError
from ngraph.support.third_party.torch import SYMBOLIC_FUNCTIONS, read_exported

Path = tuple[str, ...]
"""The keys and positions that lead to a leaf of the inputs or the outputs."""

_NAME = re.compile(r"[\w.+\-]*")
_GUARD_SOURCE = re.compile(r"L((?:\[[^]]*]|\.\w+)+?)\.size\(\)\[(\d+)]")
"""A length in a stored guard, such as `L['batch']['ids'].size()[0]`."""
_GRAPH = "models/model.json"
_TENSOR_LISTS = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_PLAIN_MEMBERS = re.compile(
    r"data/(weights|constants)/(weight|tensor)_\d+|archive_(format|version)|\.data/\w+|byteorder"
)


class _Unsafe(Exception):
    """The error for a part of a file that cannot be read as mere data."""


def load_exported(
    program: torch.export.ExportedProgram, outputs: Sequence[str] | None, shapes: Shapes
) -> Model:
    """Load a program through its file format, which leaves the user's own object as it is."""
    file = io.BytesIO()
    try:
        with quietly():
            torch.export.save(program, file)
    except Exception as error:
        raise NGraphError(f"PyTorch cannot save the exported program: {error_summary(error)}") from error
    return load_archive(file.getvalue(), "<exported program>", outputs, shapes)


def load_archive(data: bytes, label: str, outputs: Sequence[str] | None, shapes: Shapes) -> Model:
    with quietly():
        try:
            trace = _read_trace(data, label)
            importer = ExportImporter(trace, outputs, shapes)
        except NGraphError:
            raise
        except _Unsafe as error:
            raise NGraphError(
                f"{label} holds {error}, which is not supported; a model file must be only data"
            ) from None
        except Exception as error:  # PyTorch's reader fails in many ways.
            raise NGraphError(
                f"{label} is damaged, or is not a .pt2 file of this PyTorch: {error_summary(error)}"
            ) from error
    return importer.model()


def _read_trace(data: bytes, label: str) -> Trace:
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {name.partition("/")[2]: name for name in archive.namelist()}
    if _GRAPH not in members:
        raise ValueError(f"it has no {_GRAPH}, as a package of compiled code does not")
    model = json.loads(archive.read(members[_GRAPH]))
    guards = model.pop("guards_code", [])
    input_paths, output_paths = _flatten_signature(model["graph_module"])

    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as checked:
        checked.writestr(f"model/{_GRAPH}", json.dumps(_checked(model)))
        checked.writestr("model/data/sample_inputs/model.pt", b"")
        for name, member in members.items():
            if name in _TENSOR_LISTS:
                checked.writestr(f"model/{name}", json.dumps(_checked(json.loads(archive.read(member)))))
            elif _PLAIN_MEMBERS.fullmatch(name):
                checked.writestr(f"model/{name}", archive.read(member))
    copy.seek(0)
    program = read_exported(copy)

    signature = program.graph_signature
    inputs = [spec.arg for spec in signature.input_specs if spec.kind is InputKind.USER_INPUT]
    tensor_paths = [
        path for path, arg in zip(input_paths, inputs, strict=True) if isinstance(arg, TensorArgument)
    ]
    results = [spec.arg for spec in signature.output_specs if spec.kind is OutputKind.USER_OUTPUT]
    kept_paths = [
        path for path, arg in zip(output_paths, results, strict=True) if getattr(arg, "value", 0) is not None
    ]
    input_names = distinct_names("_".join(path) for path in tensor_paths)
    output_names = distinct_names(map(_output_name, kept_paths), input_names)
    buffers = {name: program.constants[name] for name in signature.non_persistent_buffers}
    weights = ModuleWeights(label, program.state_dict, buffers)
    return Trace(
        program,
        label,
        weights,
        input_names,
        output_names,
        stored_guards=list(_resolved(guards, tensor_paths)),
    )


def _output_name(path: Path) -> str:
    """Return an output's name, as it would be for the module itself."""
    return "_".join(path if path and not path[0].isdigit() else ("output", *path))


def _resolved(guards: Sequence[str], inputs: Sequence[Path]) -> Iterator[str]:
    """Yield a file's guards in the variables of `Assumptions`. Those about strides do not concern us."""

    def variable(source: re.Match[str]) -> str:
        path = tuple(step.strip("'\"") for step in re.findall(r"[^][.]+", source[1]))
        # A leaf of `*args` or `**kwargs` has that parameter's name in front.
        matches = [
            position for position, each in enumerate(inputs) if each in (path, path[1:], ("_".join(path),))
        ]
        return axis_variable(matches[0], int(source[2])) if matches else source[0]

    for guard in guards:
        if ".stride()" not in guard and ".storage_offset()" not in guard:
            yield _GUARD_SOURCE.sub(variable, guard)


# Checking the file's JSON.


def _flatten_signature(module: dict[str, Any]) -> tuple[list[Path], list[Path]]:
    """Return the paths of the inputs and the outputs, and rewrite the graph to take and return flat tuples.

    A container's type is code, such as a `transformers` output class, which need not even be installed.
    """
    fields = module.pop("treespec_namedtuple_fields", {})

    def paths(tree: dict[str, Any]) -> Iterator[Path]:
        if tree["type"] is None:
            yield ()
            return
        context = tree["context"]
        keys = (
            fields[context]["field_names"]
            if isinstance(context, str) and context in fields
            else _listed_keys(context)
        )
        for position, child in enumerate(tree["children_spec"]):
            key = keys[position] if len(keys) == len(tree["children_spec"]) else position
            yield from ((str(key), *path) for path in paths(child))

    signature = module["module_call_graph"][0]["signature"]
    (_, inputs), (_, outputs) = (json.loads(signature[name]) for name in ("in_spec", "out_spec"))
    positional, named = inputs["children_spec"]
    names = signature.get("forward_arg_names") or []
    input_paths = [
        (names[int(first)] if int(first) < len(names) else f"input{first}", *rest)
        for first, *rest in paths(positional)
    ]
    input_paths += paths(named)
    output_paths = list(paths(outputs))

    def container(type: str, context: str, children: list[Any]) -> dict[str, Any]:
        return {"type": f"builtins.{type}", "context": context, "children_spec": children}

    leaf: dict[str, Any] = {"type": None, "context": None, "children_spec": []}
    arguments = [container("tuple", "null", [leaf] * len(input_paths)), container("dict", "[]", [])]
    flat_signature = {
        "inputs": [],
        "outputs": [],
        "in_spec": _Trusted(json.dumps([1, container("tuple", "null", arguments)])),
        "out_spec": _Trusted(json.dumps([1, container("tuple", "null", [leaf] * len(output_paths))])),
    }
    module["module_call_graph"] = [{"fqn": "", "signature": flat_signature}]
    return input_paths, output_paths


def _listed_keys(context: Any) -> list[Any]:
    """Return the keys of a mapping, or the fields of a dataclass, from its entry in a tree's description."""
    try:
        keys = json.loads(context)
    except (TypeError, ValueError):
        return []
    if (
        isinstance(keys, list) and keys and isinstance(keys[0], list)
    ):  # A dataclass also lists its unset fields.
        keys = keys[0]
    return keys if isinstance(keys, list) else []


class _Trusted(str):
    """A text that we wrote into the JSON ourselves."""


def _checked(value: Any, key: str = "") -> Any:
    """Return some JSON without its metadata. Raise unless each of its texts is safe where it is used."""
    if isinstance(value, list):
        return [_checked(item, key) for item in value]
    if isinstance(value, dict):
        if value.get("use_pickle"):
            raise _Unsafe("a pickled object")
        if key == "range_constraints":  # Its keys are lengths, such as `2*s0 + 1`.
            return {
                name: _checked(bounds) for name, bounds in value.items() if re.fullmatch(r"[\w*+ -]+", name)
            }
        return {
            _checked(name): _checked_metadata(item) if name == "metadata" else _checked(item, name)
            for name, item in value.items()
        }
    # An operator's string argument is only ever quoted.
    if not isinstance(value, str) or isinstance(value, _Trusted) or key in ("as_string", "as_strings"):
        return value
    if key == "expr_str":
        is_safe = all(map(_is_symbolic_syntax, ast.walk(ast.parse(value, mode="eval").body)))
    elif key in ("target", "as_operator"):
        is_known = value.removeprefix("_") in (*FUNCTIONS, "operator.getitem", "torch.sym_sum")
        is_safe = is_known or bool(re.fullmatch(r"torch\.ops\.[a-zA-Z]\w*\.\w+(\.[a-zA-Z]\w*)?", value))
    else:
        is_safe = bool(_NAME.fullmatch(value))
    if not is_safe:
        raise _Unsafe(f"the {key or 'name'} {value[:100]!r}")
    return value


def _checked_metadata(metadata: dict[str, str]) -> dict[str, str]:
    """Keep only the path of the submodule that a node came from, which names it in messages."""
    stack = metadata.get("nn_module_stack", "")
    return {"nn_module_stack": stack} if stack and re.fullmatch(r"[\w.,;@]*", stack) else {}


def _is_symbolic_syntax(node: ast.AST) -> bool:
    """Tell whether a node belongs in a length such as `Mul(Integer(2), Symbol('s0', integer=True))`."""
    match node:
        case ast.Name():
            return node.id in SYMBOLIC_FUNCTIONS
        case ast.Constant(value=str() as text):  # SymPy would evaluate any other text.
            return bool(re.fullmatch(r"[a-z]{1,3}\d+|[-+\d.e]+", text))
    return isinstance(
        node, ast.Call | ast.Constant | ast.keyword | ast.Load | ast.UnaryOp | ast.USub | ast.Tuple
    )
