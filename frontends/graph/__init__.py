"""The graph API: ops made in Python, and their capture as axes-level IR. `ngraph` offers the public names."""

__all__: list[str] = []
