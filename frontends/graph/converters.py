"""Users' converters for their own layers and ops. They are written with ordinary graph ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from xdsl.ir import SSAValue

from ngraph.dialects.symbolic.lengths import Length
from ngraph.dialects.tensors import measured_in
from ngraph.frontends.common.registry import KERAS_LAYERS, TENSORFLOW_OPS, Converter
from ngraph.frontends.graph.axes import Axis, fresh_axis
from ngraph.frontends.graph.capture import Capture
from ngraph.frontends.graph.leaves import Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.models import inlined
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.positional import Invalid, PositionalBuilder, dtype_of, shape_of
from ngraph.support.dtypes import U64

_Function = TypeVar("_Function", bound=Callable[..., Any])


def register_layer(name: str) -> Callable[[_Function], _Function]:
    """A decorator for `convert(inputs, config, weights)`, which gives a layer's result or a list of them.

    `name` is the layer's class. The inputs and the weights are lists of ops, and `config` is as it was saved.
    """
    _check_name(name)

    def register(convert: _Function) -> _Function:
        KERAS_LAYERS[name] = _adapted(convert)
        return convert

    return register


def register_op(name: str, outputs: Sequence[str] = ()) -> Callable[[_Function], _Function]:
    """A decorator for `convert(inputs, attributes)`, which gives an op's result or a list of them.

    The inputs are a list of ops. An op with several results lists TensorFlow's names for them in `outputs`.
    """
    _check_name(name)

    def register(convert: _Function) -> _Function:
        TENSORFLOW_OPS[name] = _adapted(convert), outputs.split() if isinstance(outputs, str) else [*outputs]
        return convert

    return register


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise user_error(f'register_converter takes a name, as in @register_converter("Scale"), not {name!r}')


def _axis(length: Length) -> Axis:
    return fresh_axis(length if isinstance(length, int) else None)


def _stand_ins(inputs: Sequence[SSAValue]) -> list[Tensor]:
    """Inputs share an axis where they agree on its length and its place from the end, and so broadcast."""
    shared: dict[tuple[int, Length], Axis] = {}
    places = [enumerate(shape_of(x), -len(shape_of(x))) for x in inputs]
    return [
        Tensor("placeholder", [shared.setdefault(place, _axis(place[1])) for place in own], dtype_of(x), None)
        for x, own in zip(inputs, places, strict=True)
    ]


def _refuse_state(tensor: Tensor) -> NoReturn:
    raise Invalid("its converter uses a variable or random numbers, but may use only constants")


def _adapted(convert: Callable[..., Any]) -> Converter:
    def converter(
        build: PositionalBuilder,
        inputs: Sequence[SSAValue],
        settings: Mapping[str, Any],
        weights: Sequence[SSAValue] | None,
    ) -> list[SSAValue]:
        given, own = _stand_ins(inputs), [_stand_ins([x])[0] for x in weights or ()]
        made = convert([*given], dict(settings), *([] if weights is None else [[*own]]))
        results = [*made] if isinstance(made, list | tuple) else [made]
        if not all(isinstance(result, Op) and result._has_value for result in results):
            raise Invalid(f"its converter must give an op or a list of ops, not {made!r}")
        counter = Tensor("persistent_tensor", (), U64, None)
        program = Capture([*given, *own], counter, _refuse_state).program(results)
        if measured_in(program.function):
            raise Invalid("its converter gives lengths that depend on the data")
        constants = {key: build.constant(values, key) for key, values in program.weights.items()}
        place = build.named.location
        values = inlined(build.named, program, [*inputs, *(weights or ())], constants, {})
        build.named.location = place
        return values

    return converter
