"""Indexes and unpacked copies, kept between runs.

An entry is its content, then a CRC-32C of the input's fingerprint and that content. So a stale,
damaged or half-written entry all look alike, and are built again.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fastload._io.atomic import replacing
from fastload._io.local import copy_of
from fastload._io.machine import cache_home, lock, unlock
from fastload._io.source import ByteSource, Region, Seekable
from fastload._io.tape import Tape
from fastload._kernels.tfrecord import crc32c

# Part of every entry's name, so that releases with different entries can share a directory.
VERSION = 2
CHECKSUM = 4


class Cache:
    def __init__(self, folder: Any = None) -> None:
        folder = folder or os.environ.get("FASTLOAD_CACHE")
        folder = folder or os.path.join(cache_home(), "fastload")
        self.folder = os.path.abspath(os.path.expanduser(os.fsdecode(folder)))

    def get(
        self, source: ByteSource, kind: str, build: Callable[[], Iterable[Any]]
    ) -> Seekable | None:
        """The entry of this kind for `source`, built from `build`'s buffers if need be.

        One process builds while the others wait. None means that there can be no entry.
        """
        import hashlib

        identity = source.identity()
        if identity is None:
            return None
        name = f"{VERSION}\0{identity}\0{kind}".encode(errors="surrogatepass")
        path = os.path.join(self.folder, hashlib.sha256(name).hexdigest()[:40])
        seed = crc32c(identity[1].encode())
        with suppress(OSError):
            if entry := _valid(path, seed, source):
                return entry
            os.makedirs(self.folder, exist_ok=True)
            with _locked(path):
                if not (entry := _valid(path, seed, source)):
                    _write(path, seed, build())
                return entry or _entry(path, source)
        return None


def _entry(path: str, source: ByteSource) -> Region:
    file = copy_of(source.inode, path, source.path)
    return Region(file, 0, max(0, file.size - CHECKSUM))


def _valid(path: str, crc: int, source: ByteSource) -> Region | None:
    # A ValueError here is the entry being replaced while it is read.
    with suppress(FileNotFoundError, ValueError):
        entry = _entry(path, source)
        tape = Tape(entry)
        while tape.fill(1):
            crc = crc32c(tape.take(len(tape.data)), crc)
        if entry.source.read(CHECKSUM, entry.size) == crc.to_bytes(CHECKSUM, "little"):
            return entry
    return None


def _write(path: str, crc: int, buffers: Iterable[Any]) -> None:
    with replacing(path, durable=False) as file:
        for buffer in buffers:
            file.write(buffer)
            crc = crc32c(buffer, crc)
        file.write(crc.to_bytes(CHECKSUM, "little"))


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """The system drops the lock when its holder dies, so a crash never blocks the others."""
    with open(f"{path}.lock", "ab") as file:
        # A file system without locks only makes processes repeat each other's work.
        with suppress(OSError):
            lock(file.fileno())
        try:
            yield
        finally:
            with suppress(OSError):
                unlock(file.fileno())
