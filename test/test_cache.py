"""The cache's entries."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ngraph.support import cache


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("NGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "code"


def keep(key, content):
    return cache.cached([key], ".bin", lambda: content)


def test_an_entry_is_made_once_in_a_private_folder(folder):
    assert keep("a", b"first") == keep("a", b"second") != keep("b", b"first")
    assert keep("a", b"second").read_bytes() == b"first"
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("damage", [b"", b"firs", b"fIrst"])
def test_a_damaged_entry_is_made_again(damage):
    keep("a", b"first").write_bytes(damage)
    assert keep("a", b"first").read_bytes() == b"first"


def test_the_entries_that_were_used_longest_ago_go_first(monkeypatch):
    monkeypatch.setattr(cache, "cache_bytes", lambda: 25)
    old, older = keep("a", bytes(10)), keep("b", bytes(10))
    os.utime(old, (2, 2))
    os.utime(older, (1, 1))
    keep("b", b"")
    new = keep("c", bytes(10))
    assert [path.exists() for path in (old, older, new)] == [False, True, True]
    assert keep("d", bytes(100)).exists()


def test_an_entry_that_vanishes_does_not_stop_the_eviction(monkeypatch, folder):
    monkeypatch.setattr(cache, "cache_bytes", lambda: 15)
    old = keep("a", bytes(10))
    (folder / "vanished").symlink_to("nowhere")
    keep("b", bytes(10))
    assert not old.exists()


def test_a_folder_that_others_can_write_is_not_used(folder):
    planted = keep("a", b"theirs")
    folder.chmod(0o777)
    ours = keep("a", b"ours")
    assert ours.read_bytes() == b"ours" and ours.parent != planted.parent


def test_it_works_where_no_folder_can_be_made(folder):
    folder.parent.write_text("a file is in the way")
    assert keep("elsewhere", b"first").read_bytes() == b"first"


def test_parts_are_joined_across_pages(monkeypatch):
    monkeypatch.setattr(cache, "_HUGE_PAGE_BYTES", 4)
    for parts in ([b"abc", b"", b"defghijkl", b"m"], [b"abcd", b"efgh"], [b"a"]):
        cache.keep([repr(parts)], ".bin", parts)
        assert cache.fetch([repr(parts)], ".bin")[:] == b"".join(parts)


@pytest.mark.parametrize("damaged", [b"Abcdefghi", b"abcdeFghi", b"abcdefghI", b"efghabcdi"])
def test_every_page_is_checked(damaged, monkeypatch):
    monkeypatch.setattr(cache, "_HUGE_PAGE_BYTES", 4)
    keep("a", b"abcdefghi").write_bytes(damaged)
    assert cache.fetch(["a"], ".bin") is None


def test_a_mapped_entry_outlives_its_eviction(monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 1)
    path, mapped = keep("a", b"first"), cache.fetch(["a"], ".bin")
    keep("b", b"second")
    assert not path.exists() and mapped[:] == b"first"


def test_what_a_killed_writer_left_is_never_read_and_is_evicted(monkeypatch, folder):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 1)
    left = keep("a", b"first").rename(folder / ".0123.partial")
    assert cache.fetch(["a"], ".bin") is None
    keep("b", b"second")
    assert not left.exists()


def test_a_full_disk_leaves_nothing_behind(monkeypatch, folder):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", refuse)
    assert cache.keep(["a"], ".bin", [b"first", b"second"]) is None
    assert not list(folder.iterdir())


def test_a_read_only_cache_is_still_read(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    keep("a", b"first")
    monkeypatch.setattr(os, "utime", refuse)
    assert cache.fetch(["a"], ".bin")[:] == b"first"


def test_writers_and_evictions_at_once_give_whole_entries_or_none(monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 3)

    def work(number):
        key, content = [str(number % 4)], bytes([number % 4]) * 300_000
        cache.keep(key, ".bin", [content])
        return (found := cache.fetch(key, ".bin")) and found[:] == content

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(100))) - {None} == {True}
