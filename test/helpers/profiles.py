"""Making small models with named nodes, and profiling them."""

import sys

import pytest
from onnx_models import node

import ngraph as ng
from ngraph.runtime.inspection.profile import profiler
from ngraph.runtime.inspection.profile.roofline import Roofline


@pytest.fixture(autouse=True)
def with_a_known_roofline(monkeypatch):
    """Replace the measured roofline, which is slow to get and varies, with a fixed one."""
    monkeypatch.setattr(profiler, "cpu_roofline", lambda threads: Roofline(1e11, {2**15: 1e11, 2**28: 1e10}))


def profiled(source, inputs=None, **options):
    return ng.profile(source, inputs, seconds=0, **options)


def here():
    """Return the caller's file and line, as a profile names a source."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def nodes_of(kernel):
    """Return the names of the ONNX nodes that a kernel comes from."""
    return [source.split("'")[1] for source in kernel.sources]


def named(operator, inputs, output, **attributes):
    """Return an ONNX node that is named after its output."""
    made = node(operator, inputs, output, **attributes)
    made.name = output
    return made
