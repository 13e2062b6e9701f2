"""neon: layers, optimisers and training loops, built on the graph API."""

from ngraph.frontends.neon.axes import ax

__all__ = [
    "ax",
]
