"""Models, executables and the devices that run them."""

__all__: list[str] = []
