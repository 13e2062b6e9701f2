"""Symbolic integers, for dynamic dimensions and index maps. Nothing here imports xDSL."""
