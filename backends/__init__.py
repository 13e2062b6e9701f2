"""The back ends, which run a program: as LLVM code, as CUDA, or in the NumPy reference interpreter."""

__all__: list[str] = []
