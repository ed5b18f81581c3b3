"""What the rules in walk.py and folders.py need of a disk or a bucket."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from fastload._core.source import ByteSource

Item = TypeVar("Item")
Result = TypeVar("Result")
# A special file is a pipe or a device, and a broken one is a link that leads nowhere.
Kind = Literal["file", "folder", "special", "broken"]


class Entry(NamedTuple):
    name: str
    kind: Kind
    is_link: bool = False


class FileSystem(ABC):
    """It serves one look-up, so it may remember what it has listed."""

    # The module that joins and splits its paths.
    path: Any = posixpath

    @abstractmethod
    def kind(self, path: str) -> Kind | None:
        """What is at this path, if anything."""

    @abstractmethod
    def entries(self, folder: str, start: str = "") -> list[Entry]:
        """What lies in a folder, if it exists. Names without this `start` may be left out."""

    @abstractmethod
    def open(self, path: str) -> ByteSource:
        """The file at this path."""

    @abstractmethod
    def open_folder(self, path: str, error: IsADirectoryError) -> ByteSource:
        """A folder whose data can only be in its subfolders. Reading it raises `error`."""

    @abstractmethod
    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Do work that lists or opens, side by side where that pays."""

    def shown(self, path: str) -> str:
        """What messages call a path."""
        return path

    def distinct(self, paths: list[str]) -> list[str]:
        """One name for each file."""
        return list(dict.fromkeys(paths))

    def real_path(self, folder: str) -> str:
        return folder

    def prefetch_tree(self, top: str) -> None:  # noqa: B027
        """A hint that every folder below this one is about to be listed."""
