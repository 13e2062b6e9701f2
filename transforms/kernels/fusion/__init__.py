"""Kernel fusion. Every pass here works by inlining a producer into its consumer."""
