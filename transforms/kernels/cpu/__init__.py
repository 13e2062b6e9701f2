"""The passes that choose a CPU kernel's algorithm and schedule."""
