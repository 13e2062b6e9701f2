"""Building loops-level IR for a GPU."""
