"""The CPU device: compiling a program, caching its code, and calling it."""
