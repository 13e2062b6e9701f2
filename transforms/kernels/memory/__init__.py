"""Bufferization and memory planning: from tensor values to offsets in one arena."""
