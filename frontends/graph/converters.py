"""`register_converter`: users' translations of their own Keras layers, TensorFlow ops and ONNX operators.

A converter is written with ordinary graph ops. It is traced on placeholders, captured as a program, and
inlined into the model that is being imported.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensors import measured_in
from ngraph.frontends.common.registry import KERAS_LAYERS, ONNX_OPERATORS, TENSORFLOW_OPS, Converter
from ngraph.frontends.graph.axes import Axis, fresh_axis
from ngraph.frontends.graph.capture import Capture
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.models import inline_program
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, shape_of
from ngraph.support.dtypes import U64

_Function = TypeVar("_Function", bound=Callable[..., Any])


def register_layer(name: str) -> Callable[[_Function], _Function]:
    """Return a decorator that registers a function as the converter for a Keras layer.

    name: the name of the layer's class.

    The function is called as `convert(inputs, config, weights)`, with lists of ops for the inputs and the
    weights, and the layer's config as it was saved. It returns an op or a list of ops.
    """
    _check_name(name)

    def register(convert: _Function) -> _Function:
        KERAS_LAYERS[name] = _as_importer_converter(convert)
        return convert

    return register


def register_op(name: str, outputs: Sequence[str] = ()) -> Callable[[_Function], _Function]:
    """Return a decorator that registers a function as the converter for a TensorFlow op.

    name: the name of the op.
    outputs: TensorFlow's names for the op's results, if it has several.

    The function is called as `convert(inputs, attributes)`, with a list of ops and a dict. It returns an op
    or a list of ops.
    """
    _check_name(name)

    def register(convert: _Function) -> _Function:
        output_names = outputs.split() if isinstance(outputs, str) else list(outputs)
        TENSORFLOW_OPS[name] = _as_importer_converter(convert), output_names
        return convert

    return register


def register_operator(name: str) -> Callable[[_Function], _Function]:
    """Return a decorator that registers a function as the converter for an ONNX operator.

    name: the name of the operator, after its domain unless that is the standard one, as in
        "com.example.Scale".

    The function is called as `convert(inputs, attributes)`, with a list of ops and a dict. An input that the
    node leaves empty is None. It returns an op or a list of ops.
    """
    _check_name(name)

    def register(convert: _Function) -> _Function:
        ONNX_OPERATORS[name] = _as_importer_converter(convert)
        return convert

    return register


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise user_error(f'register_converter takes a name, as in @register_converter("Scale"), not {name!r}')


def _placeholders_for(values: Sequence[SSAValue]) -> list[Tensor]:
    """Make a placeholder for each IR value, such that they broadcast as in NumPy.

    Values share an axis where they agree on its length and on its position from the end.
    """
    shared: dict[tuple[int, Length], Axis] = {}
    placeholders = []
    for value in values:
        shape = shape_of(value)
        axes = []
        for from_end, length in enumerate(shape, -len(shape)):
            new = fresh_axis(length if isinstance(length, int) else None)
            axes.append(shared.setdefault((from_end, length), new))
        placeholders.append(Tensor("placeholder", axes, dtype_of(value), initial_value=None))
    return placeholders


def _refuse_state(tensor: Tensor) -> NoReturn:
    raise Invalid("its converter uses a variable or random numbers, but may use only constants")


def _as_importer_converter(convert: Callable[..., Any]) -> Converter:
    """Wrap a user's function of graph ops as a function of IR values, which is what an importer calls."""

    def converter(
        build: PositionalBuilder,
        inputs: Sequence[SSAValue | None],
        settings: Mapping[str, Any],
        weights: Sequence[SSAValue] | None,
    ) -> list[SSAValue]:
        given = [x for x in inputs if x is not None]
        input_ops = _placeholders_for(given)
        remaining_ops = iter(input_ops)
        arguments = [None if x is None else next(remaining_ops) for x in inputs]
        # Each weight gets axes of its own. `weights` is None for an op, whose function takes none.
        weight_ops = [_placeholders_for([weight])[0] for weight in weights or ()]
        # The function gets copies of the lists, which it may change.
        if weights is None:
            returned = convert(arguments, dict(settings))
        else:
            returned = convert(arguments, dict(settings), list(weight_ops))
        results = list(returned) if isinstance(returned, list | tuple) else [returned]
        if not all(isinstance(result, Op) and result._has_value for result in results):
            raise Invalid(f"its converter must give an op or a list of ops, not {returned!r}")

        # A capture needs a random counter, but `_refuse_state` rejects any use of it.
        counter = Tensor("persistent_tensor", (), U64, initial_value=None)
        program = Capture([*input_ops, *weight_ops], counter, memory_of=_refuse_state).program(results)
        if measured_in(program.function):
            raise Invalid("its converter gives lengths that depend on the data")
        constants = {key: build.constant(values, key) for key, values in program.weights.items()}
        # `build.named` is the builder by axis name. Inlining changes its location, so that is put back.
        location = build.named.location
        values = inline_program(
            build.named, program, [*given, *(weights or ())], weights=constants, data_dependent={}
        )
        build.named.location = location
        return values

    return converter
