"""Iterators, and the loaders of the standard datasets."""

import gzip
import hashlib
import os
import threading
import urllib.error
import urllib.request
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from dataset_files import FILES, IMAGES, LABELS, PHOTOS, SHARED, archived, idx, write

import ngraph as ng
from ngraph.frontends.neon import CIFAR10, MNIST, PTB, ArrayIterator, SequentialArrayIterator, ax

TEN = {"x": {"data": np.arange(10), "axes": ("batch",)}}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Let downloads reach only the tests' own server."""

    def urlopen(url, timeout):
        if not url.startswith("http://127.0.0.1:"):
            raise urllib.error.URLError("no network")
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=timeout)

    monkeypatch.setattr(urllib.request, "urlopen", urlopen)
    yield
    ax.N.length = ax.REC.length = None
    ng.seed(None)


def values(batches):
    return [batch["x"].tolist() for batch in batches]


def test_one_pass_ends_with_a_smaller_batch():
    batches = ArrayIterator(TEN, 4)
    assert (batches.ndata, batches.nbatches, len(batches)) == (10, 3, 3)
    assert values(batches) == values(batches) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_a_counted_run_has_full_batches():
    assert values(ArrayIterator(TEN, 4, total_iterations=4))[2:] == [[8, 9, 0, 1], [2, 3, 4, 5]]
    assert values(ArrayIterator(TEN, 25, 2))[1] == [n % 10 for n in range(25, 50)]
    assert values(ArrayIterator(TEN, 4, 0)) == []


def test_a_loop_starts_from_the_top_and_next_goes_on():
    batches = ArrayIterator(TEN, 4)
    assert values([next(batches), next(batches), next(iter(batches))]) == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [0, 1, 2, 3],
    ]
    batches.reset()
    assert values(next(batches) for _ in range(3))[2] == [8, 9]
    assert next(batches, None) is None


@pytest.mark.parametrize("total_iterations", [None, 5])
def test_each_pass_is_shuffled_anew_and_follows_the_seed(total_iterations):
    def passes(seed):
        ng.seed(seed)
        batches = ArrayIterator(TEN | {"y": -np.arange(10)}, 4, total_iterations, shuffle=True)
        given = [*batches, *batches]
        assert all((batch["x"] == -batch["y"]).all() for batch in given)
        return np.concatenate(values(given)).reshape(-1, 10)

    assert (np.sort(passes(1)) == np.arange(10)).all()
    assert len(np.unique(passes(1), axis=0)) == len(passes(1)) > 1
    assert passes(1).tolist() == passes(1).tolist() != passes(2).tolist()


@pytest.mark.parametrize("axes", [("batch", "H", "W"), ("N", "H", "W"), ("H", "W"), ["any", "H", "W"]])
def test_placeholders(axes):
    batches = ArrayIterator({"image": {"data": np.zeros((5, 2, 3), np.uint8), "axes": axes}}, 4)
    ((key, image),) = batches.make_placeholders().items()
    assert (key, image.axes.names, image.shape, image.dtype) == (
        "image",
        ("N", "H", "W"),
        (4, 2, 3),
        "float32",
    )
    assert image.axes[0] is ax.N
    assert list(next(batches)) == ["image"]
    assert batches.make_placeholders(include_iteration=True)["iteration"].shape == ()
    assert [batch["iteration"] for batch in batches] == [0, 1]


def test_a_placeholder_holds_large_integers_exactly():
    batches = ArrayIterator({"x": np.array([2**24 + 1, -(2**60) - 1])}, 2)
    x = batches.make_placeholders()["x"]
    echo = ng.transformers.make_transformer_factory("reference")().computation(x, x)
    assert echo(next(batches)["x"]).tolist() == [2**24 + 1, -(2**60) - 1]


