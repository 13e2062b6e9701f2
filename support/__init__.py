"""What every layer needs: errors, settings, symbolic lengths, element types and targets."""

import time

__all__: list[str] = []

IMPORTED_AT = time.time_ns()
"""Before any of the compiler was."""
