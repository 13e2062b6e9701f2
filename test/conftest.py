import gc
import os
import shutil
import sys
import tempfile
import zlib
from dataclasses import replace

import graphs
import pytest
from hypothesis import HealthCheck, settings
from paths import HELPERS

import ngraph as ng
from ngraph.runtime.device_registry import DEVICES
from ngraph.support import targets
from ngraph.transforms import pipeline

os.environ["NGRAPH_VERIFY"] = "1"  # Which also keeps the CPU's programs from coming out of the cache.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # So that TensorFlow gives the same answers on every CPU.
# The scripts that tests start import the helpers too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(HELPERS)]))

settings.register_profile(
    "ngraph", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("ngraph")


def pytest_addoption(parser):
    default = "cpu,cuda-emulator:either"
    parser.addoption(
        "--devices", default=default, help=f"for the tests marked on_devices (default: {default})"
    )
    parser.addoption(
        "--verify-one-in", type=int, default=1, help="of so many tests, one verifies the IR after every pass"
    )
    parser.addoption(
        "--schedules-of", help="a target, to find the tests that count on this machine's vectors"
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "on_devices(one_in=1): run with each of --devices standing in for 'cpu'"
    )
    config.addinivalue_line("markers", "long: for `make conformance`, and not for `make test`")
    config.addinivalue_line("markers", "cpu_only: but not this test, which is about the CPU's own code")
    config.addinivalue_line("markers", "gpu_only: or not this one, which is about a GPU or the emulator")
    config.addinivalue_line("markers", "posix(reason): it needs something that Windows lacks")
    config.addinivalue_line("markers", "schedules_of(target): it checks figures that hold for this target")
    if not hasattr(config, "workerinput"):  # One cache for the run's workers, and not the user's own.
        folder = tempfile.TemporaryDirectory(prefix="ngraph-test-")
        config.add_cleanup(folder.cleanup)
        os.environ["NGRAPH_CACHE_DIR"] = folder.name


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    devices = metafunc.config.getoption("devices").split(",") if marked("on_devices") else ["cpu"]
    devices = [device for device in devices if not marked("gpu_only" if device == "cpu" else "cpu_only")]
    if "transformer" in metafunc.fixturenames and "cpu" in devices:
        devices.append("reference")
    if devices != ["cpu"]:
        metafunc.parametrize("device", devices, indirect=True)


def pytest_collection_modifyitems(items):
    """In the quick run, which takes either order of threads, only `one_in` some tests get the emulator."""

    def is_chosen(item):
        mark = item.get_closest_marker("on_devices")
        if not mark or "cuda-emulator:either" not in item.name:
            return True
        return zlib.adler32(item.nodeid.encode()) % mark.kwargs.get("one_in", 1) == 0

    items[:] = filter(is_chosen, items)


def pytest_runtest_setup(item):
    if sys.platform == "win32" and (mark := item.get_closest_marker("posix")):
        pytest.skip(f"needs {mark.args[0]}")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk every test and all that they imported.


@pytest.fixture(autouse=True)
def device(request, monkeypatch):
    """The device that answers to the name "cpu", and so is the default, in this test."""
    name, _, options = getattr(request, "param", "cpu").partition(":")
    if name == "cuda-emulator" and not shutil.which("g++"):
        pytest.skip("the emulator needs g++")
    if name != "cpu":
        monkeypatch.setitem(DEVICES, "cpu", DEVICES[name])
        monkeypatch.setattr(graphs, "DEVICE", name)
    if options == "either":  # Half of the tests take each order of threads.
        options = "reverse" if zlib.crc32(request.node.nodeid.encode()) % 2 else ""
    if options:
        monkeypatch.setenv("NGRAPH_EMULATOR", options)
    return name


@pytest.fixture(autouse=True)
def verifying(request, monkeypatch):
    """It takes a quarter of a test's time. The passes run in any case, and the results are checked."""
    if zlib.crc32(request.node.name.encode()) % request.config.getoption("verify_one_in"):
        monkeypatch.setattr(pipeline, "verifies_each_pass", lambda: False)


@pytest.fixture(autouse=True)
def schedules(request, monkeypatch):
    """The host keeps its instructions, and takes another target's vectors and cache."""
    mark = request.node.get_closest_marker("schedules_of")
    if name := mark.args[0] if mark else request.config.getoption("schedules_of"):
        host = targets.find_target("host")
        like = replace(targets.find_cpu(name), triple=host.triple, cpu=host.cpu, features=host.features)
        monkeypatch.setattr(targets, "_host", lambda: like)


@pytest.fixture
def transformer(device):
    with ng.transformers.make_transformer_factory(device)() as made:
        yield made
