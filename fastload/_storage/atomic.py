"""Replacing a file all at once, or not at all."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


def draft_path(path: str, token: str) -> str:
    """The leading dot keeps a leftover from a killed process out of globs."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:40]}.{token}.partial")


class Draft:
    """The next content of the file at `path`, which lies under a hidden name until `publish`."""

    def __init__(self, path: str, durable: bool = True) -> None:
        self.path = os.path.realpath(path)  # A link stays a link.
        self.durable = durable
        self.token = os.urandom(6).hex()
        self.hidden = draft_path(self.path, self.token)

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        mode = _replaceable_mode(self.path)
        try:
            file = open(self.hidden, "xb+")  # noqa: SIM115  (closed below)
        except OSError as error:
            error.filename = self.path
            raise
        with file:
            if mode is not None:
                with suppress(OSError):  # Some file systems have no permissions.
                    os.chmod(self.hidden, stat.S_IMODE(mode))
            yield file
            file.flush()
            if self.durable:
                os.fsync(file.fileno())

    def publish(self) -> None:
        os.replace(self.hidden, self.path)
        if self.durable:
            _sync_folder(os.path.dirname(self.path))

    def discard(self) -> None:
        with suppress(OSError):
            os.unlink(self.hidden)


@contextmanager
def replacing(path: str, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write a sibling of `path`, and give it that name only if the block succeeds."""
    draft = Draft(path, durable)
    try:
        with draft.writing() as file:
            yield file
        draft.publish()
    except BaseException:
        draft.discard()
        raise


def _replaceable_mode(path: str) -> int | None:
    """The mode of the file that is there, if one is."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        kind = IsADirectoryError if stat.S_ISDIR(mode) else OSError
        raise kind(f"{path} is not a regular file")
    # A rename asks only the folder. The bits are checked too, since root may write to anything.
    if not (mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "The file is read-only, so it isn't replaced", path)
    return mode


def _sync_folder(path: str) -> None:
    """Make a rename durable, where the file system can. Windows can't, but NTFS journals it."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
