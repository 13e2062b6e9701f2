"""Comparing a compiled program with the reference, and finding the first op at which they differ."""
