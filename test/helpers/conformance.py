"""Run ONNX's node suite, as it is, through ngraph.frontends.onnx.backend.

It fails on a crash, on a failure that onnx_known_failures.txt does not list, and on a listed case that
passes. A refusal is a failure. A full run on the CPU rewrites docs/onnx-operators.md.
"""

import argparse
import multiprocessing
import os
import re
import signal
import sys
import time
import traceback
import warnings
from collections import Counter, defaultdict
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test import BackendTest
from onnx.backend.test.case.node import collect_testcases
from paths import ROOT

from ngraph.frontends.onnx import backend
from ngraph.frontends.onnx.node import TRANSLATIONS
from ngraph.frontends.onnx.operators import is_supported
from ngraph.frontends.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, OTHER_DOMAINS, is_standard
from ngraph.support.errors import NGraphError
from ngraph.support.settings import default_threads

KNOWN_FAILURES = Path(__file__).with_name("onnx_known_failures.txt")
TABLE = ROOT / "docs" / "onnx-operators.md"
VERDICTS = PASSED, REFUSED, WRONG, CRASHED = "passed", "refused", "wrong", "crashed"


class Outcome(NamedTuple):
    verdict: str
    reason: str = ""

    def __str__(self):
        return f"{self.verdict}: {' '.join(self.reason.split())[:240]}"


@cache
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        collected = collect_testcases(None)
    named = {case.name.removeprefix("test_"): case for case in collected}
    assert len(named) == len(collected)
    return dict(sorted(named.items()))


def unexpanded(name):
    """An expanded case spells out the function body of another case's operator."""
    return re.sub(r"_expanded(_ver\d+)?$", "", name)


def by_operator(names):
    groups = defaultdict(list)
    for name in names:
        node = cases()[unexpanded(name)].model.graph.node[-1]
        groups[f"{node.domain}.{node.op_type}".lstrip(".")].append(name)
    return dict(sorted(groups.items()))


def known_failures():
    lines = KNOWN_FAILURES.read_text().splitlines()
    return {line.split()[0] for line in lines if line.strip() and not line.startswith("#")}


def plain_value(value):
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _compare(got, want, case):
    """By the rules of ONNX's runner, which itself checks neither a sequence's length nor an empty value."""
    if want is None:
        assert got is None, f"expected an empty optional, but got a {type(got).__name__}"
    elif isinstance(want, list):
        assert isinstance(got, list), f"expected a sequence, but got a {type(got).__name__}"
        assert len(got) == len(want), f"expected {len(want)} values, but got {len(got)}"
        for pair in zip(got, want, strict=True):
            _compare(*pair, case)
    else:
        assert isinstance(got, np.ndarray), f"expected an array, but got a {type(got).__name__}"
        with np.errstate(all="ignore"):
            BackendTest.assert_similar_outputs([np.asarray(want)], [got], case.rtol, case.atol)


def run_case(name, device):
    case = cases()[name]
    try:
        prepared = backend.prepare(case.model, device)
        for inputs, expected in case.data_sets:
            results = prepared.run(plain_value(inputs))
            try:
                _compare(list(results), plain_value(expected), case)
            except AssertionError as error:
                return Outcome(WRONG, str(error))
    except NGraphError as error:
        return Outcome(REFUSED, re.sub(r"^<onnx model>:? ", "", str(error)))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Outcome(CRASHED, f"{Path(place.filename).name}:{place.lineno}: {error!r}")
    return Outcome(PASSED)


class Worker:
    """A process that runs cases in turn, so that one which kills it or hangs is known by name."""

    def __init__(self, device):
        self.connection, theirs = multiprocessing.Pipe()
        # Forked, since collecting the cases takes seconds.
        self._process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(theirs, device), daemon=True
        )
        self._process.start()
        theirs.close()

    def _serve(self, connection, device):
        self.connection.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        while True:
            connection.send(run_case(connection.recv(), device))

    def begin(self, name, seconds):
        self.name, self.deadline = name, time.monotonic() + seconds
        self.connection.send(name)

    def outcome(self):
        """None while it is still at work."""
        if not self.connection.poll():
            return Outcome(CRASHED, "it did not finish in time") if time.monotonic() > self.deadline else None
        try:
            return self.connection.recv()
        except EOFError:
            self._process.join()
            code = self._process.exitcode
            return Outcome(CRASHED, signal.strsignal(-code) if code < 0 else f"exit status {code}")

    def stop(self):
        self._process.kill()
        self._process.join()
        self.connection.close()


