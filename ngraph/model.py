"""`ng.Model`, the public face of a loaded model: saving it, calling it in a graph, and fine-tuning it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from ngraph.dialects.functions import argument_names
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.models import call_model
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.weights import ModelLeaves, check_untrained
from ngraph.frontends.pytorch.state_dicts import state_dict_entry
from ngraph.quantizing.report import QuantizationReport
from ngraph.runtime.model import Model as RuntimeModel
from ngraph.runtime.weights import Roles, weights_of, with_values
from ngraph.support.dtypes import Array
from ngraph.support.errors import NGraphError
from ngraph.transformers import Transformer


class Model:
    """A program of the axes level, with its weights. `ng.load` makes one, and `str(model)` is its IR."""

    def __init__(self, loaded: RuntimeModel) -> None:
        self._loaded = loaded
        self._leaves = ModelLeaves()
        """The graph's constants and variables for the weights, which all calls of the model share."""
        self.inputs = loaded.inputs
        """A `TensorSpec` for each input, in order."""
        self.outputs = loaded.outputs
        """A `TensorSpec` for each output, in order."""
        self.quantization: QuantizationReport | None = None
        """What was saved and what was lost, if `ng.quantize` made this model."""

    @property
    def _runtime_model(self) -> RuntimeModel:
        """The model to compile, save or print. It is refused once training has made its weights stale."""
        check_untrained(self._leaves.parameters.values())
        return self._loaded

    def __call__(
        self, /, *positional: Any, trainable: bool | str | Iterable[str] = False, **named: Any
    ) -> tuple[Op, ...]:
        """Call the model inside a graph, and return a tuple with an op for each output.

        positional, named: the inputs, as ops or arrays. Their axes match the model's by position.
        trainable: the parameters to make variables of: all if True, or else those that match the given names
            or shell patterns, such as `"classifier.*"`. Every call shares the same variables.
        """
        return call_model(self._loaded, self._leaves, positional, named, trainable)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.ngraph` file; or a `.mlir` file of IR, with any weights in a `.safetensors` beside it."""
        self._runtime_model.save(path)

    def with_weights(self, transformer: Transformer) -> Model:
        """Return a new model whose parameters have their present values in the transformer that trained them.

        This model is unchanged.
        """
        values = self._trained_weights(transformer)
        return Model(self._loaded.with_programs(lambda program: with_values(program, values)))

    def _trained_weights(self, transformer: Transformer) -> dict[str, Array]:
        """Return a transformer's values for those of the model's weights that have variables, by key."""
        if not isinstance(transformer, Transformer):
            raise user_error(
                f"with_weights takes the transformer that trained the model, not {transformer!r}"
            )
        if not self._leaves.parameters:
            raise user_error(
                "this model has no variables in any transformer; call with_weights on the model that "
                "was called with trainable="
            )
        weights = {}
        # One parameter may stand for several of the program's weights, some of which hold its transpose.
        for parameter, values in transformer._state.read_parameters(self._leaves.parameters.values()).items():
            for key, is_transposed in parameter._is_transposed_in.items():
                weights[key] = np.ascontiguousarray(values.T) if is_transposed else values
        return weights

    def state_dict(self) -> dict[str, Array]:
        """Return copies of the model's weights and of its own variables, by name."""
        model = self._runtime_model
        program = model.program()
        # A weight that is a parameter's transpose is returned as that parameter, under its name.
        roles = Roles.of(program.function)
        transposed = roles.transposed
        arrays = {}
        for key, values in weights_of(program).items():
            if key in transposed:
                arrays[transposed[key]] = values.T
            else:
                arrays[key] = values
        # The variables are the function's last arguments.
        names = argument_names(program.function)
        variable_names = names[len(names) - len(model.variables) :]
        arrays.update(zip(variable_names, model.variables, strict=True))
        if roles.state_dict is None:
            return {name: np.array(values, order="C") for name, values in arrays.items()}
        # With `outputs=`, a saved model has dropped the weights that those do not need.
        return {
            name: state_dict_entry(key, arrays[key])
            for name, key in roles.state_dict.items()
            if key in arrays
        }

    def __reduce__(self) -> NoReturn:
        raise NGraphError(
            "a model cannot be pickled or copied. Give each process its path to ng.load, "
            "or write one with model.save('net.ngraph')"
        )

    def __str__(self) -> str:
        return str(self._runtime_model)

    def __repr__(self) -> str:
        return f"<Model ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"
