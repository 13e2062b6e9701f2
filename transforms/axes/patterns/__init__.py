"""Rewrite patterns that more than one pass applies."""
