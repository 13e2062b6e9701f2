"""Pictures of a compiled program: one HTML page, or dot."""

__all__: list[str] = []
