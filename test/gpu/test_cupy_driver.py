"""The cupy driver's error messages and its calls into cupy, tested without a GPU.

The calls go to a fake cupy that runs them on the emulator. The fake may have only names that the installed
cupy has, and it checks each call against the signature that the installed one documents.
"""

import ctypes
import inspect
import re
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import Graph, relative_error

import ngraph as ng
from ngraph.backends.cuda import cupy_driver
from ngraph.backends.cuda.emulator import EmulatedArray, Emulator
from ngraph.support.third_party.cupy import Nvrtc

cupy = pytest.importorskip("cupy")
runtime = cupy.cuda.runtime


def small_model():
    g = Graph()
    y = g.apply("tanh", g.dot(g.input(N=20, F=16), g.weight(F=16, H=24), "F"))
    return g.model(g.gather(y, {"H": g.input(np.int32, K=3)})), g.feed()


def refusal(device="cuda"):
    """Return the message of the error that compiling for a device raises."""
    with pytest.raises(ng.NGraphError) as caught:
        ng.compile(small_model()[0], device=device)
    return str(caught.value)


@pytest.mark.parametrize("device", ["cuda", "gpu"])
def test_without_cupy(monkeypatch, device):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert re.search(r"needs cupy.*pip install '\.\[cuda\]'", refusal(device))
    with pytest.raises(ng.NGraphError, match="needs cupy"):
        ng.transformers.make_transformer_factory(device)()


@pytest.mark.parametrize(
    ("version", "found"), [(0, "none is installed"), (12040, "the one here is for CUDA 12")]
)
def test_without_a_driver(monkeypatch, version, found):
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: version)
    assert f"needs an NVIDIA driver for CUDA 13, and {found}; get it from" in refusal()


@pytest.mark.parametrize(
    ("status", "message"), [(100, "needs a GPU, and the driver finds none"), (999, "cannot start")]
)
def test_without_a_gpu(monkeypatch, status, message):
    def count():
        raise runtime.CUDARuntimeError(status)

    monkeypatch.setattr(runtime, "driverGetVersion", lambda: 13000)
    monkeypatch.setattr(runtime, "getDeviceCount", count)
    assert message in refusal()


def signature(real):
    """Return a function's signature. A Cython function has it in its docstring's first line, with C types."""
    try:
        return inspect.signature(real)
    except ValueError:
        listed = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", real.__doc__.splitlines()[0])[1]
        names = re.sub(r"(^|, )(?:[\w.]+ )+", r"\1", listed)
        return inspect.signature(eval(f"lambda {names}: None"))


def checked_against(real, stand_in):
    """Return `stand_in`, wrapped so that it refuses arguments that `real` would not take."""

    def call(*positional, **named):
        signature(real).bind(*positional, **named)
        return stand_in(*positional, **named)

    return call


def checked_method(real, stand_in):
    """Return `stand_in`, which takes no `self`, checked against the unbound method `real`."""
    checked = checked_against(real, lambda _self, *positional, **named: stand_in(*positional, **named))
    return partial(checked, None)


class Fake:
    """An object with some of the members of a real module, class or object. It is also a context manager."""

    def __init__(self, real, **members):
        for name, member in members.items():
            real_member = getattr(real, name)
            if inspect.isfunction(member) and not inspect.isclass(real_member):
                check = checked_method if inspect.isclass(real) else checked_against
                member = check(real_member, member)
            setattr(self, name, member)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class Array(EmulatedArray):
    """The fake's `cupy.ndarray`."""

    @property
    def data(self):
        return Fake(cupy.cuda.MemoryPointer, ptr=self.ctypes.data)

    def __dlpack_device__(self):
        return 2, 0