def run_cases(names, device, jobs, seconds):
    """Yield each name and its outcome, as they finish."""
    waiting, idle, busy = list(reversed(names)), [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(idle.pop() if idle else Worker(device))
                busy[-1].begin(waiting.pop(), seconds)
            wait([each.connection for each in busy], min(each.deadline for each in busy) - time.monotonic())
            for worker in list(busy):
                if outcome := worker.outcome():
                    busy.remove(worker)
                    if outcome.verdict == CRASHED:
                        worker.stop()
                    else:
                        idle.append(worker)
                    yield worker.name, outcome
    finally:
        for worker in (*idle, *busy):
            worker.stop()


def _opsets(operator):
    if not is_standard(operator):  # These are the versions of its own domain.
        newest = OTHER_DOMAINS.get(operator.rpartition(".")[0])
        return "-".join(map(str, sorted({1, newest}))) if newest else f"{OLDEST_OPSET}-{NEWEST_OPSET}"
    defined = [n for n in range(OLDEST_OPSET, NEWEST_OPSET + 1) if onnx.defs.has(operator, n)]
    current = [n for n in defined if not onnx.defs.get_schema(operator, n).deprecated]
    return "-".join(map(str, sorted({*current[:1], *current[-1:]})))


def table(outcomes):
    passed = {name for name, outcome in outcomes.items() if outcome.verdict == PASSED}
    lines = [
        "# ONNX operators",
        "",
        f"ngraph passes **{len(passed):,} of the {len(outcomes):,}** cases in the node suite of onnx "
        f"{onnx.__version__}, on the CPU.",
        "Each runs as it is, with every input fed and at its own tolerance. A refusal is no pass.",
        "A case that spells out an operator's function body counts under that operator.",
        "The suite has no cases for most operators of other domains, which are tested against ONNX Runtime.",
        "",
        "`make conformance` writes this page. "
        "`test/helpers/onnx_known_failures.txt` gives each failure's reason.",
        "",
        "| Operator | Opsets | Cases passed |",
        "|---|---|---|",
    ]
    untested = {schema.name: [] for schema in onnx.defs.get_all_schemas() if not schema.domain}
    untested |= {operator: [] for operator in TRANSLATIONS}
    for operator, names in sorted((untested | by_operator(outcomes)).items()):
        opsets = _opsets(operator) if is_supported(operator, NEWEST_OPSET) else "none"
        lines.append(f"| {operator} | {opsets} | {len(passed.intersection(names))} / {len(names)} |")
    return "\n".join([*lines, f"| **Total** | | **{len(passed):,} / {len(outcomes):,}** |", ""])


def _forget(names):
    lines = KNOWN_FAILURES.read_text().splitlines(keepends=True)
    KNOWN_FAILURES.write_text("".join(line for line in lines if not names.intersection(line.split()[:1])))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the names that this regex is found in")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda, cuda-emulator or reference")
    parser.add_argument("--jobs", type=int, default=default_threads(), help="default: one for each core")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for a case (default: 120)")
    parser.add_argument("--update", action="store_true", help="remove what now passes from the list")
    parser.add_argument("--verbose", action="store_true", help="print the known failures too")
    args = parser.parse_args(arguments)
    on_cpu = args.device == "cpu"
    if args.jobs < 1 or (args.update and not on_cpu):
        parser.error("--jobs must be at least 1" if args.jobs < 1 else "--update is for the cpu device")
    if not (names := [name for name in cases() if re.search(args.pattern, name)]):
        parser.error(f"no case matches {args.pattern!r}")

    known, outcomes, unexpected = known_failures(), {}, 0
    for name, outcome in run_cases(names, args.device, args.jobs, args.timeout):
        outcomes[name] = outcome
        is_news = outcome.verdict == CRASHED or (outcome.verdict != PASSED and name not in known)
        unexpected += is_news
        if is_news or (args.verbose and outcome.verdict != PASSED):
            print(name, outcome, flush=True)  # As a line of the list.

    stale = known - cases().keys()
    if on_cpu:  # The list is of the CPU's failures, which another device need not share.
        stale |= {name for name in known & outcomes.keys() if outcomes[name].verdict == PASSED}
    if args.update:
        _forget(stale)
    for name in sorted(stale):
        advice = "removed from the list" if args.update else "remove it from the list with --update"
        print(f"{name} no longer fails: {advice}", file=sys.stderr)
    if on_cpu and len(names) == len(cases()):
        TABLE.write_text(table(outcomes))
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)
    print(f"{len(names)} cases on {args.device}: {summary}; {unexpected} unexpected", file=sys.stderr)
    return 1 if unexpected or (stale and not args.update) else 0


if __name__ == "__main__":
    os.environ.setdefault("NGRAPH_VERIFY", "1")
    sys.exit(main())
