"""Analyses that the passes of the axes level share."""