@pytest.fixture
def events(monkeypatch):
    """Put the fake in cupy's place, and return the list in which it logs launches, graphs and waits."""
    emulator = Emulator()
    events = []
    sources = {}  # The CUDA source of each cubin, by its path.
    captures = []  # A list of launches for each stream capture that is open.

    def cubin_file(source, architecture, real=cupy_driver.cubin_file):
        path = real(source, architecture)
        sources[str(path)] = source
        return path

    def raw_module(*, path):
        signature(cupy.RawModule).bind(path=path)
        kernels = emulator.load(sources[path], re.findall(r"__global__ .*?\) (k_\w+)", sources[path]))

        def launch(name, grid, block, args):
            assert all(type(x) is np.int64 for x in args)
            assert type(args) is type(grid) is type(block) is tuple
            events.append("launch")
            run = partial(kernels[name], *grid, *block, [int(x) for x in args])
            if captures:
                captures[-1].append(run)
            else:
                run()

        def get_function(name):
            return checked_method(cupy.RawKernel.__call__, partial(launch, name))

        return Fake(cupy.RawModule, get_function=get_function)

    def end_capture():
        launches = captures.pop()

        def launch_graph():
            events.append("graph")
            for run in launches:
                run()

        return Fake(cupy.cuda.Graph, launch=launch_graph)

    def stream(*, non_blocking):
        assert non_blocking and "non_blocking (bool)" in cupy.cuda.Stream.__doc__
        return Fake(cupy.cuda.Stream, begin_capture=lambda: captures.append([]), end_capture=end_capture)

    def copy(destination, source, size, kind, stream):
        assert not captures and kind in (runtime.memcpyHostToDevice, runtime.memcpyDeviceToHost)
        ctypes.memmove(destination, source, size)

    fake_runtime = Fake(
        runtime,
        driverGetVersion=lambda: 13000,
        runtimeGetVersion=lambda: 13000,
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        memcpyAsync=copy,
        memcpyHostToDevice=runtime.memcpyHostToDevice,
        memcpyDeviceToHost=runtime.memcpyDeviceToHost,
        CUDARuntimeError=runtime.CUDARuntimeError,
    )
    current_stream = Fake(cupy.cuda.Stream.null, ptr=0)
    current_stream.synchronize = checked_method(cupy.cuda.Stream.synchronize, lambda: events.append("wait"))
    fake_cuda = Fake(
        cupy.cuda,
        runtime=fake_runtime,
        driver=cupy.cuda.driver,
        Device=lambda _: Fake(cupy.cuda.Device, compute_capability="90"),
        Stream=stream,
        get_current_stream=lambda: current_stream,
    )
    fake_cupy = Fake(
        cupy,
        cuda=fake_cuda,
        RawModule=raw_module,
        empty=lambda shape, dtype: emulator.empty(shape, dtype).view(Array),
        ndarray=Array,
        from_dlpack=lambda value: value.array,
    )
    Nvrtc().version()  # Loading the library takes the real cupy.
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setattr(cupy_driver, "cubin_file", cubin_file)
    return events


def test_a_model_runs_through_the_layer(events):
    model, feed = small_model()
    compiled = ng.compile(model, device="cuda")
    (want,) = ng.compile(model, device="reference")(*feed)
    for launched in (["launch", "launch"], ["launch", "launch", "graph"], ["graph"]):
        events.clear()
        assert relative_error(compiled(*feed)[0], want) < 1e-5
        assert [event for event in events if event != "wait"] == launched and events[-1] == "wait"


def test_arrays_of_cupy_and_of_dlpack_stay_on_the_device(events):
    model, (x, ids) = small_model()
    compiled = ng.compile(model, device="cuda")
    foreign = SimpleNamespace(array=x.view(Array), __dlpack_device__=lambda: (2, 0))
    for given in (x.view(Array), foreign):
        (got,) = compiled(given, ids)
        assert type(got) is Array
        np.testing.assert_array_equal(np.asarray(got), compiled(x, ids)[0])
    foreign.__dlpack_device__ = lambda: (2, 1)
    with pytest.raises(ng.NGraphError, match="input 'input0': it is on GPU 1, and the model on GPU 0"):
        compiled(foreign, ids)


def test_an_error_of_the_gpu_is_one_of_ours(events, monkeypatch):
    def fail():
        raise runtime.CUDARuntimeError(700)

    model, feed = small_model()
    compiled = ng.compile(model, device="cuda")
    monkeypatch.setattr(sys.modules["cupy"].cuda.get_current_stream(), "synchronize", fail)
    with pytest.raises(ng.NGraphError, match="the GPU reports an error: cudaErrorIllegalAddress"):
        compiled(*feed)
    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)
