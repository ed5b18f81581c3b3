"""Any files, local or remote, of which each is one record: its bytes.

A folder stands for the files that `folder/*` does, and a list keeps its order. The records are one
unnamed column, or the fields "data" and "path" if either is asked for.
"""

import errno
import os
import re
from collections.abc import Iterator, Sequence, Set
from itertools import groupby
from typing import Any

from fastload._core.source import ByteSource
from fastload._formats.fields import Contents, fields_of
from fastload._formats.format import Files, Fit, Format, OpenRequest, Reader
from fastload._storage import names
from fastload._storage.disk import Disk, Folder
from fastload._storage.folders import FolderEntries, Search
from fastload._storage.remote import is_url
from fastload._storage.remote.find import Bucket, expanded_on_web
from fastload._storage.remote.source import Url
from fastload._storage.walk import PathWalk
from fastload._tables.files import FileRows, path_column
from fastload._tables.listings import Listing, LocalListing, RemoteListing

NAME = "files"
# These are side files beside other data, but a folder may also hold nothing else.
DOCUMENT = re.compile(r"(?!readme|licen[cs]e|[._]).*\.(txt|json|md)", re.IGNORECASE | re.DOTALL)


class FileList(Folder):
    """Paths from the folder `location`, or URLs. None of them is opened until it is read."""

    def __init__(self, location: str, paths: Sequence[str]) -> None:
        first = paths[0]
        super().__init__(location, first.name if isinstance(first, Url) else first)
        self.paths = paths

    def listing(self) -> Listing:
        if urls := [each for each in self.paths if isinstance(each, Url)]:
            return RemoteListing(urls)
        return LocalListing.of(self.location, self.paths)


def lists_files(column: Any, format: Any) -> bool:
    """Whether an array or a column is to be taken for paths."""
    if not (isinstance(format, str) and format == NAME):
        return False
    return isinstance(next(iter(column), None), str | os.PathLike)


def file_lists(source: Any, search: Search) -> list[ByteSource]:
    """The files that a folder, a pattern, a URL or a list of those stands for."""
    is_list = hasattr(source, "__len__") and not isinstance(source, str | bytes | Set)
    items = [*map(_as_text, source)] if is_list else [_as_text(source)]
    found: list[ByteSource] = []
    for are_urls, group in groupby(items, is_url):
        some = list(group)
        matches = _remote(some, is_list, search) if are_urls else _local(some, search)
        if paths := list(matches):
            found.append(FileList(os.getcwd(), paths))
    if not found:
        raise search.problems[0] if search.problems else ValueError("the list of sources is empty")
    return found


def _as_text(item: object) -> str:
    if not isinstance(item, str | os.PathLike) or "\0" in (path := os.fsdecode(item)):
        raise ValueError(
            f'format="{NAME}" takes a folder, a pattern, a URL, or a list of paths or URLs, not '
            f"{item!r:.60}"
        )
    return path if isinstance(path, Url) else str(path)


def _local(paths: list[str], search: Search) -> Iterator[str]:
    others = LocalListing.of(os.getcwd(), paths).not_files()
    for row, path in enumerate(paths):
        if row not in others:
            yield path
            continue
        try:
            yield from _FileWalk(_EveryName(), search).paths(os.path.expanduser(path))
        except FileNotFoundError as error:
            search.problems.append(error)


def _remote(urls: list[str], is_list: bool, search: Search) -> Iterator[str]:
    for text in urls:
        url = text if isinstance(text, Url) else Url(text)
        path = url.parts()[1] or "/"
        # Asking about each object of a long list would take as many requests as an epoch.
        if is_list and not re.search(r"[*{]|/\Z", path):
            yield url
        elif url.on_web:
            yield from expanded_on_web(url)
        else:
            bucket = Bucket(url)
            yield from map(bucket.url_of, _FileWalk(bucket, search).paths(path))


class _EveryName(Disk):
    """Two links to one file are two records."""

    def distinct(self, paths: list[str]) -> list[str]:
        return list(dict.fromkeys(paths))


class _FileWalk(PathWalk):
    def _expanded(self, pattern: str) -> list[str]:
        name_of = self.fs.path.basename
        others = self._matches(pattern + ".*") if name_of(pattern) == "*" else []
        documents = [path for path in others if DOCUMENT.fullmatch(name_of(path))]
        return documents or super()._expanded(pattern)

    def _in_folder(self, folder: str) -> list[str]:
        entries = FolderEntries(self.fs, folder, self.fs.entries(folder), self.search)
        paths = entries.matching("*", bool)
        if not paths and entries.subfolders:
            pattern = self.fs.shown(self.fs.path.join(folder, "**", "*"))
            problem = f"The folder has only subfolders. For all the files in them, open {pattern!r}"
            raise IsADirectoryError(errno.EISDIR, problem, self.fs.shown(folder))
        paths = paths or [
            entries.prefix + name for name in entries.files if DOCUMENT.fullmatch(name)
        ]
        if not paths:
            problem = "The folder holds no data files"
            raise FileNotFoundError(errno.ENOENT, problem, self.fs.shown(folder))
        return sorted(paths, key=names.natural)


class _FilesReader(Reader):
    def open(self, files: Files, request: OpenRequest) -> Contents:
        wanted = request.wanted or ()
        name = "data" if "data" in wanted or "path" in wanted else None
        tables = []
        for each in files.sources:
            if not isinstance(each, FileList):
                raise ValueError(f'format="{NAME}" is for load and open, with paths or URLs')
            listing = each.listing()
            others = {"path": path_column(listing)} if "path" in wanted else {}
            tables.append(FileRows(listing, name, others, request.settings))
        return Contents(fields_of(tables))


FORMATS = [
    Format(
        NAME, "", lambda _: Fit.NO, _FilesReader(), owns_folder=lambda f: isinstance(f, FileList)
    )
]
