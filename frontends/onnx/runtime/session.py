"""ONNX Runtime's `InferenceSession`, on an ngraph executable."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NoReturn

import onnx
from google.protobuf.message import DecodeError

from ngraph.compiling import compile
from ngraph.frontends.onnx.runtime.options import (
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    Unsupported,
)
from ngraph.frontends.onnx.runtime.providers import CPU, Providers, choose_provider
from ngraph.frontends.onnx.runtime.signature import ModelMetadata, NodeArg, metadata_of, node_arg
from ngraph.support.errors import ArgumentError, NGraphError
from ngraph.support.files import checked_path, read_bytes, refuse_placeholder_file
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
        self._metadata, self._declared_inputs, self._declared_outputs = _read_declarations(self._source)
        self._compile()

    def _compile(self) -> None:
        options = self._options
        names = {
            dim.dim_param for x in self._declared_inputs.values() for dim in x.type.tensor_type.shape.dim
        }
        self._executable = compile(
            self._source,
            device=self._provider.device,
            threads=min(options.intra_op_num_threads, MAX_THREADS)
            if options.intra_op_num_threads > 0
            else None,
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
            if name not in self._declared_outputs:
                outputs = ", ".join(self._declared_outputs)
                raise ArgumentError(f"there is no output '{name}'; the outputs are {outputs}")
        results = self._executable(input_feed)
        return [results[name] for name in output_names] if output_names else list(results)

    def get_inputs(self) -> list[NodeArg]:
        """Return the name, type and shape of each input."""
        return [node_arg(self._declared_inputs[spec.name], spec) for spec in self._executable.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """Return the name, type and shape of each output."""
        return [node_arg(self._declared_outputs[spec.name], spec) for spec in self._executable.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return an empty list, since a run cannot replace a weight."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        """Return the file's producer, descriptions, version and custom metadata."""
        return deepcopy(self._metadata)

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


_Declared = dict[str, onnx.ValueInfoProto]


def _read_declarations(source: bytes | Path) -> tuple[ModelMetadata, _Declared, _Declared]:
    """Return a file's metadata, inputs and outputs. They are copies, so that its weights are freed."""
    label = "<bytes>" if isinstance(source, bytes) else str(source)
    data = source if isinstance(source, bytes) else read_bytes(source)
    refuse_placeholder_file(data, label)
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise NGraphError(f"{label} is not a whole ONNX model") from None
    inputs = {value.name: deepcopy(value) for value in model.graph.input}
    outputs = {value.name: deepcopy(value) for value in model.graph.output}
    return metadata_of(model), inputs, outputs
