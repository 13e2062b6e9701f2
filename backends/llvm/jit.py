"""Loading object code into this process, with LLVM's JIT linker."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm

from ngraph.backends.llvm.locking import using_llvm
from ngraph.support.targets import find_target

LIBRARIES_IN_A_JIT = 64
"""The number of libraries after which a new JIT starts, because a JIT keeps 9 KB of each dropped one."""

_library_numbers = count()


@lru_cache(1)
def _jit(generation: int) -> Any:
    """Return the JIT for one generation of libraries. They keep it alive, so an old JIT goes with its last.

    It uses JITLink, which keeps an object in one piece. The default linker maps code and constants apart,
    and aborts the process if they land over 2 GB from each other. Windows has only that linker, and so
    gets code that can reach any address.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=not find_target("host").is_windows)


class Library:
    """Some object files, which stay linked into this process for as long as this object lives."""

    def __init__(
        self, objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int] = {}
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with using_llvm():
            number = next(_library_numbers)
            self._tracker = builder.link(_jit(number // LIBRARIES_IN_A_JIT), f"ngraph{number}")

    def address(self, name: str) -> int:
        """Return the address of an exported symbol."""
        return int(self._tracker[name])

    def keep_forever(self) -> None:
        """Leave the code loaded even after this object is freed."""
        self._tracker.detach()
