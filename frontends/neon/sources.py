"""Finding a dataset's files, packed or unpacked, and downloading those that are absent."""

from __future__ import annotations

import gzip
import hashlib
import io
import re
import tarfile
import urllib.request
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tqdm import tqdm

from ngraph.support.errors import NGraphError
from ngraph.support.files import absolute, read_bytes, refuse_stand_in, replacing
from ngraph.support.unpacking import read_unpacked

TIMEOUT_SECONDS = 30
GZIP_MAGIC = b"\x1f\x8b"


class File(NamedTuple):
    origin: str
    content: bytes

    def damaged(self, problem: str) -> NGraphError:
        return NGraphError(f"{self.origin} {problem}; replace it, or delete it to have it downloaded")


@dataclass(frozen=True)
class Source:
    title: str
    required: Sequence[str]
    url: str
    """Of the folder that the downloads are in."""
    downloads: Mapping[str, str]
    """The published checksum of each, as `algorithm:digest`."""
    homes: Sequence[str]
    """What the dataset's folder may be called in its parent."""
    optional: Sequence[str] = ()
    archive: str | None = None
    unpacked: str = "."
    """Where unpacking puts the files."""

    def folders(self, path: Path) -> list[Path]:
        return [path / home / inner for home in (".", *self.homes) for inner in (".", self.unpacked)]

    def find(self, path: Path) -> dict[str, File] | None:
        """The files by name, all from one place, or None if no place has those that are required."""
        if path.is_file():
            if path.name.lower().removesuffix(".gz") in (*self.required, *self.optional):
                raise NGraphError(f"{path} is only one of {self.title}'s files; give their folder")
            return self._unpack(path)
        for folder in self.folders(path):
            if (found := self._loose(folder)).keys() >= set(self.required):
                return {name: _read(file) for name, file in found.items()}
        # Safari takes the gzip off a download.
        names = [self.archive, re.sub(r"\.(tar\.|t)gz$", ".tar", self.archive)] if self.archive else []
        archives = [folder / name for folder in self.folders(path) for name in names]
        return next((self._unpack(archive) for archive in archives if archive.is_file()), None)

    def download(self, path: Path) -> dict[str, File]:
        folder = max(self.folders(path), key=lambda folder: len(self._loose(folder)))
        present = self._loose(folder)
        absent = [name for name in self.downloads if name.removesuffix(".gz") not in present]
        for position, name in enumerate(absent):
            try:
                _download(self.url + name, self.downloads[name], folder / name)
            except (OSError, HTTPException, NGraphError) as error:
                wanted = "".join(f"\n  {each}, from {self.url}{each}" for each in absent[position:])
                raise NGraphError(
                    f"{self.title} is not in {path}, and downloading {name} failed: "
                    f"{getattr(error, 'reason', error)}\nPut these files in {absolute(folder)}:{wanted}"
                ) from None
        files = self.find(path)
        assert files is not None
        return files

    def _loose(self, folder: Path) -> dict[str, Path]:
        # Some unpackers take the name stored in MNIST's files, which has a dot before "idx".
        there = {entry.name.lower(): entry for entry in (sorted(folder.iterdir()) if folder.is_dir() else ())}
        return {
            name: there[spelling]
            for name in (*self.required, *self.optional)
            for spelling in (f"{name}.gz", name.replace("-idx", ".idx"), name)
            if spelling in there and there[spelling].is_file()
        }

    def _unpack(self, path: Path) -> dict[str, File]:
        """Into memory, so the names in an archive never reach the file system."""
        files, whole = {}, _read(path)
        with _unpacking(path), tarfile.open(fileobj=io.BytesIO(whole.content), mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                is_wanted = (
                    member.isfile() and not member.issparse() and name in (*self.required, *self.optional)
                )
                if is_wanted and (stream := archive.extractfile(member)):
                    files[name] = File(f"{name} in {path}", stream.read())
            # tarfile takes a header that is cut or damaged for the end, which would drop optional files.
            if not whole.content.startswith(bytes(tarfile.BLOCKSIZE), archive.offset):
                raise whole.damaged("is cut off or damaged")
        if absent := [name for name in self.required if name not in files]:
            raise whole.damaged(f"does not hold {self.title}'s {', '.join(absent)}")
        return files


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise File(str(path), b"").damaged(f"cannot be unpacked ({reason})") from None


def _read(path: Path) -> File:
    """By its content, since browsers unpack a download and keep its name."""
    content = read_bytes(path)
    if content.startswith(GZIP_MAGIC):
        with _unpacking(path), gzip.open(io.BytesIO(content)) as stream:
            content = read_unpacked(stream, len(content), str(path))
    refuse_stand_in(content, str(path))
    return File(str(path), content)


def _download(url: str, checksum: str, path: Path) -> None:
    content = bytearray()
    with (
        urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        tqdm(desc=path.name, total=getattr(response, "length", None), unit="B", unit_scale=True) as bar,
    ):
        while block := response.read(2**16):
            content += block
            bar.update(len(block))
    algorithm, _, expected = checksum.partition(":")
    if (digest := hashlib.new(algorithm, content, usedforsecurity=False).hexdigest()) != expected:
        raise NGraphError(f"its {algorithm} checksum is {digest}, but should be {expected}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_bytes(content)
