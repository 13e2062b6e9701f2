"""Kernel fusion, which mostly works by inlining a producer into its consumer."""
