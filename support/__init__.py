"""What every layer needs: errors, settings, element types, targets, files and the disk cache."""

import time

__all__: list[str] = []

IMPORTED_AT = time.time_ns()
"""The time at which ngraph was imported, taken before any of the compiler's modules was read."""
