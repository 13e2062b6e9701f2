"""The passes, one to a file. pipeline.py puts them in order."""

__all__: list[str] = []
