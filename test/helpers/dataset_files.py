"""Small files in the formats of MNIST, CIFAR-10 and the Penn Treebank."""

import io
import struct
import tarfile

import numpy as np
from paths import DATA

from ngraph.frontends.neon import CIFAR10, MNIST, PTB

SHARED = DATA
IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
LABELS = np.array([3, 1, 4, 9], np.uint8)
PHOTOS = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def records(part):
    return np.hstack([LABELS[part, None], PHOTOS[part].reshape(-1, 3072)]).tobytes()


FILES = {
    MNIST: {
        "train-images-idx3-ubyte": idx(IMAGES[:3]),
        "train-labels-idx1-ubyte": idx(LABELS[:3]),
        "t10k-images-idx3-ubyte": idx(IMAGES[3:]),
        "t10k-labels-idx1-ubyte": idx(LABELS[3:]),
    },
    CIFAR10: {
        "data_batch_2.bin": records([2]),
        "data_batch_1.bin": records([0, 1]),
        "test_batch.bin": records([3]),
    },
    PTB: {"ptb.train.txt": b" a b \n b a \n", "ptb.valid.txt": b" c a \n", "ptb.test.txt": b" b \n"},
}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def archived(files, folder):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
