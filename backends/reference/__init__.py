"""The reference device: axes-level IR interpreted with NumPy."""

__all__: list[str] = []
