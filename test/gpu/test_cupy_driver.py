"""The thin layer over cupy, which no test here can run on a GPU: its messages, and its calls.

For the calls, the emulator stands behind a cupy that has only the names of the installed one, and that holds
each call to the signature that the installed one documents.
"""

import ctypes
import inspect
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import Graph, relative_error

import ngraph as ng
from ngraph.backends.cuda import cupy_driver
from ngraph.backends.cuda.emulator import EmulatedArray, Emulator

cupy = pytest.importorskip("cupy")
runtime = cupy.cuda.runtime


def small_model():
    g = Graph()
    y = g.apply("tanh", g.dot(g.input(N=20, F=16), g.weight(F=16, H=24), "F"))
    return g.model(g.gather(y, {"H": g.input(np.int32, K=3)})), g.feed()


def refusal(device="cuda"):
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
    """Compiled functions give theirs in the first line of their documentation, with C types."""
    try:
        return inspect.signature(real)
    except ValueError:
        listed = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", real.__doc__.splitlines()[0])[1]
        names = re.sub(r"(^|, )(?:[\w.]+ )+", r"\1", listed)
        return inspect.signature(eval(f"lambda {names}: None"))


def held_to(real, stand_in):
    def call(*positional, **named):
        signature(real).bind(*positional, **named)
        return stand_in(*positional, **named)

    return call


def like(real, **members):
    """An object with some of the real one's members, whose methods take what the real ones take."""
    made = type("StandIn", (), {"__enter__": members.pop("enter", None), "__exit__": lambda *_: None})()
    for name, member in members.items():
        theirs = getattr(real, name)
        if inspect.isfunction(member) and not inspect.isclass(theirs):
            checked = held_to(
                theirs, lambda *args, member=member, **named: member(*args[inspect.isclass(real) :], **named)
            )
            member = checked.__get__(made) if inspect.isclass(real) else checked
        setattr(made, name, member)
    return made


class Array(EmulatedArray):
    data = property(lambda self: like(cupy.cuda.MemoryPointer, ptr=self.ctypes.data))

    def __dlpack_device__(self):
        return 2, 0


@pytest.fixture
def events(monkeypatch):
    """Puts the stand-in in cupy's place, and gives the list of what it is asked to do."""
    emulator, events, sources, captured = Emulator(), [], {}, []

    def cubin_file(source, architecture, real=cupy_driver.cubin_file):
        sources[str(path := real(source, architecture))] = source
        return path

    def module(*, path):
        signature(cupy.RawModule).bind(path=path)
        kernels = emulator.load(sources[path], re.findall(r"__global__ .*?\) (k_\w+)", sources[path]))

        def launch(name, grid, block, args):
            assert all(type(x) is np.int64 for x in args) and type(args) is type(grid) is type(block) is tuple
            events.append("launch")
            run = lambda: kernels[name](*grid, *block, [int(x) for x in args])  # noqa: E731
            return captured[-1].append(run) if captured else run()

        def get_function(name):
            checked = held_to(cupy.RawKernel.__call__, lambda _, *args: launch(name, *args))
            return lambda *args: checked(None, *args)

        return like(cupy.RawModule, get_function=get_function)

    def end_capture():
        launches = captured.pop()
        return like(cupy.cuda.Graph, launch=lambda: events.append("graph") or [run() for run in launches])

    def stream(*, non_blocking):
        assert non_blocking and "non_blocking (bool)" in cupy.cuda.Stream.__doc__
        methods = {"begin_capture": lambda: captured.append([]), "end_capture": end_capture}
        return like(cupy.cuda.Stream, enter=lambda self: self, **methods)

    def copy(destination, source, size, kind, stream):
        assert not captured and kind in (runtime.memcpyHostToDevice, runtime.memcpyDeviceToHost)
        ctypes.memmove(destination, source, size)

    kept = ("CUDARuntimeError", "memcpyHostToDevice", "memcpyDeviceToHost")
    versions = {"driverGetVersion": lambda: 13000, "runtimeGetVersion": lambda: 13000}
    calls = versions | {"getDeviceCount": lambda: 1, "getDevice": lambda: 0, "memcpyAsync": copy}
    current = like(cupy.cuda.Stream.null, ptr=0)
    current.synchronize = like(cupy.cuda.Stream, synchronize=lambda: events.append("wait")).synchronize
    cuda = like(
        cupy.cuda,
        runtime=like(runtime, **calls, **{name: getattr(runtime, name) for name in kept}),
        driver=cupy.cuda.driver,
        Device=lambda _: like(cupy.cuda.Device, enter=lambda self: self, compute_capability="90"),
        Stream=stream,
        get_current_stream=lambda: current,
    )
    empty = lambda shape, dtype: emulator.empty(shape, dtype).view(Array)  # noqa: E731
    foreign = lambda value: value.array  # noqa: E731
    monkeypatch.setitem(
        sys.modules,
        "cupy",
        like(cupy, cuda=cuda, RawModule=module, empty=empty, ndarray=Array, from_dlpack=foreign),
    )
    monkeypatch.setattr(cupy_driver, "cubin_file", cubin_file)

    return events


def test_a_model_runs_through_the_layer(events):
    model, feed = small_model()
    compiled, (want,) = ng.compile(model, device="cuda"), ng.compile(model, device="reference")(*feed)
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
