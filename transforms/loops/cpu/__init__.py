"""The passes of the loops level that serve only the CPU."""
