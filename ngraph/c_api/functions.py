"""The functions of ngraph.h, which says what each does. Each parameter's annotation gives its C type."""

import ctypes
import inspect
import os
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import ngraph as ng
from ngraph import _public
from ngraph.c_api import handles, tensors
from ngraph.c_api.compiled import Function
from ngraph.c_api.tensors import DYNAMIC, Tensor
from ngraph.dialects.symbolic.lengths import evaluate, symbols
from ngraph.runtime.program import Program
from ngraph.runtime.signature import TensorSpec
from ngraph.support.arrays import Array
from ngraph.support.cache.store import wait_for_stores
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import absolute
from ngraph.transformers import Transformer

Handle = Annotated[int, ctypes.c_void_p]
Text = Annotated[bytes | None, ctypes.c_char_p]
Int = Annotated[int, ctypes.c_int]
Int64 = Annotated[int, ctypes.c_int64]
Real = Annotated[float, ctypes.c_double]
Handles = Annotated[Any, ctypes.POINTER(ctypes.c_void_p)]
Tensors = Annotated[Any, ctypes.POINTER(Tensor)]
IntPointer = Annotated[Any, ctypes.POINTER(ctypes.c_int)]
TextPointer = Annotated[Any, ctypes.POINTER(ctypes.c_char_p)]

_GRAPH_FUNCTIONS = {
    name: function
    for name, function in vars(_public).items()
    if inspect.isfunction(function) and function.__module__.startswith("ngraph.frontends.graph.")
}


class _Context(NamedTuple):
    transformer: Transformer
    options: dict[str, Any]


class _Keyword(NamedTuple):
    name: str
    value: Any


# Arguments.


def _text(data: bytes | None, what: str) -> str:
    if data is None:
        raise ArgumentError(f"{what} is null")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ArgumentError(f"{what} is not UTF-8") from None


def _path(data: bytes | None) -> Path:
    if data is None:
        raise ArgumentError("the path is null")
    return Path(os.fsdecode(data))


def _items(pointer: Any, count: int, what: str) -> list[Any]:
    if count < 0 or (count and not pointer):
        raise ArgumentError(f"the pointer to {what} is null, or the count is negative")
    return [pointer[position] for position in range(count)]


def _tensor(pointer: Any) -> Tensor:
    tensor: Tensor = _items(pointer, 1, "a tensor")[0]
    return tensor


def _context(handle: int) -> _Context:
    context: _Context = handles.get("context", handle)
    return context


def _value(context: int, handle: int) -> Any:
    _context(context)
    return handles.get("value", handle, context)


def _new_value(context: int, value: Any) -> int:
    _context(context)
    return handles.add("value", value, context)


def _as_list(value: Any) -> list[Any]:
    return list(value) if type(value) in (list, tuple) else [value]


# Contexts.


def create(device: Text, threads: Int) -> int:
    name = _text(device, "the device")
    options = {"threads": threads or None}
    return handles.add("context", _Context(Transformer(name, **options), options | {"device": name}), None)


def destroy(context: Handle) -> None:
    transformer = _context(context).transformer
    handles.release_context(context)
    transformer.close()


def release(handle: Handle) -> None:
    handles.release(handle)


# Graphs.


def axis(context: Handle, name: Text, length: Int64) -> int:
    return _new_value(context, ng.make_axis(None if length == DYNAMIC else length, _text(name, "the name")))


def _new_leaf(context: int, name: bytes | None, op: ng.Op) -> int:
    return _new_value(context, op if name is None else op.named(_text(name, "the name")))


def placeholder(context: Handle, name: Text, axes: Handle, dtype: Int) -> int:
    return _new_leaf(context, name, ng.placeholder(_value(context, axes), tensors.dtype_of(dtype)))


def constant(context: Handle, name: Text, axes: Handle, values: Tensors) -> int:
    array = _tensor(values).read("the constant").copy()
    return _new_leaf(context, name, ng.constant(array, _value(context, axes), array.dtype))


def variable(context: Handle, name: Text, axes: Handle, values: Tensors) -> int:
    array = _tensor(values).read("the initial value").copy()
    return _new_leaf(context, name, ng.variable(_value(context, axes), array.dtype, initial_value=array))


def apply(context: Handle, function: Text, arguments: Handles, count: Int) -> int:
    name = _text(function, "the function's name")
    if name not in _GRAPH_FUNCTIONS:
        similar = [each for each in _GRAPH_FUNCTIONS if name in each] or get_close_matches(
            name, _GRAPH_FUNCTIONS
        )
        hint = f"; it has {', '.join(similar[:3])}" if name and similar else ""
        raise ArgumentError(f"the graph API has no function '{name}'{hint}")
    build = _GRAPH_FUNCTIONS[name]
    given = [_value(context, handle) for handle in _items(arguments, count, "the arguments")]
    positional = [value for value in given if not isinstance(value, _Keyword)]
    named = dict(value for value in given if isinstance(value, _Keyword))
    if len(positional) + len(named) != len(given):
        raise ArgumentError(f"{name}: an argument is named twice")
    try:
        inspect.signature(build).bind(*positional, **named)
    except TypeError as error:
        raise ArgumentError(f"{name}: {error}") from None
    return _new_value(context, build(*positional, **named))


