"""From what the user passes (paths, globs, buffers, file objects) to a list of inputs."""

import errno
import mmap
import os
import re
import stat
from collections.abc import Iterator, Set
from typing import Any

from fastload._io.files import File
from fastload._io.inputs import Input, Memory, Piped

BUFFERS = (bytes, bytearray, memoryview, mmap.mmap)


def inputs_of(source: Any) -> list[Input]:
    if isinstance(source, str | os.PathLike) and not hasattr(source, "read"):
        return _matching(os.fsdecode(source))
    if isinstance(source, BUFFERS):
        view = memoryview(source)
        return [Memory(view if view.c_contiguous else view.tobytes())]
    if hasattr(source, "read") or hasattr(source, "readinto"):
        name = getattr(source, "name", None) or getattr(source, "path", None)
        return [Piped(source, os.fsdecode(name) if isinstance(name, str | os.PathLike) else None)]
    if isinstance(source, Iterator | Set):
        raise ValueError("the order of sources matters: pass sorted(...), or the glob pattern")
    if getattr(source, "ndim", 1) != 1 or getattr(source, "itemsize", 1) != 1:
        raise ValueError("an array is a source only for open, and only one at a time")
    if isinstance(source, list | tuple):
        if not source:
            raise ValueError("the list of sources is empty")
        return [each for item in source for each in inputs_of(item)]
    try:
        return inputs_of(memoryview(source))
    except (TypeError, ValueError):
        raise ValueError(
            "a source is a path, a glob, bytes, a binary file object, or a list or dict of those, "
            f"not {type(source).__name__}"
        ) from None


def _matching(pattern: str) -> list[Input]:
    try:
        return [_at(pattern)]
    except OSError as error:
        # Windows calls a name with a wildcard invalid, rather than missing.
        if error.errno not in (errno.ENOENT, errno.EINVAL):
            raise
    import glob

    paths = glob.glob(os.path.expanduser(pattern), recursive=True)
    paths = sorted((path for path in paths if not os.path.isdir(path)), key=_natural)
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No file matches", pattern)
    return [_at(path) for path in paths]


def _natural(path: str) -> tuple[list[Any], str]:
    pieces = re.split("([0-9]+)", path)
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], path


def _at(path: str) -> Input:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        # The file may be opened again after the working directory has changed.
        return File(path if os.path.isabs(path) else os.path.join(os.getcwd(), path), path, status)
    if stat.S_ISDIR(status.st_mode):
        hint = f"Is a directory; name its files with a glob such as {os.path.join(path, '*')!r}"
        raise IsADirectoryError(errno.EISDIR, hint, path)
    pipe = open(path, "rb", buffering=0)  # noqa: SIM115  (the input closes it)
    return Piped(pipe, path, owner=pipe)
