"""The training examples. `NGRAPH_TRAIN_EXAMPLES=1` also runs them in full, which takes minutes."""

import os
import re
import runpy
import subprocess
import sys

import pytest
from dataset_files import CIFAR10, FILES, MNIST, SHARED, write
from paths import ROOT

import ngraph as ng
from ngraph.frontends.neon import ax

ACCURACY, BITS = r"accuracy ([\d.]+)%\n", r"([\d.]+) bits a character\n"
GOALS = {
    "mnist/mnist_mlp.py": (ACCURACY, 93.5, 100),
    "cifar10/cifar10_mlp.py": (ACCURACY, 40, 100),
    "cifar10/cifar10_conv.py": (ACCURACY, 47, 100),
    "ptb/char_rnn.py": (BITS, 1, 2.8),
    "ptb/transformer_lm.py": (BITS, 1, 2.8),
}
"""The pattern of each example's output, and the range for its figure. Under one bit, a model is cheating."""


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Write tiny datasets, and afterwards undo what an example sets for the whole process."""
    write(
        tmp_path, FILES[MNIST] | FILES[CIFAR10] | {f"ptb.{p}.txt": b"a cab\n" * 4 for p in ("train", "valid")}
    )
    monkeypatch.setattr(ng.transformers, "_factory", None)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    ax.N.length = ax.REC.length = ax.Y.length = None
    ng.seed(None)


@pytest.mark.parametrize("name", GOALS)
def test_an_example_runs(name, data, monkeypatch, capsys):
    flags = "--data_dir . --backend reference --batch_size 1 --num_iterations 1 -o log --checkpoint state"
    if name.startswith("ptb"):
        flags += " --time_steps 8"
    monkeypatch.setattr(sys, "argv", [name, *flags.split()])
    runpy.run_path(str(ROOT / "examples" / name))
    assert re.fullmatch(GOALS[name][0], capsys.readouterr().out)
    assert "eval_" in (data / "log").read_text()
    assert (data / "state").exists()


@pytest.mark.skipif(not SHARED.exists(), reason="needs the datasets in ../shared/data")
@pytest.mark.skipif(not os.environ.get("NGRAPH_TRAIN_EXAMPLES"), reason="slow; `make conformance` runs it")
@pytest.mark.parametrize("name", GOALS)
def test_an_example_reaches_its_goal(name):
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples" / name, "--data_dir", SHARED], text=True
    )
    pattern, low, high = GOALS[name]
    assert low <= float(re.fullmatch(pattern, output)[1]) <= high