def integer(context: Handle, number: Int64) -> int:
    return _new_value(context, number)


def real(context: Handle, number: Real) -> int:
    return _new_value(context, number)


def text(context: Handle, content: Text) -> int:
    return _new_value(context, _text(content, "the text"))


def list_(context: Handle, items: Handles, count: Int) -> int:
    return _new_value(context, [_value(context, handle) for handle in _items(items, count, "the items")])


def keyword(context: Handle, name: Text, argument: Handle) -> int:
    return _new_value(context, _Keyword(_text(name, "the name"), _value(context, argument)))


def item(context: Handle, items: Handle, index: Int) -> int:
    values = _as_list(_value(context, items))
    if index not in range(len(values)):
        raise ArgumentError(f"a list of {len(values)} has no item {index}")
    return _new_value(context, values[index])


def get(context: Handle, op: Handle, values: Tensors) -> None:
    destination = _tensor(values)
    value = _value(context, op)
    if not isinstance(value, ng.Op) or not value._has_value:
        raise ArgumentError(f"expected an op that has a value, but got {value!r}")
    tensors.write([destination], [_context(context).transformer.get_tensor_view_value(value)], ["the value"])


def set_(context: Handle, variable: Handle, values: Tensors) -> None:
    _context(context).transformer.set_value(_value(context, variable), _tensor(values).read("the value"))


# Functions.


def _shape_finder(program: Program) -> Callable[[Sequence[Array]], list[list[int]]]:
    """Return the function from the inputs of a program that has variables to its outputs' shapes."""
    guards = program.shape_guards()
    shapes = [type.shape for type in program.output_types]
    if not set(guards.sources).issuperset(symbols(length for shape in shapes for length in shape)):
        raise NGraphError(
            "in C, a function with variables cannot have an output whose size depends on the data"
        )

    def find(inputs: Sequence[Array]) -> list[list[int]]:
        lengths = guards.bind(inputs)
        guards.check(lengths)
        return [[evaluate(length, lengths) for length in shape] for shape in shapes]

    return find


def compile(context: Handle, results: Handle, placeholders: Handle) -> int:
    transformer = _context(context).transformer
    ops = _as_list(_value(context, results))
    compiled = transformer.computation(ops, *_as_list(_value(context, placeholders)))
    program = compiled._program
    function = Function(program.inputs, program.outputs, compiled, compiled.save, _shape_finder(program))
    return handles.add("function", function, context)


def _compile_model(context: int, source: Path | bytes) -> int:
    executable = ng.compile(source, **_context(context).options)
    wait_for_stores()  # A C program's exit would not wait for them.
    model = executable._model
    shapes = _shape_finder(model.program()) if model else None
    save = executable.save if model else partial(_save_again, source)
    # A saved computation has an output that is always absent for each of its assignments.
    outputs = [spec for spec in executable.outputs if spec.dtype is not None or executable._general is None]
    return handles.add("function", Function(executable.inputs, outputs, executable, save, shapes), context)


def _save_again(source: Path | bytes, path: Path) -> None:
    ng.load(source).save(path)


def load(context: Handle, path: Text) -> int:
    return _compile_model(context, absolute(_path(path)))


def parse(context: Handle, text: Text) -> int:
    return _compile_model(context, _text(text, "the text").encode())


def count(function: Handle, inputs: IntPointer, outputs: IntPointer) -> None:
    compiled: Function = handles.get("function", function)
    if not inputs or not outputs:
        raise ArgumentError("the pointer for a count is null")
    inputs[0] = len(compiled.inputs)
    outputs[0] = len(compiled.outputs)


def _describe(function: Function, specs: Sequence[TensorSpec], index: int, name: Any, type: Any) -> None:
    if index not in range(len(specs)):
        raise ArgumentError(f"the index {index} is not from 0 to {len(specs) - 1}")
    spec = specs[index]
    _tensor(type).set_type(spec.dtype, spec.shape, f"'{spec.name}'")
    if name:
        name[0] = function.encoded_names[spec.name]


def input(function: Handle, index: Int, name: TextPointer, type: Tensors) -> None:
    compiled: Function = handles.get("function", function)
    _describe(compiled, compiled.inputs, index, name, type)


def output(function: Handle, index: Int, name: TextPointer, type: Tensors) -> None:
    compiled: Function = handles.get("function", function)
    _describe(compiled, compiled.outputs, index, name, type)


def call(function: Handle, inputs: Tensors, input_count: Int, outputs: Tensors, output_count: Int) -> None:
    compiled: Function = handles.get("function", function)
    compiled.call(_items(inputs, input_count, "the inputs"), _items(outputs, output_count, "the outputs"))


def save(function: Handle, path: Text) -> None:
    handles.get("function", function).save(_path(path))


FUNCTIONS: list[Callable[..., int | None]] = [
    *(create, destroy, release),
    *(axis, placeholder, constant, variable, apply, integer, real, text, list_, keyword, item, get, set_),
    *(compile, load, parse, count, input, output, call, save),
]
"""The functions in the order of ngraph.c's table."""
