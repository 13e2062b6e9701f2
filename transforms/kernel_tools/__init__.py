"""What the passes of the layout level share: building, editing and understanding kernels."""

__all__: list[str] = []
