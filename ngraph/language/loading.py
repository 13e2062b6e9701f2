"""From a language model's path to its description and its executable. A warm start imports no compiler."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ngraph.language.description import Description, Vocabulary, cached_description
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import Options
from ngraph.runtime.executable import Executable
from ngraph.support.arrays import Array
from ngraph.support.errors import NGraphError
from ngraph.support.files import absolute, checked_path
from ngraph.support.gc_pause import collection_paused
from ngraph.support.platform.memory_limit import allocating
from ngraph.support.settings import reuses_programs

if TYPE_CHECKING:
    from ngraph.language.config import Config
    from ngraph.language.folder_source import FolderSource
    from ngraph.language.gguf_source import GgufSource
    from ngraph.runtime.model import Model

CACHE_DTYPE = np.dtype(np.float16)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_FILES = ["*.json", "*.jinja", "model*.safetensors"]


def locate(source: str | os.PathLike[str]) -> Path:
    """Return a model's file or folder. A string that is neither, but looks like a name, is fetched."""
    path = checked_path(source)
    is_name = isinstance(source, str) and _HUB_NAME.fullmatch(source) and path.suffix.lower() != ".gguf"
    if not is_name or os.path.exists(path.parent):
        return path
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(str(source), allow_patterns=_HUB_FILES))
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise NGraphError(
            f"there is no file or folder {source}, and Hugging Face did not give it: {reason}"
        ) from None


def _source(path: Path, quantize: str | None) -> FolderSource | GgufSource:
    if os.path.isdir(path):
        from ngraph.language.folder_source import FolderSource

        return FolderSource(path, quantize)
    from ngraph.language.gguf_source import GgufSource

    return GgufSource(path)


def _description(config: Config, vocabulary: Vocabulary) -> Description:
    sizes = config.vocabulary, config.context, len(config.layers), config.key_heads, config.head_width
    return Description(vocabulary, *sizes)


def describe(path: Path) -> Description:
    return cached_description(str(absolute(path)), lambda: _description(*_source(path, None).describe()))


def compile_decoder(
    path: Path,
    description: Description,
    quantize: str | None,
    context: int,
    device_name: str,
    options: Options,
) -> Executable:
    """Return the decoder's executable, which takes `Decoder`'s placeholders and has caches of its own."""
    device = DEVICES[device_name]()
    # The caches are not cleared, since only the part that has been written is read. The rest takes no memory.
    shape = description.key_heads, context, description.head_width
    with allocating(0, f"for a context of {context:,} tokens"):
        caches = [device.allocate(shape, CACHE_DTYPE) for _ in range(2 * description.layers)]

    def load() -> Model:
        with collection_paused(), allocating(0, f"to read {path}"):
            return _load(path, description, quantize, context, caches)

    if device_name != "cpu" or not reuses_programs():
        return Executable(load(), device, options)
    from ngraph.runtime.cpu.file_index import compile_file

    request = repr(("language model", str(absolute(path)), quantize, shape, len(caches), description.logits))
    return compile_file(request, options, load, load, caches)


def _load(
    path: Path, description: Description, quantize: str | None, context: int, caches: Sequence[Array]
) -> Model:
    from ngraph.frontends.graph.capture import Capture
    from ngraph.frontends.graph.leaves import Tensor
    from ngraph.language.decoder import Decoder
    from ngraph.language.weights import Weights
    from ngraph.runtime.model import Model

    config, tensors = _source(path, quantize).load()
    if _description(config, description.vocabulary) != description:
        raise NGraphError(f"{path} changed while it was read")
    weights = Weights(tensors, str(path))
    decoder = Decoder(config, weights, context)
    weights.check_all_used()

    memories: dict[Tensor, Array] = {}

    def memory_of(cache: Tensor) -> Array:
        return memories[cache] if cache in memories else memories.setdefault(cache, caches[len(memories)])

    inputs = [x for x in (decoder.ids, decoder.past, decoder.first_wanted) if isinstance(x, Tensor)]
    unused_counter = Tensor("persistent_tensor", (), np.uint64, None)
    return Model(Capture(inputs, unused_counter, memory_of).program([decoder.logits]))
