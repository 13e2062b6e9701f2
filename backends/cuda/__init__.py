"""The CUDA back end: loops-level IR to CUDA C++, and the two drivers that compile and launch it."""

__all__: list[str] = []
