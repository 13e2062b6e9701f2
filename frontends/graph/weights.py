"""A loaded model's weights as leaves of a graph, and the record of which of them training has changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from ngraph.frontends.graph.axes import Axes, Axis
from ngraph.frontends.graph.leaves import Constant, Tensor
from ngraph.frontends.graph.locations import user_error
from ngraph.frontends.graph.nodes import Op
from ngraph.frontends.graph.shapes import axes_with_order
from ngraph.support.dtypes import Array


class Parameter(Tensor):
    """The variable for one of a loaded model's trainable parameters."""

    def __init__(self, values: Array) -> None:
        super().__init__("variable", Axes(map(Axis, values.shape)), values.dtype, values)
        self._trained_by: set[object] = set()
        """A token for each transformer in which the parameter was trained, set or restored."""
        self._is_transposed_in: dict[str, bool] = {}
        """The keys of the weights that the parameter stands for, each with whether that is its transpose.

        `Model.with_weights` writes the trained values back under these keys.
        """


class LoadedWeight(Constant):
    """A weight with the values that it was loaded with, which go stale if its parameter is trained."""

    def __init__(self, values: Array, parameter_name: str, model_parameters: Mapping[str, Parameter]) -> None:
        super().__init__(values, Axes(map(Axis, values.shape)))
        self._parameter_name = parameter_name
        self._model_parameters = model_parameters
        """The model's own dict of parameters, which grows as later calls make more of them trainable."""

    @property
    def _parameter(self) -> Parameter | None:
        """The variable for the same weight, or None if no call has made it trainable."""
        return self._model_parameters.get(self._parameter_name)


class ModelLeaves:
    """The graph leaves for one model's weights, which all its calls share.

    A weight has a `key` in the program, and its parameter has a `name`. They differ only where the weight
    is the parameter's transpose.
    """

    def __init__(self) -> None:
        self.parameters: dict[str, Parameter] = {}
        self._constants: dict[str, LoadedWeight] = {}

    def variable(self, key: str, name: str, values: Array) -> Op:
        """Return an op that reads a weight from its parameter's variable."""
        is_transposed = key != name
        if name not in self.parameters:
            self.parameters[name] = Parameter(np.transpose(values) if is_transposed else values).named(name)
        parameter = self.parameters[name]
        parameter._is_transposed_in[key] = is_transposed
        return axes_with_order(parameter, list(parameter.axes)[::-1]) if is_transposed else parameter

    def constant(self, key: str, name: str, values: Array) -> Op:
        """Return a constant with a weight's loaded values, unless training has made those stale."""
        if key not in self._constants:
            self._constants[key] = LoadedWeight(values, name, self.parameters).named(key)
        check_untrained([self._constants[key]._parameter])
        return self._constants[key]


def check_untrained(parameters: Iterable[Parameter | None]) -> None:
    """Raise an error if any parameter has been trained, for a caller that is about to use loaded values."""
    for parameter in parameters:
        if parameter is not None and parameter._trained_by:
            raise user_error(
                f"'{parameter.name}' has been trained, but this would use the values that the model was "
                "loaded with. Take the trained model from model.with_weights(transformer), or call the model "
                "with the same trainable= to share its variables. For the untrained one, load it again"
            )
