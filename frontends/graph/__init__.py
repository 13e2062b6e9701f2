"""The graph API: ops that users build in Python, and their capture as axes-level IR.

`nodes.Op` is a node of the graph, and `capture.Capture` turns a graph into a program. Most other modules
each define a family of ops. `ngraph` exports the public names.

A member of `Op` or `Axis` whose name starts with an underscore is hidden from users, but is shared with
the rest of this package and with the code that is built on it.
"""

__all__: list[str] = []
