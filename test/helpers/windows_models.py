"""Checks ResNet-18 and MiniLM on another system, cold and warm, against what ONNX Runtime gives on this one.

`record FOLDER` runs here, and `check FOLDER` there. `make test-windows` does both.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MODELS = ("resnet18", "minilm")
ROOT = Path(__file__).parents[2]


def record(folder):
    sys.path.insert(0, str(ROOT / "benchmarks"))
    import models
    import onnxruntime

    for name in MODELS:
        model = models.MODELS[name]
        feed = model.feed(1)
        wanted = onnxruntime.InferenceSession(model.path()).run(None, feed)[0]
        np.savez(folder / name, wanted=wanted, path=os.path.relpath(model.path(), ROOT), **feed)


def run(folder, name, cached):
    import ngraph as ng

    feed = dict(np.load(folder / f"{name}.npz"))
    wanted = feed.pop("wanted")
    compiled = ng.compile(ROOT / str(feed.pop("path")), threads=2)
    error = np.abs(compiled(feed)[0] - wanted).max() / np.abs(wanted).max()
    print(f"{name} on {sys.platform}, with {compiled._cached} cached: the error is {error:.0e}")
    assert error < 1e-4
    assert compiled._cached == cached


def check(folder):
    with tempfile.TemporaryDirectory() as cache:
        for name in MODELS:
            for cached in ("nothing", "everything"):
                command = [sys.executable, __file__, "run", folder, name, cached]
                subprocess.run(command, env=os.environ | {"NGRAPH_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    step, folder, *rest = sys.argv[1:]
    {"record": record, "check": check, "run": run}[step](Path(folder), *rest)
