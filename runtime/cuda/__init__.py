"""The CUDA devices: all that happens between a call and the driver, for a GPU and for the emulator alike."""

__all__: list[str] = []
