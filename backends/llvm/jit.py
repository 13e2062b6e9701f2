"""Machine code into this process."""

import ctypes
import mmap
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from ngraph.backends.llvm.locking import using_llvm

LIBRARIES_IN_A_JIT = 64
"""A JIT keeps 9 KB of each library that is dropped, for as long as it lasts."""

_library_numbers = count()


@lru_cache(1)
def _jit(generation: int) -> Any:
    """Its libraries share in owning it, so an old one goes with the last of them.

    JITLink keeps an object in one piece. The default linker maps code and constants apart, and aborts the
    process if they land over 2 GB from each other.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


class Library:
    """Object code, loaded for as long as this is alive."""

    def __init__(self, objects: Iterable[bytes], exports: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        with using_llvm():
            number = next(_library_numbers)
            self._tracker = builder.link(_jit(number // LIBRARIES_IN_A_JIT), f"ngraph{number}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])

    def keep_forever(self) -> None:
        self._tracker.detach()


_UNWRITTEN = r"^(\w+)-(\w+) r-.p .*/libllvmlite\.so\n(?:[A-Z].*\n)*?Anonymous: +0 kB"


@cache
def release_llvm_pages() -> None:
    """Linking leaves some 35 MB of LLVM's own file resident. Any page that is needed again comes back."""
    with suppress(OSError):  # Only Linux has this file.
        for span in re.findall(
            _UNWRITTEN, Path("/proc/self/smaps").read_text(errors="replace"), re.MULTILINE
        ):
            start, end = (int(address, 16) for address in span)
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
            )
