"""The C API. ngraph.h declares it, and ngraph.c passes each call through `binding` to `functions`."""
