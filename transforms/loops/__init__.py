"""The builders and passes of the loops level."""
