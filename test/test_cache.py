"""The cache of compiled code."""

import os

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
    monkeypatch.setattr(cache, "MAX_BYTES", 25)
    old, older = keep("a", bytes(10)), keep("b", bytes(10))
    os.utime(old, (2, 2))
    os.utime(older, (1, 1))
    keep("b", b"")
    new = keep("c", bytes(10))
    assert [path.exists() for path in (old, older, new)] == [False, True, True]
    assert keep("d", bytes(100)).exists()


def test_an_entry_that_vanishes_does_not_stop_the_eviction(monkeypatch, folder):
    monkeypatch.setattr(cache, "MAX_BYTES", 15)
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