def test_each_row_of_a_sequence_goes_on_in_the_next_batch():
    batches = SequentialArrayIterator({"x": np.arange(14)}, time_steps=3, batch_size=2)
    assert values(batches) == [[[0, 1, 2], [6, 7, 8]], [[3, 4, 5], [9, 10, 11]]]
    assert values(SequentialArrayIterator({"x": np.arange(14)}, 3, 2, 4)) == values(batches) * 2
    x = batches.make_placeholders()["x"]
    assert (x.axes.names, x.shape, ax.REC.length) == (("N", "REC"), (2, 3), 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ArrayIterator(np.ones(3), 1), "must be a dict"),
        (lambda: ArrayIterator(TEN | {"y": np.ones(9)}, 1), "lengths are {'x': 10, 'y': 9}"),
        (lambda: ArrayIterator({"x": np.ones(0)}, 1), "not empty"),
        (lambda: ArrayIterator({"x": {"axes": ()}}, 1), "'x' must be an array"),
        (lambda: ArrayIterator({"x": ["a"]}, 1), "array of numbers"),
        (lambda: ArrayIterator({"x": {"data": np.ones((2, 2, 2)), "axes": ["H"]}}, 1), "do not fit 'x'"),
        (lambda: ArrayIterator({"x": {"data": np.ones((2, 2)), "axes": ["F", "N"]}}, 1), "first axis"),
        (lambda: ArrayIterator(TEN, 0), "batch_size must be"),
        (lambda: ArrayIterator(TEN, 1, 2.5), "total_iterations must be"),
        (lambda: SequentialArrayIterator(TEN, 4, 3), "too short for 3 rows of 4 steps"),
    ],
)
def test_user_errors_with_iterators(make, message):
    with pytest.raises(ng.NGraphError, match=message):
        make()


def zipped(files):
    return {f"{name}.gz": gzip.compress(content) for name, content in files.items()}


CIFAR_ARCHIVE = {"cifar-10-binary.tar.gz": archived(FILES[CIFAR10], "cifar-10-batches-bin")}


def check_images(loader):
    images, axes = (IMAGES, ("N", "H", "W")) if isinstance(loader, MNIST) else (PHOTOS, ("N", "C", "H", "W"))
    for part, examples in zip((slice(3), slice(3, 4)), loader.load_data(), strict=True):
        np.testing.assert_array_equal(examples["image"]["data"], images[part], strict=True)
        assert examples["label"]["data"].tolist() == LABELS[part].tolist()
        assert examples["image"]["axes"] == axes
        assert examples["image"]["data"].flags.writeable


@pytest.mark.parametrize(
    ("loader", "folder", "files"),
    [
        (MNIST, ".", FILES[MNIST]),
        (MNIST, "mnist", zipped(FILES[MNIST])),
        (MNIST, "MNIST/raw", {name.replace("-idx", ".idx"): data for name, data in FILES[MNIST].items()}),
        (MNIST, ".", {f"{name}.gz": data for name, data in FILES[MNIST].items()}),
        (CIFAR10, ".", FILES[CIFAR10]),
        (CIFAR10, "cifar-10-batches-bin", FILES[CIFAR10]),
        (CIFAR10, "cifar10/cifar-10-batches-bin", FILES[CIFAR10]),
        (CIFAR10, "cifar10", CIFAR_ARCHIVE),
        (CIFAR10, ".", {"cifar-10-binary.tar": gzip.decompress(*CIFAR_ARCHIVE.values())}),
    ],
)
def test_images_packed_or_unpacked(tmp_path, loader, folder, files):
    write(tmp_path / folder, files)
    check_images(loader(str(tmp_path)))
    check_images(loader(tmp_path / folder))


