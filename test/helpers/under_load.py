"""Scenarios for test_load.py that need a process of their own. The argument names one."""

import atexit
import ctypes
import faulthandler
import gc
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np

import ngraph as ng

ROUNDS = int(os.environ.get("LOAD_ROUNDS", "1"))
X = np.ones(2**18, np.float32)


def scaling(factor):
    """Return the IR of a function that multiplies by `factor`. On `X` it has enough work for two threads."""
    tensor = "!axes.tensor<N:?, f32>"
    return f"""func.func @f(%x: {tensor}) -> {tensor} {{
      %c = axes.constant {factor:.1f} : !axes.tensor<f32>
      %y = axes.mul %x, %c : {tensor}
      func.return %y : {tensor}
    }}"""


def compile_and_call(factor):
    assert (ng.compile(scaling(factor), threads=2)(X)[0] == factor).all()
    return factor


def for_ever(*works):
    """Start a daemon thread for each function, which calls it with 0, 1, 2 and so on."""

    def repeat(work):
        for number in count():
            work(number)

    for work in works:
        threading.Thread(target=repeat, args=(work,), daemon=True).start()


def in_child(work):
    """Call a function in a forked child, and fail if that fails or takes over a minute."""
    child = os.fork()
    if child == 0:
        try:
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    for _ in range(6000):
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            assert status == 0, status
            return
        time.sleep(0.01)
    os.kill(child, signal.SIGKILL)
    raise TimeoutError("the child hangs")


def forks():
    """Fork while other threads compile, call, update variables and build graphs."""
    for_ever(compile_and_call)
    time.sleep(0.1)
    in_child(lambda: compile_and_call(-1))  # The other thread is still importing the compiler.

    double = ng.compile(scaling(2), threads=2)
    transformer = ng.transformers.make_transformer()
    total = ng.variable([ng.make_axis(2**20)], initial_value=0)
    step = transformer.computation(ng.assign(total, total + 1))

    def check():
        assert gc.isenabled() and (double(X)[0] == 2).all()
        step()
        assert len(set(transformer.get_tensor_view_value(total)[::999])) == 1
        compile_and_call(-2)

    for_ever(lambda _: double(X), lambda _: step(), lambda n: ng.sum(ng.placeholder([ng.make_axis(n)])))
    for _ in range(3 * ROUNDS):
        time.sleep(0.05)
        in_child(check)


def pools():
    """Compile in `multiprocessing` workers, under each start method."""
    compile_and_call(3)
    fork_while_llvm_is_held()
    for method in ("fork", "forkserver", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(compile_and_call, [4]) == 4
            with suppress(ng.NGraphError):
                pool.apply(ng.compile, [scaling(3)], {"threads": 0})
                raise AssertionError("an error did not come back")


def fork_while_llvm_is_held():
    """Fork while another thread holds llvmlite's lock, as one does that drops an executable."""
    from llvmlite.binding import ffi

    def hold():
        with ffi.lib._lock:
            held.set()
            time.sleep(0.3)

    held = threading.Event()
    threading.Thread(target=hold).start()
    held.wait()
    in_child(lambda: compile_and_call(2))


def exits():
    """Exit as a script does, with daemon threads in mid-call and mid-compile."""
    inside = []  # It has an item for each thread that is inside LLVM.

    @atexit.register  # Hooks run in reverse order, so this runs after the one that the import registers.
    def report_daemons():
        if inside:
            print("a daemon is left inside LLVM", file=sys.stderr)

    from ngraph.backends.llvm import machine

    def slowly(*arguments, real=machine.emit_object_unlocked):
        inside.append(True)
        time.sleep(0.1)
        code = real(*arguments)
        inside.pop()
        return code

    double = ng.compile(scaling(2), threads=2)
    for _ in range(ROUNDS):
        child = os.fork()
        if child == 0:
            machine.emit_object_unlocked = slowly
            for_ever(lambda _: double(X), lambda _: double(X), lambda _: compile_and_call(os.getpid()))
            while not inside:
                time.sleep(0.01)
            sys.exit()
        _, status = os.waitpid(child, 0)
        assert status == 0

    def outlive():
        threading.main_thread().join()
        compile_and_call(-5)

    threading.Thread(target=outlive).start()


def no_threads():
    """Compile and call where no thread can start, since each would get a stack larger than any memory."""
    libc = ctypes.CDLL(None)
    attributes = ctypes.create_string_buffer(128)
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(2**62))
    assert libc.pthread_setattr_default_np(attributes) == 0
    with suppress(RuntimeError):
        threading.Thread().start()
        raise AssertionError("a thread started")
    before = os.listdir("/proc/self/task")
    values = np.arange(2**20, dtype=np.float32)
    axis = ng.make_axis(len(values))
    x = ng.placeholder([axis])
    for _ in range(2):  # The second compile hashes the cached weights, which also asks for threads.
        transformer = ng.transformers.make_transformer_factory("cpu", threads=4)()
        assert (transformer.computation(x + ng.constant(values, [axis]), x)(values) == 2 * values).all()
    assert os.listdir("/proc/self/task") == before
    assert ".weights" in {path.suffix for path in Path(os.environ["NGRAPH_CACHE_DIR"]).glob("*/*")}


def far_holes():
    """Link code when the next free pages lie 4 GB apart, as they may once large arrays have come and gone."""
    from ngraph.runtime.cpu import machine_code

    page = mmap.PAGESIZE
    step = 2**32
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.munmap.argtypes = [ctypes.c_ssize_t, ctypes.c_ssize_t]

    def reserve(size):
        return libc.mmap(
            None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, ctypes.c_long()
        )

    compile_and_call(2)
    machine_code.PART_OPS = 1  # One object file then calls another.
    for pages in (1, 2, 3, 4):
        start = reserve(16 * step)
        assert start > 0
        # Fill every gap above the region, and then punch a small hole in it at each step.
        for size in (2**24, 2**18, page):
            while reserve(size) > start:
                pass
        for hole in range(start + step, start + 16 * step, step):
            libc.munmap(hole, pages * page)
        compile_and_call(2 + pages)


if __name__ == "__main__":
    if sys.argv[1] != "exits":  # That scenario's children would wait for the watchdog's thread.
        faulthandler.dump_traceback_later(100 * ROUNDS, exit=True)
    globals()[sys.argv[1]]()
