"""The passes that choose a GPU kernel's schedule."""
