"""Layout assignment: choosing how each tensor lies in memory."""
