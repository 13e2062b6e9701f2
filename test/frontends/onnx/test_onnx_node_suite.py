"""A sample of ONNX's node suite, and the runner that `make conformance` uses for all of it."""

import os
import re
import signal
import time
import warnings
import zlib
from dataclasses import replace

import conformance
import numpy as np
import pytest
from conformance import PASSED, WRONG, Outcome, by_operator, cases, known_failures, run_case

import ngraph as ng


def scrambled(name):
    """An order that does not favour the plainest case, and in which a new case moves no other."""
    return zlib.crc32(name.encode())


PLAIN = {name for name in cases() if name == conformance.unexpanded(name)}
SAMPLE = {op: sorted(names, key=scrambled) for op, names in by_operator(PLAIN - known_failures()).items()}


@pytest.mark.parametrize("name", [names[0] for names in SAMPLE.values()])
def test_a_case_of_each_operator(name):
    assert run_case(name, "cpu") == Outcome(PASSED)


@pytest.mark.on_devices
@pytest.mark.parametrize("name", [names[-1] for op, names in SAMPLE.items() if scrambled(op) % 6 == 0])
def test_another_case_of_some(name):
    assert run_case(name, "cpu") == Outcome(PASSED)


def test_every_known_failure_is_a_case():
    assert known_failures() <= cases().keys()


@pytest.mark.parametrize(
    "spoil",
    [lambda y: [y * 1.01], lambda y: [y.astype(np.float64)], lambda y: [y[None]], lambda y: [y, y]],
    ids=["values", "dtype", "shape", "count"],
)
def test_the_comparison_is_strict(monkeypatch, spoil):
    ((inputs, (y,)),) = cases()["add"].data_sets
    monkeypatch.setitem(cases(), "add", replace(cases()["add"], data_sets=[(inputs, spoil(y))]))
    assert run_case("add", "reference").verdict == WRONG


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Runs a suite of abs, add and neg, in which preparing neg does something else."""
    suite, prepare = {name: cases()[name] for name in ("abs", "add", "neg")}, conformance.backend.prepare
    monkeypatch.setattr(conformance, "cases", lambda: suite)
    monkeypatch.setattr(conformance, "KNOWN_FAILURES", tmp_path / "known.txt")
    monkeypatch.setattr(conformance, "TABLE", tmp_path / "table.md")

    def run(instead, listed, *arguments):
        def faulty(model, device):
            return instead() if model is suite["neg"].model else prepare(model, "reference")

        monkeypatch.setattr(conformance.backend, "prepare", faulty)
        conformance.KNOWN_FAILURES.write_text(listed)
        return conformance.main(["--jobs", "2", *arguments]), "".join(capsys.readouterr())

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)  # At a fork.
        yield run


def refuse():
    raise ng.NGraphError("not today")


def test_a_failure_must_be_listed(run):
    status, printed = run(refuse, "")
    assert status == 1
    assert printed.startswith("neg refused: not today\n")
    assert run(refuse, "neg refused: not today\n")[0] == 0
    table = conformance.TABLE.read_text()
    assert "| Neg | 7-29 | 0 / 1 |" in table
    assert "**2 / 3**" in table


def test_the_list_only_shrinks(run):
    assert run(refuse, "# Why\nadd wrong\nneg refused\n")[0] == 1
    assert run(refuse, "# Why\nadd wrong\ngone wrong\n", "--update")[0] == 1
    assert conformance.KNOWN_FAILURES.read_text() == "# Why\n"


def test_a_partial_run_leaves_the_rest_alone(run):
    assert run(refuse, "add wrong\nneg refused\n", "^a", "--update")[0] == 0
    assert conformance.KNOWN_FAILURES.read_text() == "neg refused\n"
    assert not conformance.TABLE.exists()


@pytest.mark.parametrize(
    ("fault", "seconds", "reason"),
    [
        (lambda: 1 / 0, "60", "ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "60", "Killed"),
        (lambda: time.sleep(60), "1", "it did not finish in time"),
    ],
)
def test_a_crash_fails_even_if_it_is_listed(run, fault, seconds, reason):
    status, printed = run(fault, "neg refused\n", "--timeout", seconds)
    assert status == 1
    assert re.search(f"^neg crashed: .*{reason}", printed, re.MULTILINE)
