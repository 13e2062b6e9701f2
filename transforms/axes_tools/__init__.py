"""What the passes of the axes level share: matching, replacing, and knowing what is constant."""

__all__: list[str] = []
