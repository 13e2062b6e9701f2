"""Importers from other formats into the axes dialect."""

__all__: list[str] = []
