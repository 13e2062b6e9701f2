"""Rules that hold across the source tree."""

import ast
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from functools import cache
from graphlib import TopologicalSorter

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

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
FOLDERS = PYPROJECT["tool"]["setuptools"]["package-dir"]
"""The folder at the root that holds each top package, by the package's name."""

LAYERS = [
    ["ngraph.support"],
    ["ngraph.dialects"],
    ["ngraph.transforms"],
    ["ngraph.backends"],
    ["ngraph.runtime"],
    ["ngraph.frontends.positional", "ngraph.frontends.common"],
    ["ngraph.frontends.graph"],
    ["ngraph.frontends"],  # The importers are all the front ends that no other layer names.
    ["ngraph"],
    ["ngraph.frontends.neon", "ngraph.frontends.onnx.runtime", "ngraph.c_api"],
    ["ngraph.tools"],
]
"""The packages of each layer, from the bottom up. A module may import from its own layer and those below."""
LEVELS = {package: level for level, packages in enumerate(LAYERS) for package in packages}

DIGITS = ROOT / "examples" / "digits.mlir"
FIXTURE_PROGRAMS = sorted((ROOT / "test" / "fixtures").glob("*.mlir"))


@cache
def source_modules():
    """Return the path of every module of the project, by its dotted name."""
    modules = {}
    for package, folder in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            modules[".".join([package, *parts]).removesuffix(".__init__")] = path
    return modules


def longest_prefix(name, candidates):
    """Return the longest of the candidates that is a dotted name or one of its parents."""
    while name not in candidates:
        name, _ = name.rsplit(".", 1)
    return name


def imports_of(module):
    """Return the project's modules that one imports, also inside functions and under TYPE_CHECKING."""
    modules = source_modules()
    names = []
    for node in ast.walk(ast.parse(modules[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {longest_prefix(name, modules) for name in names if name.partition(".")[0] == "ngraph"}


def level_of(module):
    return LEVELS[longest_prefix(module, LEVELS)]


def test_every_top_package_has_a_layer():
    assert FOLDERS.keys() <= LEVELS.keys()


def test_no_import_runs_upwards():
    upward = []
    for module in source_modules():
        upward += [
            f"{module} imports {each}" for each in imports_of(module) if level_of(each) > level_of(module)
        ]
    assert upward == []


def test_the_modules_of_the_facade_have_no_import_cycle():
    facade = {module for module, path in source_modules().items() if path.parent == ROOT / FOLDERS["ngraph"]}
    TopologicalSorter({module: imports_of(module) & facade for module in facade}).prepare()


def test_importing_ngraph_loads_nothing_heavy():
    script = "import sys, ngraph; print({'xdsl', 'onnx', 'llvmlite', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_manual_mentions_every_public_name():
    manual = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md"))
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
        op in (axes.ArgsortOp, axes.SortOp, axes.RandomOp, axes.QuantizeOp, axes.UnpackOp)
        or not op.get_irdl_definition().operands
    )
    assert op.pull_back is not axes.AxesOp.pull_back or has_no_float_to_float_path or op is axes.GradOp


@pytest.mark.parametrize(
    "path",
    [DIGITS, *(pytest.param(path, marks=pytest.mark.long) for path in FIXTURE_PROGRAMS)],
    ids=lambda path: path.name,
)
def test_text_loses_nothing_between_any_two_passes(path):
    text = path.read_text(encoding="utf-8")
    direct = parse(text, "<text>")
    for kind in pipeline.CpuPipeline.passes:
        reparsed = parse(text, "<text>")
        for module in (direct, reparsed):
            pipeline.run([kind], module, "x86-64-v3")
        text = to_text(reparsed)
        assert to_text(parse(text, "<text>")) == text
    # The messages of run-time checks hold line numbers, which printing moves.
    places_and_names = re.compile(r":\d+:\d+:|%[\w.]+")
    assert places_and_names.sub("", text) == places_and_names.sub("", to_text(direct))


@pytest.mark.parametrize("target", TARGETS)
def test_generated_code_calls_no_library(target):
    module = parse(DIGITS.read_text(encoding="utf-8"), "<text>")
    pipeline.run(pipeline.CpuPipeline.passes, module, target)
    assembly = to_assembly(emit(module, find_target(target)).source, find_target(target))
    # On Windows a call goes through a register.
    called = re.findall(r"^\s+(?:callq\s+|bl\s+|movabsq\s+\$)([A-Za-z_][\w.]*)", assembly, re.MULTILINE)
    assert called
    assert all(name.startswith("ngraph.") for name in called)


@pytest.mark.posix("make")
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
    paths = list(ROOT.glob("*.md"))
    for folder in [*FOLDERS.values(), "docs", "examples", "benchmarks"]:
        paths += [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".md")]
    for path in paths:
        assert not re.search(r"pip install\W+ngraph", path.read_text(encoding="utf-8")), path
