"""What the passes that write loops-level IR share."""

__all__: list[str] = []
