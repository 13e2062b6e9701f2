"""The benchmark models: where each comes from and what it is fed.

Files are fetched or exported on first use and kept in build/models.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MODEL_DIR = Path(__file__).resolve().parents[1] / "build" / "models"

Feed = dict[str, np.ndarray]


def image(seed: int) -> Feed:
    pixels = np.random.default_rng(seed).standard_normal((1, 3, 224, 224), dtype=np.float32)
    return {"pixel_values": pixels}


def sentence(seed: int) -> Feed:
    """128 tokens, of which the last 19 are masked as padding."""
    mask = np.ones((1, 128), np.int64)
    mask[:, -19:] = 0
    return {
        "input_ids": np.random.default_rng(seed).integers(1000, 30000, (1, 128)),
        "attention_mask": mask,
        "token_type_ids": np.zeros((1, 128), np.int64),
    }


def export(network, feed: Feed, output: str, path: Path) -> None:
    """Write one named output of a transformers model with PyTorch's default exporter."""
    import torch

    class OneOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *inputs):
            return self.network(**dict(zip(feed, inputs, strict=True)))[output]

    example = tuple(torch.from_numpy(array) for array in feed.values())
    torch.onnx.export(
        OneOutput().eval(), example, path, input_names=list(feed), output_names=[output], verbose=False
    )


def write_resnet50(path: Path) -> None:
    from transformers import ResNetForImageClassification

    export(ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), image(0), "logits", path)


def resnet18():
    """The timm checkpoint, loaded into transformers' ResNet so that torchvision is not needed."""
    import re

    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import ResNetConfig, ResNetForImageClassification

    renames = [
        (r"^conv1", "resnet.embedder.embedder.convolution"),
        (r"^bn1", "resnet.embedder.embedder.normalization"),
        (r"^fc", "classifier.1"),
        (r"^layer(\d)", lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers"),
        (r"\.conv(\d)", lambda m: f".layer.{int(m[1]) - 1}.convolution"),
        (r"\.bn(\d)", lambda m: f".layer.{int(m[1]) - 1}.normalization"),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
    ]
    weights = {}
    for name, tensor in load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")).items():
        for pattern, replacement in renames:
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    config = ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    network = ResNetForImageClassification(config)
    network.load_state_dict(weights)
    return network


def write_resnet18(path: Path) -> None:
    export(resnet18(), image(0), "logits", path)


def write_minilm(path: Path) -> None:
    from transformers import AutoModel

    network = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    export(network, sentence(0), "last_hidden_state", path)


def write_minilm_xenova(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


@dataclass(frozen=True)
class Benchmark:
    name: str
    write: Callable[[Path], None]
    feed: Callable[[int], Feed]

    def path(self) -> Path:
        """The ONNX file, made if it is not there yet. A folder appears only once it is whole."""
        folder = MODEL_DIR / self.name
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            partial.mkdir(parents=True, exist_ok=True)
            self.write(partial / "model.onnx")
            partial.rename(folder)
        return folder / "model.onnx"


MODELS = {
    model.name: model
    for model in [
        Benchmark("resnet50", write_resnet50, image),
        Benchmark("resnet18", write_resnet18, image),
        Benchmark("minilm", write_minilm, sentence),
        Benchmark("minilm-xenova", write_minilm_xenova, sentence),
    ]
}
