"""`ngraph verify`, on sound models, on models that make NaN, and with faults put into the compiler."""

from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import floats, ints, model, node
from paths import FIXTURES
from xdsl.rewriter import Rewriter

import ngraph as ng
from ngraph.dialects import tensor_axes as axes
from ngraph.runtime.cpu.program_cache import runner_for
from ngraph.runtime.device_registry import DEVICES
from ngraph.runtime.devices import HostDevice
from ngraph.runtime.inspection.verify.comparison import ResultComparison
from ngraph.tools import cli
from ngraph.transforms.loops import scalar_functions

NAN, INF = np.nan, np.inf
TYPES = {"$V": "A:?, f32", "$S": "f32", "$B": "A:?, bool", "$C": "bool", "$I": "A:?, i32", "$H": "A:?, f16"}
"""The abbreviations of tensor types that the IR in these tests uses."""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def verify(capsys):
    """Return a function that runs `ngraph verify`, and returns its status and the lines of its report.

    The function takes a model, flags, and inputs by name. It leaves standard error in its `notices`.
    """

    def run(source, *options, **inputs):
        if isinstance(source, onnx.ModelProto):
            onnx.save(source, "m.onnx")
            source = "m.onnx"
        elif isinstance(source, str):
            for short, type in TYPES.items():
                source = source.replace(short, f"!axes.tensor<{type}>")
            Path("m.mlir").write_text(source)
            source = "m.mlir"
        for name, values in inputs.items():
            np.save(name, values)
            options += ("--input", f"{name}={name}.npy")
        status = cli.main(["verify", str(source), *options])
        report, run.notices = capsys.readouterr()
        return status, [line.strip() for line in report.splitlines()]

    return run


def text(*lines, takes="%x: $V", gives="$V"):
    """Return the IR of a function with the given body, whose first line is line 2."""
    return "\n".join([f"func.func @main({takes}) -> ({gives}) {{", *lines, "}"])


def miscompile(monkeypatch, function, into, when=lambda op: True):
    """Give the CPU a pass that swaps one elementwise function for another."""

    def runner(program, options):
        module = program.module.clone()
        for op in [op for op in module.walk() if op.name == f"axes.{function}" and when(op)]:
            Rewriter.replace_op(op, axes.ELEMENTWISE[into].make(op.operands, op.type))
        return runner_for(replace(program, module=module), options)

    monkeypatch.setitem(DEVICES, "cpu", lambda: HostDevice(runner))


CHAIN = text(
    "%a = axes.abs %x : $V",
    "%b = axes.sqrt %a : $V",
    "%c = axes.tanh %b : $V",
    "%d = axes.neg %c : $V",
    "%e = axes.mul %d, %a : $V",
    "func.return %e : $V",
)


# Agreement.


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.mlir")), ids=lambda path: path.name)
def test_a_sound_model_agrees(verify, path):
    status, report = verify(path, "--disable", "folding", "--threads", "1")
    assert status == 0
    assert [line.split(":")[0] for line in report] == [spec.name for spec in ng.load(path).outputs]
    assert all(" agrees (" in line for line in report)


