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
    """The variable for one of a model's parameters."""

    def __init__(self, values: Array) -> None:
        super().__init__("variable", Axes(map(Axis, values.shape)), values.dtype, values)
        self._writers: set[object] = set()
        """A token for each transformer in which it was trained, or restored from a checkpoint."""
        self._keys: dict[str, bool] = {}
        """The weights that it stands for, each with whether that holds its transpose."""


class LoadedWeight(Constant):
    """A weight with the values that it was loaded with, which go stale if its parameter is trained."""

    def __init__(self, values: Array, parameter_name: str, parameters: Mapping[str, Parameter]) -> None:
        super().__init__(values, Axes(map(Axis, values.shape)))
        self._parameter_name, self._parameters = parameter_name, parameters

    @property
    def _parameter(self) -> Parameter | None:
        return self._parameters.get(self._parameter_name)


class Leaves:
    """The leaves of one model. All its calls share them."""

    def __init__(self) -> None:
        self.parameters: dict[str, Parameter] = {}
        self._constants: dict[str, LoadedWeight] = {}

    def variable(self, key: str, name: str, values: Array) -> Op:
        """The weight `key`, read from the parameter `name`. If those differ, one is the other's transpose."""
        is_transposed = key != name
        if name not in self.parameters:
            self.parameters[name] = Parameter(np.transpose(values) if is_transposed else values).named(name)
        parameter = self.parameters[name]
        parameter._keys[key] = is_transposed
        return axes_with_order(parameter, list(parameter.axes)[::-1]) if is_transposed else parameter

    def constant(self, key: str, name: str, values: Array) -> Op:
        if key not in self._constants:
            self._constants[key] = LoadedWeight(values, name, self.parameters).named(key)
        refuse_trained([self._constants[key]._parameter])
        return self._constants[key]


def refuse_trained(parameters: Iterable[Parameter | None]) -> None:
    """Raise if any has been trained, for a caller that is about to use the values that were loaded."""
    for parameter in parameters:
        if parameter is not None and parameter._writers:
            raise user_error(
                f"'{parameter.name}' has been trained, but this would use the values that the model was "
                "loaded with. Take the trained model from model.with_weights(transformer), or call the model "
                "with the same trainable= to share its variables. For the untrained one, load it again"
            )
