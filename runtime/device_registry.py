"""The devices, by name. Each is imported when it is first used, so a GPU needs no LLVM."""

from collections.abc import Callable

from ngraph.runtime.devices import Device, HostDevice


def _cpu() -> Device:
    from ngraph.runtime.cpu.program_cache import runner_for

    return HostDevice(runner_for)


def _reference() -> Device:
    from ngraph.runtime.reference import ReferenceRunner

    return HostDevice(ReferenceRunner)


def _cuda() -> Device:
    from ngraph.backends.cuda.cupy_driver import CupyDriver
    from ngraph.runtime.cuda.device import CudaDevice

    return CudaDevice(CupyDriver())


def _cuda_emulator() -> Device:
    from ngraph.backends.cuda.emulator import Emulator
    from ngraph.runtime.cuda.device import CudaDevice

    return CudaDevice(Emulator())


def _hetr() -> Device:
    from ngraph.runtime.mpi.device import MpiDevice

    return MpiDevice()


DEVICES: dict[str, Callable[[], Device]] = {
    "cpu": _cpu,
    "cuda": _cuda,
    "gpu": _cuda,
    "cuda-emulator": _cuda_emulator,
    "reference": _reference,
    "hetr": _hetr,
}
"""The function that opens each device. "hetr", Nervana Graph's heterogeneous transformer, uses MPI ranks."""
TF32_DEVICES = ("cuda", "gpu", "cuda-emulator", "hetr")
"""The devices that accept `precision="tf32"`."""
