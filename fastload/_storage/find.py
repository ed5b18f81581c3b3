"""From what the user passes (paths, folders, patterns, buffers, file objects) to byte sources."""

import mmap
import os
from collections.abc import Iterator, Set
from typing import Any

from fastload._core.source import ByteSource
from fastload._storage.disk import ABSENT, Disk, Folder, local_file
from fastload._storage.folders import Search
from fastload._storage.local import Allowance
from fastload._storage.memory import Memory
from fastload._storage.objects import source_of
from fastload._storage.remote import is_url
from fastload._storage.remote.find import remote_sources
from fastload._storage.walk import PathWalk

__all__ = ["Folder", "find_sources"]

PATHS = (str, os.PathLike)
BUFFERS = (bytes, bytearray, memoryview, mmap.mmap)


def find_sources(
    source: Any, allowance: Allowance | None = None, search: Search | None = None
) -> list[ByteSource]:
    """A missing shard is added to the problems of `search`, and without that is an error."""
    if search is None:
        search = Search()
        found = find_sources(source, allowance, search)
        if search.problems:
            raise search.problems[0]
        return found
    if is_url(source):
        return remote_sources([source], search)
    if isinstance(source, PATHS) and not hasattr(source, "read"):
        return _on_disk(os.fsdecode(source), allowance, search)
    if isinstance(source, BUFFERS):
        view = memoryview(source)
        return [Memory(view if view.c_contiguous else view.tobytes())]
    if hasattr(source, "read") or hasattr(source, "readinto"):
        return [source_of(source)]
    if isinstance(source, Iterator | Set):
        raise ValueError("the order of sources matters: pass sorted(...), or the glob pattern")
    if getattr(source, "ndim", 1) != 1 or getattr(source, "itemsize", 1) != 1:
        raise ValueError("an array is a source only for open, and only one at a time")
    if isinstance(source, list | tuple):
        if not source:
            raise ValueError("the list of sources is empty")
        if all(map(is_url, source)):
            return remote_sources(source, search)
        return [each for item in source for each in find_sources(item, allowance, search)]
    try:
        return find_sources(memoryview(source))
    except (TypeError, ValueError):
        raise ValueError(
            "a source is a path, a glob, bytes, a binary file object, or a list or dict of those, "
            f"not {type(source).__name__}"
        ) from None


def _on_disk(path: str, allowance: Allowance | None, search: Search) -> list[ByteSource]:
    try:
        file = local_file(path, allowance)
    except OSError as error:
        if error.errno not in ABSENT:
            raise
        if path.startswith("pipe:"):
            raise ValueError(
                "this is WebDataset's pipe: notation, and fastload runs no commands. Pass the URL "
                "itself (https://, s3://, gs://), with its braces, and any headers or keys as "
                "storage_options. A command's stdout can be passed as a file object."
            ) from None
        path = os.path.expanduser(path)
    else:
        if file.inode.kind == "file":
            return [file]
    return PathWalk(Disk(allowance), search).sources(path)
