"""The devices, by name. Each is imported when it is first used, so a GPU needs no LLVM."""

from collections.abc import Callable

from ngraph.runtime.devices import Device, HostDevice, ReferenceRunner


def _cpu() -> Device:
    from ngraph.runtime.cpu import CpuRunner

    return HostDevice(CpuRunner)


def _cuda() -> Device:
    from ngraph.backends.cuda.cupy_driver import CupyDriver
    from ngraph.runtime.cuda.device import CudaDevice

    return CudaDevice(CupyDriver())


def _cuda_emulator() -> Device:
    from ngraph.backends.cuda.emulator import Emulator
    from ngraph.runtime.cuda.device import CudaDevice

    return CudaDevice(Emulator())


DEVICES: dict[str, Callable[[], Device]] = {
    "cpu": _cpu,
    "cuda": _cuda,
    "gpu": _cuda,
    "cuda-emulator": _cuda_emulator,
    "reference": lambda: HostDevice(ReferenceRunner),
}
WITH_TF32 = ("cuda", "gpu", "cuda-emulator")