@pytest.mark.parametrize(
    "files",
    [
        FILES[PTB],
        zipped(FILES[PTB]),
        {name: text.decode().encode("utf-16") for name, text in FILES[PTB].items()},
        {"simple-examples.tgz": archived(FILES[PTB], "./simple-examples/data")},
        {name: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") for name, text in FILES[PTB].items()},
    ],
)
def test_text_by_characters_and_by_words(tmp_path, files):
    write(tmp_path / "ptb", files)
    characters, words = PTB(tmp_path), PTB(tmp_path, use_words=True)
    assert (characters.vocab, words.vocab) == (list("\n abc"), ["<eos>", "a", "b", "c"])
    for part, text in characters.load_data().items():
        assert "".join(characters.vocab[n] for n in text["inp_txt"]).encode() == FILES[PTB][f"ptb.{part}.txt"]
    parts = words.load_data()
    assert parts.keys() == {"train", "valid", "test"}
    assert {key: text.tolist() for key, text in parts["train"].items()} == {
        "inp_txt": [1, 2, 0, 2, 1, 0],
        "tgt_txt": [2, 0, 2, 1, 0, 1],
    }


def test_paths_as_people_give_them(tmp_path):
    for name in ("PTB.TRAIN.TXT", "ptb.valid.txt"):
        (tmp_path / name).write_text("a b\n")
    assert PTB(tmp_path, use_words=True).vocab == ["<eos>", "a", "b"]
    with pytest.raises(ng.NGraphError, match="give their folder"):
        PTB(tmp_path / "ptb.valid.txt").load_data()
    with pytest.raises(ng.NGraphError, match=r"name too long|Treebank is not in"):
        PTB(tmp_path / ("n" * 300)).load_data()
    assert PTB("~nobody-at-all/data").path == Path(os.path.expanduser("~nobody-at-all/data"))


def test_no_other_text_stands_in_for_the_test_part(tmp_path):
    write(tmp_path, FILES[PTB])
    (tmp_path / "ptb.test.txt").unlink()
    parts = PTB(tmp_path).load_data()
    assert list(parts) == ["train", "valid"]
    with pytest.raises(ng.NGraphError, match=r"put \S+ptb.test.txt beside"):
        parts["test"]


@pytest.mark.parametrize(
    ("loader", "name", "content", "message"),
    [
        (MNIST, "train-images-idx3-ubyte", b"<html>" * 9, "is an HTML page"),
        (MNIST, "t10k-images-idx3-ubyte", idx(IMAGES[3:].reshape(1, 3, 2)), r"has images of \(3, 2\)"),
        (CIFAR10, "test_batch.bin", b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
        (PTB, "ptb.valid.txt", b"<!DOCTYPE html>\n<p>Not found", "is an HTML page"),
        (PTB, "ptb.valid.txt", b"a b\0\0\0", "is not UTF-8 text: it has zero bytes"),
        (MNIST, "train-images-idx3-ubyte", idx(IMAGES)[:6], "is not an IDX file"),
        (MNIST, "train-images-idx3-ubyte", idx(IMAGES)[:-1], "holds 23 values, but its header"),
        (MNIST, "train-images-idx3-ubyte", gzip.compress(idx(IMAGES), mtime=0)[:-9], "cannot be unpacked"),
        (MNIST, "train-labels-idx1-ubyte", idx(LABELS), "has 4 labels for the 3 images"),
        (MNIST, "t10k-labels-idx1-ubyte", idx(LABELS[3:] + 1), "holds the label 10"),
        (CIFAR10, "data_batch_2.bin", bytes(3072), "has 3072 bytes"),
        (CIFAR10, "test_batch.bin", b"\x0b" * 3073, "holds the label 11"),
        (PTB, "ptb.valid.txt", b"a\xff", "1:2: this is not UTF-8 text"),
        (PTB, "ptb.valid.txt", b"", "is empty"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_damaged_file_is_named(tmp_path, loader, name, content, message):
    write(tmp_path, FILES[loader] | {name: content})
    with pytest.raises(ng.NGraphError, match=f"{name}[ :]{message}"):
        loader(tmp_path).load_data()


def test_a_damaged_archive_is_named(tmp_path):
    ((name, whole),) = CIFAR_ARCHIVE.items()
    for content, message in [
        (whole[:5000], "cannot be unpacked"),
        (b"<html>", "is an HTML page"),
        (whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:], "cannot be unpacked"),
        (gzip.decompress(whole)[: 512 + 3584], "is cut off or damaged"),
        (archived({"data_batch_1.bin": b""}, "."), "does not hold CIFAR-10's test_batch.bin"),
    ]:
        write(tmp_path, {name: content})
        with pytest.raises(ng.NGraphError, match=f"{name} {message}"):
            CIFAR10(tmp_path).load_data()


def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path):
    name = "simple-examples.tgz"
    write(tmp_path, {name: gzip.compress(bytes(2**20)) * 1000})
    with pytest.raises(
        ng.NGraphError, match=f"{name} unpacks to more than the limit, which is 256 MiB or 50"
    ):
        PTB(tmp_path).load_data()


@pytest.mark.parametrize("name", ["cifar-10-python.tar.gz", "cifar-10-batches-py/data_batch_1"])
def test_pickles_are_refused(tmp_path, name):
    file = tmp_path / name
    write(file.parent, {file.name: b"\x80\x02}"})
    for path in (tmp_path, file.parent):
        with pytest.raises(ng.NGraphError, match=r"pickle can run code; put the binary version"):
            CIFAR10(path).load_data()


@pytest.mark.parametrize(
    ("loader", "names"), [(MNIST, zipped(FILES[MNIST])), (CIFAR10, CIFAR_ARCHIVE), (PTB, FILES[PTB])]
)
def test_without_a_network_it_says_what_to_put_where(tmp_path, loader, names):
    with pytest.raises(ng.NGraphError, match="failed: no network") as raised:
        loader(tmp_path / "data").load_data()
    _, place, *lines = str(raised.value).splitlines()
    assert place == f"Put these files in {tmp_path / 'data'}:"
    assert lines == [f"  {name}, from {loader._source.url}{name}" for name in names]
    assert not list(tmp_path.iterdir())


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Give a function that serves files locally, and makes them a loader's downloads."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()

    def publish(loader, files):
        write(tmp_path / "site", files)
        sums = {name: f"md5:{hashlib.md5(content).hexdigest()}" for name, content in files.items()}
        source = replace(loader._source, url=f"http://127.0.0.1:{server.server_port}/", downloads=sums)
        monkeypatch.setattr(loader, "_source", source)
        return tmp_path / "site"

    yield publish
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("loader", "files"), [(MNIST, zipped(FILES[MNIST])), (CIFAR10, CIFAR_ARCHIVE)])
def test_downloading(tmp_path, publish, capsys, loader, files):
    publish(loader, files)
    check_images(loader(tmp_path / "new" / "data"))
    assert {path.name for path in (tmp_path / "new" / "data").iterdir()} == files.keys()
    assert "100%" in capsys.readouterr().err
    check_images(loader(tmp_path / "new" / "data"))
    assert capsys.readouterr().err == ""


def test_only_what_is_absent_is_downloaded_and_only_if_it_is_right(tmp_path, publish):
    site = publish(PTB, FILES[PTB])
    write(site, {"ptb.valid.txt": b"changed"})
    write(tmp_path / "ptb", {"ptb.train.txt": b"mine"})
    with pytest.raises(
        ng.NGraphError, match=r"(?s)ptb.valid.txt failed: its md5 checksum is .*ptb:\n  ptb.valid"
    ):
        PTB(tmp_path).load_data()
    assert [path.name for path in (tmp_path / "ptb").iterdir()] == ["ptb.train.txt"]
    write(site, FILES[PTB])
    assert [len(text["inp_txt"]) for text in PTB(tmp_path).load_data().values()] == [4, 6, 4]


@pytest.mark.skipif(not SHARED.exists(), reason="needs the datasets in ../shared/data")
def test_the_real_files():
    shapes = [part["image"]["data"].shape for kind in (MNIST, CIFAR10) for part in kind(SHARED).load_data()]
    assert shapes == [(5000, 28, 28), (10000, 28, 28), (5000, 3, 32, 32), (1000, 3, 32, 32)]
    ptb = PTB(SHARED)
    assert len(ptb.vocab) == 50
    assert len(ptb.load_data()["valid"]["inp_txt"]) == 399782
