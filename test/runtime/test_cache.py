"""The disk cache's store, and the version of the compiler that goes into its keys."""

import errno
import os
import shutil
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from paths import ROOT

from ngraph.support import hashing
from ngraph.support.cache import store, versions


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    """Give each test a cache of its own, and return the folder of its entries."""
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "code"


@pytest.fixture
def small_blocks(monkeypatch):
    for module in (store, hashing):
        monkeypatch.setattr(module, "BLOCK_BYTES", 4)


def keep(key, content):
    """Return the path of the entry for a key, which gets this content if it is new."""
    return store.cached_file([key], ".bin", lambda: content)


def overwrite(path, content):
    path.chmod(0o600)
    path.write_bytes(content)


@pytest.mark.posix("file modes")
def test_an_entry_is_made_once_in_a_private_folder(folder):
    assert keep("a", b"first") == keep("a", b"second") != keep("b", b"first")
    assert keep("a", b"second").read_bytes() == b"first"
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {entry.stat().st_mode & 0o777 for entry in folder.iterdir()} == {0o400}


@pytest.mark.parametrize("damage", [b"", b"firs", b"fIrst"])
def test_a_damaged_entry_is_made_again(damage):
    overwrite(keep("a", b"first"), damage)
    assert keep("a", b"first").read_bytes() == b"first"


@pytest.mark.posix("access times, which Wine does not keep")
def test_the_entries_that_were_used_longest_ago_go_first(monkeypatch):
    monkeypatch.setattr(store, "cache_bytes", lambda: 25)
    old = keep("a", bytes(10))
    older = keep("b", bytes(10))
    os.utime(old, (2, 2))
    os.utime(older, (1, 1))
    keep("b", b"")  # This uses the older entry again.
    new = keep("c", bytes(10))
    assert [path.exists() for path in (old, older, new)] == [False, True, True]
    assert keep("d", bytes(100)).exists()


def test_an_entry_that_vanishes_does_not_stop_the_eviction(monkeypatch, folder):
    monkeypatch.setattr(store, "cache_bytes", lambda: 15)
    old = keep("a", bytes(10))
    (folder / f"{0:032}-1-{0:032}.bin").symlink_to("nowhere")
    keep("b", bytes(10))
    assert not old.exists()


@pytest.mark.posix("file modes")
def test_a_folder_that_others_can_write_is_not_used(folder):
    planted = keep("a", b"theirs")
    folder.chmod(0o777)
    ours = keep("a", b"ours")
    assert ours.read_bytes() == b"ours" and ours.parent != planted.parent


def test_it_works_where_no_folder_can_be_made(folder):
    folder.parent.write_text("a file is in the way")
    assert keep("elsewhere", b"first").read_bytes() == b"first"


def test_parts_are_joined_across_blocks(small_blocks):
    for parts in ([b"abc", b"", b"defghijkl", b"m"], [b"abcd", b"efgh"], [b"a"]):
        store.store_entry([repr(parts)], ".bin", parts)
        assert store.fetch_entry([repr(parts)], ".bin")[:] == b"".join(parts)


@pytest.mark.parametrize("damaged", [b"Abcdefghi", b"abcdeFghi", b"abcdefghI", b"efghabcdi"])
def test_every_block_is_checked(damaged, small_blocks):
    overwrite(keep("a", b"abcdefghi"), damaged)
    assert store.fetch_entry(["a"], ".bin") is None


@pytest.mark.posix("to delete a mapped file")
def test_a_mapped_entry_outlives_its_eviction(monkeypatch):
    monkeypatch.setattr(store, "MAX_ENTRIES", 1)
    path = keep("a", b"first")
    mapped = store.fetch_entry(["a"], ".bin")
    keep("b", b"second")
    assert not path.exists() and mapped[:] == b"first"


