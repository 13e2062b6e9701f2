"""The grid of threads of each kind of GPU kernel."""
