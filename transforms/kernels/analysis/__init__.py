"""Analyses that the passes of the layout level share."""
