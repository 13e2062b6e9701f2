"""The loop nests of each kind of CPU kernel."""
