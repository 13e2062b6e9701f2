"""Damaged files of MNIST, CIFAR-10 and the Penn Treebank, for `fuzz_files.py`."""

import gzip

import numpy as np
from dataset_files import FILES, archived, write
from mutations import mutated_bytes

from ngraph.frontends.neon import CIFAR10, MNIST, PTB


def _arrays(loaded):
    if isinstance(loaded, dict):
        return [text["inp_txt"] for _, text in sorted(loaded.items())]
    return [entry["data"] for part in loaded for entry in part.values()]


def _check_plain(loader, files):
    """Check that what a loader reads from unpacked files is just what their bytes say."""
    arrays = _arrays(loader.load_data())
    if isinstance(loader, PTB):
        for numbers, name in zip(arrays, sorted(files), strict=True):
            text = files[name].decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
            assert "".join(loader.vocab[n] for n in numbers) == text
        return
    train, train_labels, test, test_labels = arrays
    assert (len(train), len(test), train.shape[1:]) == (len(train_labels), len(test_labels), test.shape[1:])
    assert {*train_labels, *test_labels} <= set(range(10))
    headers = 2 * (16 + 8) if isinstance(loader, MNIST) else 0
    assert sum(each.size for each in arrays) + headers == sum(map(len, files.values()))


def dataset(rng, folder):
    """Damage one file of a dataset, and load it. Every file is there, so nothing is downloaded."""
    kind = rng.choice([MNIST, CIFAR10, PTB])
    files = FILES[kind]
    name = rng.choice(sorted(files))
    chance = rng.random()
    if chance < 0.5:
        files = files | {name: mutated_bytes(files[name], rng)}
        write(folder, files)
        _check_plain(kind(folder), files)
        return
    # Packed files have checksums, so they give the clean result or none.
    write(folder, files)
    clean = _arrays(kind(folder).load_data())
    if chance < 0.7:
        path = folder
        write(folder, {name: mutated_bytes(gzip.compress(files[name], mtime=0), rng)})
    else:
        packed = gzip.compress(gzip.decompress(archived(files, "data")), mtime=0)
        path = folder / "all.tar.gz"
        path.write_bytes(mutated_bytes(packed, rng))
    for got, wanted in zip(_arrays(kind(path).load_data()), clean, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


READERS = {"datasets": dataset}
