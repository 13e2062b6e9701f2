"""Locks between threads and processes, each held on a file that exists only while it is in use."""

import sys

if sys.platform == "win32":
    from ngraph.support.platform.windows import holding_lock, remove_if_unlocked
else:
    from ngraph.support.platform.posix_locks import holding_lock, remove_if_unlocked

__all__ = ["holding_lock", "remove_if_unlocked"]
