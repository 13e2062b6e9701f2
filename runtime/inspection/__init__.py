"""Tools that look inside a compiled program: the profiler, the viewer and the verifier."""