@pytest.mark.parametrize(
    ("got", "want", "error", "worst"),
    [
        ([1, 2.5, 10], [1, 2, 10], 0.05, (1,)),
        ([NAN, INF, -INF, 3], [NAN, INF, -INF, 2], 0.5, (3,)),
        ([0, 0.5], [0, 0], 0.5, (1,)),
        ([9, NAN], [1, 1], INF, (1,)),
        ([9, 1], [1, NAN], INF, (1,)),
        ([9, INF], [1, -INF], INF, (1,)),
        ([], [], 0, ()),
        (3, 2, 0.5, ()),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_the_error_is_relative_to_the_largest_finite_value(got, want, error, worst, dtype):
    result = ResultComparison.of(np.array(got, dtype), np.array(want, dtype), 1e-4)
    assert (result.error, result.worst, result.differs) == (error, worst, error > 0)


@pytest.mark.parametrize(("got", "want"), [(2**62 + 1, 2**62), (True, False)])
def test_integers_and_bools_must_be_equal(got, want):
    assert ResultComparison.of(np.array([got]), np.array([want]), 10).differs
    assert not ResultComparison.of(np.array([got]), np.array([got]), 10).differs


def test_what_passed_through_16_bits_has_a_wider_tolerance(verify):
    lines = ["%h = axes.cast %x : $H", "%y = axes.cast %h : $V", "%z = axes.exp %x : $V"]
    status, report = verify(text(*lines, "func.return %y, %z : $V, $V", gives="$V, $V"), x=floats(19))
    assert status == 0
    assert [line.split()[-1] for line in report] == ["0.01)", "0.0001)"]


def test_the_tolerance_can_be_set(verify, monkeypatch):
    miscompile(monkeypatch, "tanh", "sin")
    assert verify(CHAIN, x=[0.01])[0] == 1
    assert verify(CHAIN, "--tolerance", "0.01", x=[0.01])[0] == 0
    for wrong in ("-1", "nan", "inf"):
        assert verify(CHAIN, "--tolerance", wrong, x=[0.01]) == (1, [])
        assert "--tolerance takes a finite number" in verify.notices


@pytest.mark.parametrize("command", ["run", "bench", "verify"])
def test_strict_reaches_the_compiler(monkeypatch, command):
    seen = []
    real_compile = ng.compile

    def recording_compile(source, **options):
        seen.append(options["strict"])
        return real_compile(source, **options)

    monkeypatch.setattr("ngraph.tools.bench.BENCH_SECONDS", 0)
    monkeypatch.setattr(ng, "compile", recording_compile)
    for options in ([], ["--strict"]):
        assert cli.main([command, str(FIXTURES / "mlp_v1.mlir"), "--device", "reference", *options]) == 0
    assert seen == [False, True]


# Differences.


def test_a_wrong_lowering_is_named(verify, monkeypatch):
    lower = scalar_functions.apply
    monkeypatch.setattr(
        scalar_functions, "apply", lambda build, name, *rest: lower(build, name.replace("tanh", "abs"), *rest)
    )
    status, report = verify(CHAIN, x=[0, 400, 1])
    assert status == 1
    assert report == [
        "output0: float32[3] differs (error 19, tolerance 0.0001)",
        "The first difference:",
        "m.mlir:4:1: %c = axes.tanh : <A:?, f32>",
        "error 19, tolerance 0.0001",
        "at [1]: compiled 20.0, reference 1.0",
    ]
    assert "Comparing up to op 3 of 5: m.mlir:4:1: axes.tanh\n" in verify.notices


def test_a_fault_that_needs_two_ops_fused_is_not_hidden(verify, monkeypatch):
    def is_fused_with_its_producer(op):
        return op.operands[0].has_one_use()

    miscompile(monkeypatch, "neg", "abs", is_fused_with_its_producer)
    assert verify(CHAIN, x=floats(19))[1][2] == "m.mlir:5:1: %d = axes.neg : <A:?, f32>"


def test_a_fault_that_needs_another_output(verify, monkeypatch):
    miscompile(monkeypatch, "exp", "abs", lambda op: not op.operands[0].has_one_use())
    lines = ["%a = axes.exp %x : $V", "%b = axes.neg %x : $V", "%c = axes.sin %b : $V"]
    _, report = verify(text(*lines, "func.return %c, %a : $V, $V", gives="$V, $V"), x=floats(19))
    assert [line.split()[2] for line in report[:2]] == ["agrees", "differs"]
    assert report[3:5] == [
        "m.mlir:2:1: %a = axes.exp : <A:?, f32>",
        "but only in a program that goes on to m.mlir:3:1: axes.neg",
    ]


def test_only_the_ops_behind_the_wrong_output_are_suspects(verify, monkeypatch):
    miscompile(monkeypatch, "sin", "neg")
    lines = ["%a = axes.sin %x : $V", "%b = axes.abs %a : $V", "%c = axes.sin %x : $V"]
    source = text(*lines, "func.return %b, %c : $V, $V", gives="$V, $V")
    assert verify(source, x=[1e-3])[1][3].startswith("m.mlir:4:1: %c")


@pytest.mark.parametrize("lengths", ["fixed", "dynamic", "needed", "misnamed"])
def test_a_difference_names_its_onnx_node(verify, monkeypatch, lengths):
    """The batch is fixed, dynamic, read by a Shape node, or given one name though two inputs differ in it."""
    miscompile(monkeypatch, "tanh", "sin")
    nodes = [node("MatMul", "x w", "a"), node("Tanh", "a", "b", name="act"), node("Add", "b z", "c")]
    nodes += [node("Shape", "a", "s"), node("Reshape", "c s")] if lengths == "needed" else [node("Neg", "c")]
    rows = 5 if lengths == "fixed" else "N"
    proto = model(nodes, {"x": [rows, 9], "z": [rows, 19]}, {"w": floats(9, 19)})
    status, report = verify(proto, x=floats(5, 9), z=floats(1 if lengths == "misnamed" else 5, 19))
    assert status == 1
    assert report[2].startswith("m.onnx: node 'act' (Tanh): %b = axes.tanh : ")


def test_a_loop_is_one_op(verify, monkeypatch):
    miscompile(monkeypatch, "mul", "add")
    _, report = verify(FIXTURES / "control_v1.mlir", xs=[2, 3, 4], key=1)
    assert "control_v1.mlir:5:3: " in report[5]
    assert "axes.scan" in report[5]


def test_a_wrong_gradient_names_the_op_that_it_differentiates(verify, monkeypatch):
    miscompile(monkeypatch, "cos", "abs")
    source = text("%y = axes.sin %x : $V", "%g = axes.grad %y times %x by %x : $V", "func.return %g : $V")
    assert verify(source, x=floats(19))[1][2] == "m.mlir:2:1: axes.cos : <A:?, f32>"


def test_a_nan_of_the_compiled_code_alone_is_a_difference(verify, monkeypatch):
    miscompile(monkeypatch, "abs", "log")
    assert verify(CHAIN, x=[4, -1])[1][2:] == [
        "m.mlir:2:1: %a = axes.abs : <A:?, f32>",
        "a NaN or an infinity is out of place",
        "at [1]: compiled nan, reference 1.0",
    ]


LOOKUP = text(
    "%j = axes.abs %i : $I",
    "%y = axes.gather %x at %j along [V] : $V",
    "%z = axes.neg %y : $V",
    "func.return %z : $V",
    takes="%x: !axes.tensor<V:3, f32>, %i: $I",
)


def test_a_check_that_fails_on_one_device_is_a_difference(verify, monkeypatch):
    def shifting_the_indices(program, options):
        runner = runner_for(program, options)
        if any(isinstance(op, axes.GatherOp) for op in program.module.walk()):
            run = runner.run
            runner.run = lambda inputs, lengths: run([inputs[0], inputs[1] + 3], lengths)
        return runner

    monkeypatch.setitem(DEVICES, "cpu", lambda: HostDevice(shifting_the_indices))
    status, report = verify(LOOKUP, x=floats(3), i=ints(0, 2))
    assert (status, report[1], report[3]) == (1, "m.mlir:3:1: axes.gather", "reference: passes every check")
    assert report[2].startswith("compiled: fails with m.mlir:3:1: an index is out of range")
    status, report = verify(LOOKUP, x=floats(3), i=ints(-3))
    assert (status, report[2]) == (1, "compiled: passes every check")


def test_a_check_that_fails_on_both_devices_is_an_error(verify):
    assert verify(LOOKUP, x=floats(3), i=ints(7)) == (1, [])
    assert verify.notices.startswith("error: m.mlir:3:1: an index is out of range")


# NaN.


def origins(result):
    """Return the origins that a report names for a NaN, after checking that all outputs agree."""
    status, report = result
    assert status == 1
    assert not any("differ" in line for line in report)
    return [line.split(" : ")[0] for line in report if " : <" in line]


def test_a_nan_is_traced_to_its_op_and_its_infinity(verify):
    lines = ["%a = axes.exp %x : $V", "%b = axes.neg %a : $V", "%c = axes.add %a, %b : $V"]
    assert verify(text(*lines, "%d = axes.tanh %c : $V", "func.return %d : $V"), x=[0, 100, 1]) == (
        1,
        [
            "output0: float32[3] agrees (error 0, tolerance 0.0001), and is NaN in 1 of 3 elements",
            "The first NaN that reaches an output comes from:",
            "m.mlir:4:1: %c = axes.add : <A:?, f32>",
            "It is made from an infinity, which comes from:",
            "m.mlir:2:1: %a = axes.exp : <A:?, f32>",
        ],
    )


GUARDED = text(
    "%log = axes.log %x : $V",
    "%root = axes.sqrt %y : $V",
    "%both = axes.add %log, %root : $V",
    "%zero = axes.constant 0.0 : $V",
    "%safe = axes.greater %x, %zero : $B",
    "%z = axes.where %safe, %both, %zero : $V",
    "func.return %z : $V",
    takes="%x: $V, %y: $V",
)


def test_a_discarded_nan_is_neither_reported_nor_blamed(verify):
    assert verify(GUARDED, x=[-1, 1], y=[1, 1])[0] == 0
    assert origins(verify(GUARDED, x=[-1, 1], y=[1, -1])) == ["m.mlir:3:1: %root = axes.sqrt"]


def test_an_infinity_is_named_only_if_it_is_the_cause(verify):
    assert origins(verify(GUARDED, x=[1, 1], y=[INF, -1])) == ["m.mlir:3:1: %root = axes.sqrt"]
    assert origins(verify(GUARDED, x=[1, 1], y=[-INF, 1])) == ["m.mlir:3:1: %root = axes.sqrt", "input 'y'"]


def test_an_input_that_holds_nan_is_the_origin(verify):
    assert origins(verify(GUARDED, x=[NAN, 1], y=[1, NAN])) == ["input 'y'"]
    assert origins(verify(text("func.return %x : $V"), x=[NAN])) == ["input 'x'"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("width", "origin"), [(2, "%w = axes.constant"), (40, "axes.weight 'w'")])
def test_a_weight_that_holds_nan_is_the_origin(verify, dtype, width, origin):
    x, w = floats(2, 3).astype(dtype), floats(3, width).astype(dtype)
    w[1, 1] = NAN
    proto = model([node("MatMul", "x w", "a"), node("Softmax", "a")], {"x": x}, {"w": w})
    assert origins(verify(proto, x=x)) == [f"m.onnx: node 'a' (MatMul): {origin}"]


def test_a_row_that_is_all_masked_names_the_softmax_and_the_mask(verify):
    nodes = [node("Log", "mask", "bias"), node("Add", "x bias", "a"), node("Softmax", "a")]
    proto = model(nodes, {"x": ["N", 3], "mask": ["N", 3]})
    found = origins(verify(proto, x=floats(2, 3), mask=[[1, 1, 0], [0, 0, 0]]))
    assert [place.split(": ")[1] for place in found] == ["node 'y' (Softmax)", "node 'bias' (Log)"]


@pytest.mark.parametrize(
    ("x", "returned", "expected"),
    [
        ([1, -1, 1], "%last : $S", ["m.mlir:5:1: %root = axes.sqrt"]),
        ([1, NAN, 1], "%last : $S", ["input 'x'"]),
        ([1, 0, 1], "%ratios : $V", ["m.mlir:7:1: %ratio = axes.div"]),
        ([3e38, 3e38], "%ratios : $V", ["m.mlir:7:1: %ratio = axes.div", "m.mlir:6:1: %next = axes.mul"]),
    ],
)
def test_a_nan_is_traced_into_a_scan(verify, x, returned, expected):
    source = text(
        "%start = axes.constant 4.0 : $S",
        "%last, %ratios = axes.scan [A:?] carrying (%start) reading (%x) {",
        "^bb0(%so_far: $S, %each: $S):",
        "%root = axes.sqrt %each : $S",
        "%next = axes.mul %so_far, %root : $S",
        "%ratio = axes.div %next, %next : $S",
        "axes.yield %next, %ratio",
        "} : $S, $V",
        f"func.return {returned}",
        gives=returned[-2:],
    )
    assert origins(verify(source, x=x)) == expected


def test_a_nan_is_traced_into_a_branch_in_a_while_loop(verify):
    source = text(
        "%go = axes.equal %x, %x : $C",
        "%y = axes.while %go carrying (%x) {",
        "^bb0(%value: $S):",
        "%again = axes.equal %value, %value : $C",
        "%next = axes.if %again {",
        "%log = axes.log %value : $S",
        "axes.yield %log",
        "} else {",
        "%same = axes.neg %value : $S",
        "axes.yield %same",
        "} : $S",
        "axes.yield %again, %next",
        "} : $S",
        "func.return %y : $S",
        takes="%x: $S",
        gives="$S",
    )
    assert origins(verify(source, x=100)) == ["m.mlir:7:1: %log = axes.log"]
