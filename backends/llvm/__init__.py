"""The CPU back end: loops-level IR to LLVM IR to machine code."""

__all__: list[str] = []
