"""The viewer, which draws a compiled program as one HTML page, or as a Graphviz file.

graph.py, fusion.py    build diagrams (diagram.py) of the graph and of the kernels
layout.py, dot.py      position a diagram with Graphviz, or write it in the dot language
memory.py              describes the memory plan
document.py            puts all that, as JSON, into the page whose scripts are in page/
"""

__all__: list[str] = []
