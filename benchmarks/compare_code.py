"""Show that a refactoring leaves the generated code as it was at another commit.

It writes the LLVM IR and the CUDA source of ResNet-50, MiniLM and a training step to build/code, once for
each side, and exits with 1 if they differ in anything but comments.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from models import MODELS
from revisions import ROOT, package_of

PIPELINES = {"llvm": "cpu-pipeline", "cuda": "cuda-pipeline"}
NGRAPH_OPT = "import sys; from ngraph.tools.commands import ngraph_opt; sys.exit(ngraph_opt())"


def training_step():
    import ngraph as ng
    from ngraph.frontends import neon

    ng.seed(0)
    batch = ng.make_axis(32, "N")
    classes = ng.make_axis(10, "Y")
    images = ng.placeholder([batch, ng.make_axis(3, "C"), ng.make_axis(32, "H"), ng.make_axis(32, "W")])
    labels = ng.placeholder([batch], "int32")
    init = neon.KaimingInit()
    network = neon.Sequential(
        [
            neon.Convolution((3, 3, 64), init, padding=1, batch_norm=True, activation=neon.Rectlin()),
            neon.Convolution((3, 3, 64), init, padding=1, activation=neon.Rectlin()),
            neon.Pooling((2, 2), strides=2),
            neon.Dropout(keep=0.8),
            neon.Affine(init, axes=classes, bias_init=0, activation=neon.Softmax()),
        ]
    )
    cost = ng.cross_entropy_multi(network(images), ng.one_hot(labels, classes))
    results = [ng.mean(cost, out_axes=()), neon.Adam()(cost)]
    return ng.transformers.make_transformer_factory("reference")().computation(results, images, labels)


def write_code(folder: Path):
    """Write each program's axes-level IR, and its code, with whichever ngraph is on the path."""
    import ngraph as ng

    programs = {name: ng.load(MODELS[name].path()) for name in ("resnet50", "minilm")}
    programs["training"] = training_step()
    for name, program in programs.items():
        (folder / f"{name}.mlir").write_text(str(program))
        for language, pipeline in PIPELINES.items():
            flags = [f"{name}.mlir", "-p", pipeline, "-t", language, "-o", f"{name}.{language}"]
            subprocess.run([sys.executable, "-c", NGRAPH_OPT, *flags], cwd=folder, check=True)
        cuda = folder / f"{name}.cuda"
        cuda.write_text(re.sub(r"^ *//.*\n", "", cuda.read_text(), flags=re.MULTILINE))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("--write", type=Path, help="only write this side's code, to this folder")
    args = parser.parse_args()
    if args.write:
        return write_code(args.write)

    folders = [ROOT / "build" / "code" / side for side in ("then", "now")]
    for folder, commit in zip(folders, (args.commit, None), strict=True):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        environment = os.environ | {"PYTHONPATH": package_of(commit)}
        subprocess.run([sys.executable, __file__, "--write", folder], env=environment, check=True)
    status = subprocess.run(["diff", "--report-identical-files", "--brief", *folders]).returncode
    return int(status != 0)


if __name__ == "__main__":
    sys.exit(main())
