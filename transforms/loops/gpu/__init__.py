"""The builder of loops-level IR for a GPU."""
