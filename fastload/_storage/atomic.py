"""Replacing a file all at once, or not at all."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(path: str, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write a sibling of `path`, and give it that name only if the block succeeds."""
    path = os.path.realpath(path)  # A link stays a link.
    folder, name = os.path.split(path)
    # The leading dot keeps a leftover from a killed process out of globs.
    sibling = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.partial")
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        mode = None
    if mode is not None and not stat.S_ISREG(mode):
        raise (IsADirectoryError if stat.S_ISDIR(mode) else OSError)(
            f"{path} is not a regular file"
        )
    # A rename asks only the folder. The bits are checked too, since root may write to anything.
    if mode is not None and not (mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only, so it isn't replaced", path)
    try:
        file = open(sibling, "xb+")  # noqa: SIM115  (closed below, inside the clean-up)
    except OSError as error:
        error.filename = path
        raise
    try:
        with file:
            if mode is not None:
                with suppress(OSError):  # Some file systems have no permissions.
                    os.chmod(sibling, stat.S_IMODE(mode))
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(sibling, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(sibling)
        raise
    if durable:
        _sync_directory(folder)


def _sync_directory(path: str) -> None:
    """Make a rename durable, where the file system can. Windows can't, but NTFS journals it."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
