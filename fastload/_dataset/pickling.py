"""How a dataset's sources are kept in its pickle."""

from typing import Any

from fastload._core.source import ByteSource
from fastload._dataset.opening import Resolved
from fastload._formats.imagefolder import ImageFolder
from fastload._storage.local import File
from fastload._storage.memory import Memory
from fastload._storage.remote.source import Remote, Url, all_opened


def as_tuples(source: Resolved | ByteSource) -> Any:
    """Sources as tuples, which name no private class."""
    if isinstance(source, dict):
        return {name: as_tuples(each) for name, each in source.items()}
    if isinstance(source, list):
        return [*map(as_tuples, source)]
    if isinstance(source, File):
        # Inode numbers and ctimes may differ on another machine that mounts the same file.
        inode = source.inode
        return "file", inode.location, source.path, source.size, inode.modified, inode.mmap
    if isinstance(source, Remote):
        return "url", *source.arguments()
    if isinstance(source, Memory):
        return "bytes", source.read(source.size, 0), source.path
    if isinstance(source, ImageFolder):
        return "imagefolder", source.location, source.path, source.classes, source.fingerprint
    if isinstance(source, ByteSource):
        raise TypeError("a dataset over a pipe or a file object can't be pickled; open it by path")
    return source


def from_tuples(plain: Any) -> Any:
    if isinstance(plain, dict):
        return {name: from_tuples(each) for name, each in plain.items()}
    if not isinstance(plain, list):
        return plain
    kinds: Any = {"file": reopened_file, "bytes": Memory, "imagefolder": ImageFolder, "url": Url}
    return all_opened([kinds[kind](*rest) for kind, *rest in plain])


def reopened_file(location: str, path: str, size: int, modified: int, mmap: bool | None) -> File:
    file = File(location, path)
    if (size, modified) != (file.size, file.inode.modified):
        raise file.inode.changed("was replaced or rewritten")
    file.inode.mmap = mmap
    return file
