"""ONNX Runtime's `InferenceSession`, on an ngraph executable."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NoReturn

from ngraph.compiling import compile
from ngraph.frontends.onnx.runtime.options import (
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    Unsupported,
)
from ngraph.frontends.onnx.runtime.providers import CPU, Providers, choose_provider
from ngraph.frontends.onnx.runtime.signature import ModelMetadata, NodeArg, node_arg, read_declarations
from ngraph.support.errors import ArgumentError
from ngraph.support.files import checked_path
from ngraph.support.settings import MAX_THREADS

_HARMLESS_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


class InferenceSession:
    """A compiled ONNX model, from a path or from a file's bytes. Many threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        for keyword in keywords.keys() - _HARMLESS_KEYWORDS:
            raise Unsupported(f"the argument {keyword}")
        self._options = deepcopy(_checked_options(sess_options))
        self._source = path_or_bytes if isinstance(path_or_bytes, bytes) else checked_path(path_or_bytes)
        self._provider = choose_provider(providers, provider_options)
        self._declared = read_declarations(self._source)
        self._compile()

    def _compile(self) -> None:
        options = self._options
        shapes = [value.type.tensor_type.shape for value in self._declared.inputs.values()]
        names = {dimension.dim_param for shape in shapes for dimension in shape.dim}
        threads = min(options.intra_op_num_threads, MAX_THREADS)
        self._executable = compile(
            self._source,
            device=self._provider.device,
            threads=threads if threads > 0 else None,
            shapes={name: length for name, length in options._dimensions.items() if name in names},
            strict=options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL,
            precision=self._provider.precision,
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Return the named outputs, or all of them if none is named, for the inputs in a dict."""
        if not isinstance(input_feed, Mapping):
            raise ArgumentError(f"input_feed takes a dict of arrays, not a {type(input_feed).__name__}")
        if isinstance(output_names, str):
            raise ArgumentError(f"output_names takes a list, as in ['{output_names}']")
        for name in output_names or ():
            if name not in self._declared.outputs:
                outputs = ", ".join(self._declared.outputs)
                raise ArgumentError(f"there is no output '{name}'; the outputs are {outputs}")
        for name in self._declared.initializers.intersection(input_feed):
            raise Unsupported(f"inputs that replace an initializer, such as '{name}'")
        results = self._executable(input_feed)
        return [self._declared.as_declared(name, results[name]) for name in output_names or results.keys()]

    def get_inputs(self) -> list[NodeArg]:
        """Return the name, type and shape of each input."""
        return [node_arg(self._declared.inputs[spec.name], spec) for spec in self._executable.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """Return the name, type and shape of each output."""
        return [node_arg(self._declared.outputs[spec.name], spec) for spec in self._executable.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return an empty list, since a run cannot replace a weight."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        """Return the file's producer, descriptions, version and custom metadata."""
        return deepcopy(self._declared.metadata)

    def get_session_options(self) -> SessionOptions:
        """Return the options that the session was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """Return the provider that runs the model, and the CPU's after it."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Return the options of each of the session's providers."""
        options = {self._provider.name: dict(self._provider.options)}
        options.setdefault(CPU, {})
        return options

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Compile the model again for the first of these providers that is available."""
        self._provider = choose_provider(providers, provider_options)
        self._compile()

    def disable_fallback(self) -> None:
        """Do nothing, since a failed run is never tried again on another provider."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"InferenceSession.{name}")


def _checked_options(options: SessionOptions | None) -> SessionOptions:
    if options is None:
        return SessionOptions()
    if not isinstance(options, SessionOptions):
        kind = f"{type(options).__module__}.{type(options).__name__}"
        raise ArgumentError(
            f"sess_options takes the SessionOptions of ngraph.frontends.onnx.runtime, not a {kind}"
        )
    if options.enable_profiling:
        raise Unsupported("enable_profiling; use `ngraph profile`")
    if options.optimized_model_filepath:
        raise Unsupported("optimized_model_filepath; its cache keeps compiled models")
    return options
