"""What runs a program: generated code, or the NumPy reference."""

__all__: list[str] = []
