"""Only support/platform uses what differs between operating systems, so a port touches that folder alone."""

import ast
import re
import tomllib
from dataclasses import replace

import pytest
from paths import ROOT

from ngraph.backends.llvm.context import read_llvm_sources
from ngraph.backends.llvm.emitter import emit
from ngraph.backends.llvm.machine import to_object
from ngraph.dialects.text.io import parse
from ngraph.support.targets import find_target
from ngraph.transforms import pipeline

PLATFORM = ROOT / "support" / "platform"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SOURCE_FOLDERS = sorted(PROJECT["tool"]["setuptools"]["package-dir"].values())

MODULES = {"fcntl", "grp", "msvcrt", "platform", "pwd", "resource", "select", "signal", "termios", "winreg"}
MODULE_MEMBERS = re.compile(
    r"os\.O_(?!RDONLY|WRONLY|RDWR|APPEND|CREAT|EXCL|TRUNC)\w+"  # Every system has those flags.
    r"|os\.(sched_\w+|get\w*[ug]id|f?ch(mod|own)|umask|f(data)?sync|p(read|write)|[gs]et_blocking|mkfifo"
    r"|fork|register_at_fork|kill|killpg|waitpid|sysconf|uname|name)"
    r"|sys\.platform"
    r"|mmap\.(MAP|PROT|MADV)_\w+"
)
ATTRIBUTES = {"chmod", "madvise", "st_ctime", "st_ctime_ns", "st_gid", "st_uid"}
"""The methods and fields that count whatever object they belong to."""
SYSTEM_PATH = re.compile(r"(?<![\w./])/(bin|dev|etc|proc|sys)\b")


def facilities_in(source):
    """Return the line number and the text of each use of an operating system's facility."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [(node.lineno, ast.unparse(node)) for node in nodes if is_facility(node, node in docstrings)]


def is_facility(node, is_docstring):
    match node:
        case ast.Import(names=names):
            return any(alias.name in MODULES for alias in names)
        case ast.ImportFrom(module=module, names=names):
            return module in MODULES or any(MODULE_MEMBERS.fullmatch(f"{module}.{x.name}") for x in names)
        case ast.Attribute(attr=attribute) if attribute in ATTRIBUTES:
            return True
        case ast.Attribute(value=ast.Name(id=module), attr=attribute):
            return bool(MODULE_MEMBERS.fullmatch(f"{module}.{attribute}"))
        case ast.Call(func=ast.Attribute(attr="CDLL") | ast.Name(id="CDLL"), args=[ast.Constant(value=None)]):
            return True  # This opens the C library, on Unix only.
        case ast.Constant(value=str(text)):
            return not is_docstring and bool(SYSTEM_PATH.search(text))
    return False


@pytest.mark.parametrize("folder", SOURCE_FOLDERS)
def test_only_the_platform_package_depends_on_the_operating_system(folder):
    uses = []
    for path in sorted((ROOT / folder).rglob("*.py")):
        if not path.is_relative_to(PLATFORM):
            for line, text in facilities_in(path.read_text(encoding="utf-8")):
                uses.append(f"{path.relative_to(ROOT)}:{line}: {text}")
    assert not uses, "move these into support/platform:\n" + "\n".join(uses)


@pytest.mark.parametrize(
    "source",
    [
        "import fcntl",
        "from signal import SIGINT",
        "from os import fsync",
        "os.open(path, os.O_NOFOLLOW)",
        "os.sched_getaffinity(0)",
        "path.stat().st_uid",
        "ctypes.CDLL(None)",
        "open(f'/proc/{pid}/stat')",
    ],
)
def test_each_kind_of_use_is_found(source):
    assert len(facilities_in(source)) == 1


@pytest.mark.parametrize(
    ("name", "triple", "system"),
    [("aarch64", "arm64-apple-darwin23", "libc"), ("x86-64-v3", "x86_64-pc-windows-msvc-elf", "windows")],
)
def test_the_runtime_and_a_network_compile_for_other_systems(name, triple, system):
    target = replace(find_target(name), triple=triple)
    module = parse((ROOT / "examples" / "digits.mlir").read_text(), "<text>")
    pipeline.run(pipeline.CpuPipeline.passes, module, name)
    runtime = read_llvm_sources([system, "arenas", "pool", "python"], target, MONOTONIC_CLOCK=6)
    magic = b"\x7fELF" if target.is_windows else b"\xcf\xfa\xed\xfe"
    assert [to_object(source, target)[:4] for source in (runtime, emit(module, target).source)] == [magic] * 2


def test_portable_code_is_let_through():
    assert not facilities_in('"""It reads /proc."""\nos.replace(a, b)\nurl = "https://example.org/dev/x"')
