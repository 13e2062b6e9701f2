"""The manual's Python, IR and commands, run on stand-in models. `make doc` checks its links."""

import doctest
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from typing import NamedTuple

import numpy as np
import pytest
from mpi_launcher import MPIEXEC
from paths import ROOT
from stand_ins import PIXELS, write_stand_ins

import ngraph as ng
from ngraph.dialects import tensor_axes as axes
from ngraph.dialects.text.io import parse, to_text
from ngraph.frontends.common.registry import KERAS_LAYERS, ONNX_OPERATORS, TENSORFLOW_OPS
from ngraph.frontends.graph.nodes import Computed
from ngraph.frontends.neon import ax
from ngraph.frontends.onnx.node import TRANSLATIONS
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import HostDevice
from ngraph.runtime.inspection.profile import profiler
from ngraph.runtime.inspection.profile.roofline import Roofline
from ngraph.tools import cli, opt

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
COMMANDS = {"ngraph": cli.main, "ngraph-opt": opt.main}

NOT_RUN = {
    r"example_inputs=|torch\.compile": "needs PyTorch; `make test-torch` tests what it shows",
    r"saved_model_folder": "needs TensorFlow; `make conformance` tests what it shows",
    r'"cuda"|--device cuda\b(?!-)': "needs a GPU",
    r"hf_hub_download": "downloads a model; `make conformance` runs it",
    r"^pip install": "downloads packages",
    r"^(make|\.venv/bin/\w+) ": "works on the repository",
    r"> hosts$|-f hosts": "needs several hosts; test_hosts.py runs it on stand-ins",
    r"python examples/": "downloads a dataset; test_neon_examples.py runs that program",
    r"examples/deploy/|^\./classify": "needs trained weights; test_export.py runs the C example",
}
"""A block of Python, or a command, that matches one of these is skipped. Any other must run."""
NOT_PROGRAMS = {"", "text", "json", "toml", "c", "js"}
"""Output, and fragments of what test_energy.py and test_export.py run whole."""

CLASSIFIER = """
from ngraph.frontends import neon
from ngraph.frontends.neon import ax, make_bound_computation
ax.N.length, ax.Y.length = 4, 2
image, label = ng.placeholder([ax.N, ng.make_axis(3)]), ng.placeholder([ax.N])
model, optimizer = neon.Affine(0.1, axes=ax.Y, activation=neon.Softmax()), neon.GradientDescentMomentum(0.1)
targets = ng.one_hot(label, ax.Y)
cost, transformer = ng.cross_entropy_multi(model(image), targets), ng.transformers.make_transformer()
images, labels = np.ones((4, 3)), np.ones(4)
batch = {"image": images, "label": labels}
"""
GIVEN = {
    "distributed.md": CLASSIFIER,
    "onnx.md": "import onnx; x = pixels",
    "training.md": "import sys; sys.argv = 'train.py -w . -b reference -z 2 -t 4'.split()",
    "extending.md": "from ngraph.dialects.tensor_axes.composites import *\n"
    "from ngraph.dialects.tensor_axes import AxesBuilder",
}
"""What a page's examples take for granted, beside `np`, `ng` and `pixels`."""


class Example(NamedTuple):
    page: str
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def obstacle(self):
        return next((why for rule, why in NOT_RUN.items() if re.search(rule, self.code)), None)


def blocks():
    for page, path in PAGES.items():
        text = path.read_text(encoding="utf-8")
        for block in re.finditer(r"^( *)```(\w*)\n(.*?)^\1```", text, re.DOTALL | re.MULTILINE):
            yield Example(page, text.count("\n", 0, block.start(3)) + 1, block[2], textwrap.dedent(block[3]))


def written_in(language):
    return [block for block in blocks() if block.language == language]


def command_lines():
    for block in written_in("sh"):
        for offset, line in enumerate(block.code.splitlines()):
            if line:
                yield block._replace(line=block.line + offset, code=line)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    write_stand_ins(folder := tmp_path_factory.mktemp("stand_ins"))
    return folder


@pytest.fixture
def reader(stand_ins, tmp_path, monkeypatch):
    """A folder of the stand-ins, where nothing is timed for long, and what an example sets does not last."""
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    monkeypatch.setattr("ngraph.tools.bench.BENCH_SECONDS", 0)
    monkeypatch.setattr(profiler, "cpu_roofline", lambda threads: Roofline(1e11, {2**15: 1e11}))
    monkeypatch.setattr(profiler, "MOST_CALLS", 2)
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setattr(ng.transformers, "_factory", None)
    yield
    KERAS_LAYERS.clear()
    TENSORFLOW_OPS.clear()
    ONNX_OPERATORS.clear()
    ax.N.length = ax.REC.length = ax.Y.length = None
    ng.seed(None)


def skip_views_without_graphviz(code):
    if re.search(r"ng\.view\(|^ngraph view", code):
        pytest.importorskip("pygraphviz")


