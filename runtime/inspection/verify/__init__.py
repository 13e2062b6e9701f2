"""Comparing a compiled program with the reference, and finding the op where they part."""
