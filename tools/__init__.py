"""The ngraph and ngraph-opt commands."""

__all__: list[str] = []
