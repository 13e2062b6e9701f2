"""Rules that hold across the source tree."""

import ast
import os
import re
import subprocess
import sys
import sysconfig

import pytest
from graphs import TARGETS
from paths import ROOT

import ngraph as ng
from ngraph.backends.llvm.emitter import emit
from ngraph.backends.llvm.machine import to_assembly
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.text.io import parse, to_text
from ngraph.support.targets import find_target
from ngraph.transforms import pipeline

# The importers are below the `ngraph` facade, which loads models with them. neon is built on it.
LAYERS = [
    "support",
    "dialects",
    "transforms",
    "backends",
    "runtime",
    "frontends",
    "ngraph",
    "frontends/neon",
    "tools",
]
# These offer users what the facade builds on an importer.
FACES = ["frontends/keras/__init__.py", "frontends/tensorflow/__init__.py"]
PROGRAMS = [ROOT / "examples" / "digits.mlir", *sorted((ROOT / "test" / "fixtures").glob("*.mlir"))]


def layer_of(parts):
    if "/".join(parts) in FACES:
        return "ngraph"
    return next((name for name in ("/".join(parts[:2]), *parts[:1]) if name in LAYERS), "ngraph")


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text())):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
            package, *parts = f"{prefix}{alias.name}".split(".")
            if package == "ngraph":
                yield layer_of(parts)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    for path in (ROOT / layer).rglob("*.py"):
        if layer_of(path.relative_to(ROOT).parts) == layer:
            assert set(imported_layers(path)) <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_importing_ngraph_loads_nothing_heavy():
    script = "import sys, ngraph; print({'xdsl', 'onnx', 'llvmlite', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_public_names():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for name in ng.__all__:
        assert getattr(ng, name).__name__.removeprefix("ngraph.") == name
        assert re.search(rf"[`.]{name}\b", manual), f"the manual does not mention {name}"


@pytest.mark.parametrize(
    "op", [op for op in axes.AXES.operations if issubclass(op, axes.AxesOp)], ids=lambda op: op.name
)
def test_every_op_has_a_type_rule_a_meaning_and_a_derivative(op):
    assert op.infer is not axes.AxesOp.infer
    assert op.meaning is not axes.AxesOp.meaning or op in (axes.WeightOp, axes.GradOp)
    has_no_float_to_float_path = (
        op in (axes.ArgsortOp, axes.RandomOp) or not op.get_irdl_definition().operands
    )
    assert op.pull_back is not axes.AxesOp.pull_back or has_no_float_to_float_path or op is axes.GradOp


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, marks=[pytest.mark.long] * (path != PROGRAMS[0])) for path in PROGRAMS],
    ids=lambda path: path.name,
)
def test_text_loses_nothing_between_any_two_passes(path):
    direct, text = parse(path.read_text(), "<text>"), path.read_text()
    for kind in pipeline.CpuPipeline.passes:
        reparsed = parse(text, "<text>")
        for module in (direct, reparsed):
            pipeline.run([kind], module, "x86-64-v3")
        text = to_text(reparsed)
        assert to_text(parse(text, "<text>")) == text
    # The messages of run-time checks hold line numbers, which printing moves.
    assert len({re.sub(r":\d+:\d+:|%[\w.]+", "", each) for each in (text, to_text(direct))}) == 1


@pytest.mark.parametrize("target", TARGETS)
def test_generated_code_calls_no_library(target):
    module = parse(PROGRAMS[0].read_text(), "<text>")
    pipeline.run(pipeline.CpuPipeline.passes, module, target)
    assembly = to_assembly(emit(module, find_target(target)).source, find_target(target))
    called = re.findall(r"^\s+(?:callq|bl)\s+([A-Za-z_][\w.]*)", assembly, re.MULTILINE)
    assert called
    assert all(name.startswith("ngraph.") for name in called)


def test_the_gpu_check_starts_where_ngraph_is_not_installed(tmp_path):
    """`-S` leaves out the hook of the editable install. The check then gets as far as looking for a GPU."""
    python = tmp_path / "python"
    packages = sysconfig.get_path("purelib")
    python.write_text(f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{packages}" exec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    command = ["make", "gpu-check", f"PYTHON={python}", f"WHEELS={tmp_path}/wheels"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert re.search("NGraphError: .*(GPU|cupy|driver)", done.stderr), done.stderr


def test_no_page_or_message_installs_the_project_by_name():
    """The project is not on PyPI, so such a command finds nothing, or a stranger's package."""
    folders = [*LAYERS, "docs", "examples", "benchmarks"]
    paths = [
        path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".md")
    ]
    for path in [*paths, *ROOT.glob("*.md")]:
        assert not re.search(r"pip install\W+ngraph", path.read_text()), path