def test_what_a_killed_writer_left_is_never_read_and_is_removed(folder):
    script = """
import os
from ngraph.support.cache import store

def die_after_one_block(parts, real=store._in_blocks):
    yield next(real(parts))
    os._exit(9)

store._in_blocks = die_after_one_block
store.store_entry(["a"], ".bin", [bytes(2**22)])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    (left,) = folder.glob(".*.partial")
    assert left.stat().st_size == 2**21 and store.fetch_entry(["a"], ".bin") is None
    assert [keep("b", b"second")] == list(folder.iterdir())


@pytest.mark.posix("a limit on file sizes")
def test_a_full_disk_leaves_nothing_behind(folder):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
    try:
        kept = store.store_entry(["a"], ".bin", [b"first", b"second"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert kept is None and not list(folder.iterdir())


def test_the_users_own_files_are_never_evicted(monkeypatch, folder):
    monkeypatch.setattr(store, "MAX_ENTRIES", 1)
    folder.mkdir(0o700, parents=True)
    (folder / "thesis.py").write_text("print()")
    keep("a", b"first")
    assert {keep("b", b"second"), folder / "thesis.py"} == set(folder.iterdir())


def test_the_entry_that_was_kept_last_is_found():
    for number in range(8):
        os.utime(store.store_entry(["a"], ".bin", [bytes([number])]), (number, number))
        assert store.fetch_entry(["a"], ".bin")[:] == bytes([number])


def test_swapped_entries_are_not_used():
    first = keep("a", b"first")
    second = keep("b", b"other")
    overwrite(first, b"other")
    overwrite(second, b"first")
    assert store.fetch_entry(["a"], ".bin") is store.fetch_entry(["b"], ".bin") is None


@pytest.mark.posix("file modes")
def test_an_entry_that_others_can_write_is_not_used():
    keep("a", b"first").chmod(0o666)
    assert store.fetch_entry(["a"], ".bin") is None


@pytest.mark.posix("a user without a home")
def test_nothing_is_kept_without_a_home(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NGRAPH_CACHE_DIR")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert store.store_entry(["a"], ".bin", [b"first"]) is None
    assert keep("homeless", b"first").read_bytes() == b"first"
    assert not list(tmp_path.iterdir())


def test_a_read_only_cache_is_still_read(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    keep("a", b"first")
    monkeypatch.setattr(os, "utime", refuse)
    assert store.fetch_entry(["a"], ".bin")[:] == b"first"


def test_writers_and_evictions_at_once_give_whole_entries_or_none(monkeypatch):
    monkeypatch.setattr(store, "MAX_ENTRIES", 3)

    def work(number):
        key = [str(number % 4)]
        content = bytes([number % 4]) * 300_000
        store.store_entry(key, ".bin", [content])
        found = store.fetch_entry(key, ".bin")
        return None if found is None else found[:] == content

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(100))) - {None} == {True}


LAYOUTS = {
    "installed": {"package": "site/ngraph", "subpackages": "site/ngraph"},
    "clone": {"package": "clone/ngraph", "subpackages": "clone"},
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(params=LAYOUTS)
def sources(request, monkeypatch, tmp_path):
    """Make a small stand-in for ngraph's source in either layout, and return its files."""
    package = tmp_path / LAYOUTS[request.param]["package"]
    subpackages = tmp_path / LAYOUTS[request.param]["subpackages"]
    files = [
        package / "__init__.py",
        package / "loading.py",
        subpackages / "backends/__init__.py",
        subpackages / "backends/llvm/pool.ll",
    ]
    for file in files:
        write(file, "old")
    search_path = [package] if package == subpackages else [package, subpackages]
    monkeypatch.setattr(versions, "_SEARCH_PATH", [str(folder) for folder in search_path])
    return files


@pytest.fixture
def version(sources, monkeypatch, tmp_path):
    """Return a function that finds the version as a new process would, for `sources` and one library."""
    write(tmp_path / "reader/__init__.py", "old")
    (tmp_path / "reader-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(versions, "_LIBRARIES", ("reader", "missing.reader"))
    for memoized in ("_library_file", "_names_in"):
        monkeypatch.setattr(versions, memoized, getattr(versions, memoized).__wrapped__)

    def find():
        monkeypatch.setattr(versions, "IMPORTED_AT", time.time_ns())
        return versions.compiler_version.__wrapped__()

    return find


def test_any_change_to_the_compiler_or_a_library_is_another_version(version, sources, tmp_path):
    seen = [version()]
    assert version() == seen[0]
    for file in sources:
        file.write_text("new")
        seen.append(version())
    (tmp_path / "reader-1.0.dist-info").rename(tmp_path / "reader-1.1.dist-info")
    seen.append(version())
    shutil.rmtree(tmp_path / "reader")
    seen.append(version())
    assert len(set(seen)) == len(seen)


def test_a_process_that_is_older_than_its_source_shares_no_version(version, sources):
    version()
    assert versions.is_as_imported()
    time.sleep(0.05)  # Files' times lag behind the clock.
    sources[0].write_text("new")
    assert not versions.is_as_imported()
    assert versions.compiler_version.__wrapped__() != version()


@pytest.mark.parametrize("sources", ["clone"], indirect=True)
def test_the_rest_of_a_clone_is_not_source(sources, tmp_path):
    for name in (".venv/__init__.py", "build/lib/ngraph/__init__.py", "test/conftest.py", "my_script.py"):
        write(tmp_path / "clone" / name, "")
    assert sorted(versions._source_files()) == sorted(map(str, sources))


def test_the_source_of_this_clone_is_what_gets_installed(monkeypatch):
    monkeypatch.setattr(versions, "_SEARCH_PATH", [str(ROOT / "ngraph"), str(ROOT)])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {Path(file).relative_to(ROOT).parts[0] for file in versions._source_files()}
    assert folders == set(project["tool"]["setuptools"]["package-dir"].values())
