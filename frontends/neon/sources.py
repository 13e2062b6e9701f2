"""Finding a dataset's files, packed or unpacked, and downloading those that are absent."""

from __future__ import annotations

import gzip
import hashlib
import io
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
from ngraph.support.files import read_bytes, refuse_placeholder_file, replacing
from ngraph.support.unpacking import read_unpacked

TIMEOUT_SECONDS = 30
BLOCK_BYTES = 2**16
GZIP_MAGIC = b"\x1f\x8b"


class File(NamedTuple):
    """The decompressed bytes of a file, and where they came from, for messages."""

    origin: str
    content: bytes

    def damaged(self, problem: str) -> NGraphError:
        """Return an error that says what is wrong with the file, and how to replace it."""
        return NGraphError(f"{self.origin} {problem}; replace it, or delete it to have it downloaded")


@dataclass(frozen=True)
class Source:
    """The description of a dataset's files: their names, and where to find or download them."""

    title: str
    required: Sequence[str]
    """The names of the files that must be there, without any `.gz`."""
    url: str
    """The URL of the folder that the downloads are in."""
    downloads: Mapping[str, str]
    """The files to download, each with its published checksum as `algorithm:digest`."""
    folder_names: Sequence[str]
    """The names that the dataset's folder may have in its parent."""
    optional: Sequence[str] = ()
    archive: str | None = None
    """The name of the tar archive that holds all the files, if there is one."""
    unpacked_folder: str = "."
    """The subfolder in which unpacking puts the files."""

    @property
    def _file_names(self) -> list[str]:
        return [*self.required, *self.optional]

    def folders(self, path: Path) -> list[Path]:
        """List the folders in which the files may be, given the user's path."""
        return [
            path / home / inner for home in (".", *self.folder_names) for inner in (".", self.unpacked_folder)
        ]

    def find(self, path: Path) -> dict[str, File] | None:
        """Return the files by name, all from one folder or archive, or None if none has those required."""
        if path.is_file():
            if path.name.lower().removesuffix(".gz") in self._file_names:
                raise NGraphError(f"{path} is only one of {self.title}'s files; give their folder")
            return self._unpack(path)
        for folder in self.folders(path):
            found = self._loose_files(folder)
            if found.keys() >= set(self.required):
                return {name: _read(file) for name, file in found.items()}
        if self.archive is None:
            return None
        # Safari takes the gzip off a download, and renames it.
        plain_tar = self.archive.removesuffix(".tar.gz").removesuffix(".tgz") + ".tar"
        for folder in self.folders(path):
            for name in (self.archive, plain_tar):
                if (folder / name).is_file():
                    return self._unpack(folder / name)
        return None

    def download(self, path: Path) -> dict[str, File]:
        """Download what is absent into the folder that has the most files already, and return them all."""
        folder = max(self.folders(path), key=lambda folder: len(self._loose_files(folder)))
        present = self._loose_files(folder)
        absent = [name for name in self.downloads if name.removesuffix(".gz") not in present]
        for position, name in enumerate(absent):
            try:
                _download(self.url + name, self.downloads[name], folder / name)
            except (OSError, HTTPException, NGraphError) as error:
                wanted = "".join(f"\n  {each}, from {self.url}{each}" for each in absent[position:])
                raise NGraphError(
                    f"{self.title} is not in {path}, and downloading {name} failed: "
                    f"{getattr(error, 'reason', error)}\nPut these files in {folder.absolute()}:{wanted}"
                ) from None
        files = self.find(path)
        assert files is not None
        return files

    def _loose_files(self, folder: Path) -> dict[str, Path]:
        """Return the paths of those of the dataset's files that lie directly in a folder, by name."""
        if not folder.is_dir():
            return {}
        entries = {entry.name.lower(): entry for entry in sorted(folder.iterdir())}
        found = {}
        for name in self._file_names:
            # Some unpackers take the name stored in MNIST's files, which has a dot before "idx".
            for spelling in (f"{name}.gz", name.replace("-idx", ".idx"), name):  # The last one found wins.
                if spelling in entries and entries[spelling].is_file():
                    found[name] = entries[spelling]
        return found

    def _unpack(self, path: Path) -> dict[str, File]:
        """Read the files from a tar archive into memory, so that its names never reach the file system."""
        files = {}
        tar_file = _read(path)
        with _unpacking(path), tarfile.open(fileobj=io.BytesIO(tar_file.content), mode="r:") as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                # A sparse member could expand far beyond the archive's own size.
                is_wanted = member.isfile() and not member.issparse() and name in self._file_names
                if is_wanted and (stream := archive.extractfile(member)):
                    files[name] = File(f"{name} in {path}", stream.read())
            # tarfile takes a header that is cut or damaged for the end, which would drop optional files.
            if not tar_file.content.startswith(bytes(tarfile.BLOCKSIZE), archive.offset):
                raise tar_file.damaged("is cut off or damaged")
        if absent := [name for name in self.required if name not in files]:
            raise tar_file.damaged(f"does not hold {self.title}'s {', '.join(absent)}")
        return files


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    """Report any failure to unpack inside the block as damage to the file."""
    try:
        yield
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise File(str(path), b"").damaged(f"cannot be unpacked ({reason})") from None


def _read(path: Path) -> File:
    """Read a file, and gunzip it if its content says so. Browsers may unpack one and keep its name."""
    content = read_bytes(path)
    if content.startswith(GZIP_MAGIC):
        with _unpacking(path), gzip.open(io.BytesIO(content)) as stream:
            # Given the packed size, this refuses a file that expands out of all proportion to it.
            content = read_unpacked(stream, len(content), str(path))
    # A failed download may leave an empty file, a web page or a Git LFS pointer under the right name.
    refuse_placeholder_file(content, str(path))
    return File(str(path), content)


def _download(url: str, checksum: str, path: Path) -> None:
    """Download a file with a progress bar, and write it only if its checksum is right."""
    content = bytearray()
    with (
        urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
        tqdm(desc=path.name, total=getattr(response, "length", None), unit="B", unit_scale=True) as bar,
    ):
        while block := response.read(BLOCK_BYTES):
            content += block
            bar.update(len(block))
    algorithm, _, expected = checksum.partition(":")
    digest = hashlib.new(algorithm, content, usedforsecurity=False).hexdigest()
    if digest != expected:
        raise NGraphError(f"its {algorithm} checksum is {digest}, but should be {expected}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.write_bytes(content)
