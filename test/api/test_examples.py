"""The programs in examples/walk_through."""

import gzip
import re
import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT

MNIST = ROOT.parent / "shared" / "data" / "mnist"


def output_of(name, *arguments):
    return subprocess.check_output(
        [sys.executable, ROOT / "examples" / "walk_through" / name, *arguments], text=True
    )


def accuracy(output):
    return float(re.search(r"accuracy ([\d.]+)%", output)[1])


def test_axes():
    output = output_of("1_axes.py")
    assert "batch of 1: [66.] [66.] [11. 22. 33.]" in output
    assert re.search(r"1_axes.py:\d+: cannot add tensors whose axis 'W' has different lengths", output)


def test_logistic_regression():
    assert accuracy(output_of("2_logistic_regression.py")) > 88


@pytest.mark.skipif(not MNIST.exists(), reason="needs MNIST in ../shared/data/mnist")
def test_the_mlp_learns_mnist():
    assert accuracy(output_of("3_mnist_mlp.py", MNIST)) > 93


def test_the_mlp_learns_made_up_digits(tmp_path):
    """The image of digit d is blank but for row 2 * d."""
    labels = np.arange(200, dtype=np.uint8) % 10
    images = np.zeros((200, 28, 28), np.uint8)
    images[np.arange(200), 2 * labels] = 255
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + images.tobytes()))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels.tobytes()))
    assert accuracy(output_of("3_mnist_mlp.py", tmp_path, "--steps", "50")) == 100


def test_levels():
    sections = output_of("4_levels.py").split("\n=== ")[1:]
    marks = [
        "axes.dot",
        "kernels.stage",
        "tile [6, 16]",
        "kernels.launch",
        "loops.contract",
        '@"llvm.fmuladd',
        "%ymm",
    ]
    for mark, section in zip(marks, sections, strict=True):
        assert mark in section


def test_graph_pass():
    output = output_of("5_graph_pass.py")
    assert output.startswith("as written: inf\nrewritten: 1001.0\n")
    assert "axes.log" not in output