def run_python(page):
    """A page's blocks are one script, in which each keeps its lines."""
    given, script = "import numpy as np, ngraph as ng\n" + GIVEN.get(page, ""), ""
    for block in written_in("python"):
        if block.page == page and not block.obstacle:
            script += "\n" * (block.line - 1 - script.count("\n")) + block.code
    skip_views_without_graphviz(script)
    if '"hetr"' in script:
        if not MPIEXEC:
            pytest.skip("needs the mpi extra")
        subprocess.run([MPIEXEC, "-n", "2", sys.executable, "-c", given + script], check=True, timeout=120)
        return {}
    names = {"__name__": "__main__", "pixels": PIXELS}
    exec(given, names)
    exec(compile(script, PAGES[page], "exec"), names)
    return names


def run_command(line):
    skip_views_without_graphviz(line)
    program, *arguments = shlex.split(line, comments=True)
    assert program in COMMANDS, "say in NOT_RUN why this cannot run"
    return COMMANDS[program](arguments)


def the_step_learns(names):
    assert names["step"](np.ones((4, 3)), np.ones(4)) < names["first"]


def the_weights_are_restored(names):
    for weight in names["model"].tensors.values():
        saved, restored = (names[each].get_tensor_view_value(weight) for each in ("transformer", "fresh"))
        np.testing.assert_array_equal(saved, restored)


def the_additions_work(names):
    x, values = ng.placeholder([ng.make_axis(3)]), np.array([-2.0, 0.0, 3.0])
    y = Computed("swish", [x], x.axes, x.dtype, lambda build, value: build.make(names["SwishOp"], [value]))
    share = 1 / (1 + np.exp(-values))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(DEVICES, "simplified", lambda: HostDevice(names["simplified_runner"]))
        for device in ("reference", "simplified"):
            transformer = ng.transformers.make_transformer_factory(device)()
            results = transformer.computation([y, ng.deriv(ng.sum(y), x)], x)(values)
            np.testing.assert_allclose(results, [values * share, share * (1 + values * (1 - share))], 1e-5)

    (case,) = (block for block in written_in("mlir") if block.page == "extending.md")
    names["CancelNegations"]().run(module := parse(case.code, str(case)))
    assert not any(isinstance(op, axes.ElementwiseOp) for op in module.walk())


def the_weights_are_learnt(names):
    np.testing.assert_allclose(names["transformer"].get_tensor_view_value(names["w"]), [1, 2, 3], atol=5e-4)


OUTCOMES = {
    "README.md": the_weights_are_learnt,
    "graphs.md": the_step_learns,
    "training.md": the_weights_are_restored,
    "extending.md": the_additions_work,
}


def test_every_block_is_of_a_known_kind():
    known = {"python", "mlir", "sh", "console", *NOT_PROGRAMS}
    assert [str(block) for block in blocks() if block.language not in known] == []


@pytest.mark.parametrize("page", sorted({block.page for block in written_in("python") if not block.obstacle}))
def test_python(page, reader):
    names = run_python(page)
    if page in OUTCOMES:
        OUTCOMES[page](names)


@pytest.mark.parametrize("block", [block for block in written_in("python") if block.obstacle], ids=str)
def test_python_that_cannot_run_here(block):
    compile(block.code, str(block), "exec")
    pytest.skip(block.obstacle)


@pytest.mark.long
def test_the_readme_runs_a_real_model(capsys):
    (block,) = (block for block in written_in("python") if "hf_hub_download" in block.code)
    exec(block.code, {})
    assert capsys.readouterr().out == "(1, 4, 384)\n"


@pytest.mark.parametrize("block", written_in("mlir"), ids=str)
def test_ir(block):
    text = to_text(parse(block.code, str(block)))
    assert "func.func" in text
    assert to_text(parse(text, str(block))) == text


@pytest.mark.parametrize("line", list(command_lines()), ids=str)
def test_a_command(line, request):
    if line.obstacle:
        pytest.skip(line.obstacle)
    request.getfixturevalue("reader")
    assert run_command(line.code) == 0


@pytest.mark.parametrize("block", written_in("console"), ids=str)
def test_a_command_prints_what_is_shown(block, reader, capsys):
    command, shown = block.code.removeprefix("$ ").split("\n", 1)
    run_command(command)
    printed = capsys.readouterr().out.rstrip("\n") + "\n"
    # As in a doctest, `...` stands for any text.
    checker = doctest.OutputChecker()
    assert checker.check_output(shown, printed, doctest.ELLIPSIS), printed


def test_every_rule_is_needed():
    examples = [*written_in("python"), *command_lines()]
    assert {example.obstacle for example in examples} >= set(NOT_RUN.values())


def test_the_onnx_operators_are_listed():
    listed = re.findall(r"^\| ([\w.]+) \| \d", PAGES["onnx-operators.md"].read_text(), re.MULTILINE)
    assert TRANSLATIONS.keys() <= set(listed)
