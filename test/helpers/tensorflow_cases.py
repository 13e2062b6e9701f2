"""Runs the frozen TensorFlow graphs in ../shared/data, and compares with their recorded results."""

import argparse
import sys
import tarfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from paths import DATA
from tensorboard.compat.proto import graph_pb2

import ngraph as ng

ARCHIVE = DATA / "tensorflow" / "frozen_graphs.tar.gz"
MODEL = "frozen_model.pb"
TOLERANCE = 1e-4
RANDOM = {"RandomUniform", "RandomStandardNormal", "TruncatedNormal", "Multinomial"}
LEAST_MATCHING = 0.85


def read_cases():
    """For each case, its files by name."""
    with tarfile.open(ARCHIVE) as archive:
        files = {m.name.removeprefix("./"): archive.extractfile(m).read() for m in archive if m.isfile()}
    cases = defaultdict(dict)
    for path, data in sorted(files.items()):
        folder = next((str(p) for p in Path(path).parents if f"{p}/{MODEL}" in files), None)
        if folder:
            cases[folder][path.removeprefix(f"{folder}/")] = data
    return cases


def recorded(files, kind):
    found = {}
    for name in files:
        if (stem := name.removesuffix(f".{kind}.csv")) != name:
            words = files[name].decode().replace("True", "1").replace("False", "0").split()
            shape = [int(float(n)) for n in files[f"{stem}.{kind}.shape"].split()]
            node, _, position = stem.replace("____", "/").partition(".")
            values = np.array(words, float).reshape([] if shape == [0] and words else shape)
            found[f"{node}:{position}" if position else node] = values
    return found


def _difference(got, wanted):
    if got.shape != wanted.shape and not got.size == wanted.size == 0:
        return f"the shape {got.shape} is not {wanted.shape}"
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    if not np.allclose(got.astype(float), wanted, 0, TOLERANCE * scale, equal_nan=True):
        return f"{got.ravel()[:6]} is not {wanted.ravel()[:6]}"
    return ""


def check(files, **options):
    """One of "match", "random", "refused", "error" and "wrong", and why."""
    fed, wanted = recorded(files, "placeholder"), recorded(files, "prediction")
    try:
        compiled = ng.compile(files[MODEL], outputs=list(wanted), **options)
        results = compiled(*(fed[spec.name].astype(spec.dtype) for spec in compiled.inputs))
    except ng.NGraphError as error:
        return "refused" if "ops that are not supported" in str(error) else "error", " ".join(
            str(error).split()
        )
    if any(node.op in RANDOM for node in graph_pb2.GraphDef.FromString(files[MODEL]).node):
        return "random", ""
    for (name, values), got in zip(wanted.items(), results, strict=True):
        if difference := _difference(got, values):
            return "wrong", f"{name}: {difference}"
    return "match", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run the cases whose names hold one of these")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folding", choices=["on", "off", "both"], default="both")
    arguments = parser.parse_args()
    if not ARCHIVE.exists():
        return print(f"skipped: there is no {ARCHIVE}")
    cases = {n: files for n, files in read_cases().items() if any(s in n for s in arguments.only or [""])}
    is_good = True
    for folding in ("on", "off") if arguments.folding == "both" else [arguments.folding]:
        counts = Counter()
        for name, files in cases.items():
            outcome, why = check(files, device=arguments.device, disable=["folding"] * (folding == "off"))
            counts[outcome] += 1
            if why:
                print(f"{outcome}: {name}: {why[:300]}")
        print(f"folding {folding}: {dict(counts)}")
        is_good &= not (counts["wrong"] or counts["error"])
        is_good &= counts["match"] >= LEAST_MATCHING * (counts.total() - counts["random"])
    return int(not is_good)


if __name__ == "__main__":
    sys.exit(main())
