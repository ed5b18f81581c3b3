"""Which objects a URL names. A bucket is a file system to the rules that serve disks too."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NoReturn

from fastload._core.source import ByteSource
from fastload._kernels.executor import for_each
from fastload._storage import names
from fastload._storage.filesystem import Entry, FileSystem, Item, Kind, Result
from fastload._storage.folders import MEGATRON_MAGIC, Search
from fastload._storage.remote import is_url
from fastload._storage.remote.source import IN_FLIGHT, Url, opened
from fastload._storage.walk import PathWalk


def with_options(source: Any, options: Mapping[str, Any] | None) -> Any:
    """The same source, with `storage_options` attached to each URL in it."""
    if options is None:
        return source
    if not isinstance(options, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
    if isinstance(source, Mapping):
        return {name: with_options(each, options) for name, each in source.items()}
    if isinstance(source, list | tuple):
        return [with_options(each, options) for each in source]
    return Url(source, dict(options)) if is_url(source) else source


def remote_sources(urls: Sequence[str], search: Search) -> list[ByteSource]:
    def found_at(text: str) -> list[ByteSource]:
        url = text if isinstance(text, Url) else Url(text)
        if url.on_web:
            return _side_by_side(_on_web, expanded_on_web(url))
        return PathWalk(Bucket(url), search).sources(url.parts()[1] or "/")

    return list(chain.from_iterable(_side_by_side(found_at, urls)))


def _side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return for_each(items, lambda item, _: work(item), IN_FLIGHT, waits=True)


def expanded_on_web(url: Url) -> list[Url]:
    """A web server lists nothing, so only braces expand, and `@` is part of a name."""
    paths = names.expand(url.parts()[1].replace("@", "\0"))
    return [url.at(path.replace("\0", "@")) for path in dict.fromkeys(paths)]


def _on_web(url: Url) -> ByteSource:
    try:
        return opened(url)
    except FileNotFoundError as error:
        missing = error
    # Megatron names a corpus by what its two files' names have in common.
    with suppress(FileNotFoundError, PermissionError):
        index = opened(url.at(f"{url.parts()[1]}.idx"))
        if index.peek(len(MEGATRON_MAGIC))[0] == MEGATRON_MAGIC:
            return index
    raise missing


class Bucket(FileSystem):
    """The bucket that `url` lies in. It remembers each reply, so that nothing is asked twice."""

    def __init__(self, url: Url) -> None:
        self.url = url
        self.opened: dict[str, ByteSource] = {}
        # Each listed object's size and version.
        self.listed: dict[str, tuple[int, str | None]] = {}
        # The folders whose entries are all known, by their path with a slash at its end.
        self.folders: dict[str, list[Entry]] = {}

    def kind(self, path: str) -> Kind | None:
        if path in self.listed:
            return "file"
        # A star matches itself, so the listing for the pattern will tell.
        if "*" in path:
            return None
        parent, _, name = path.rpartition("/")
        if name and f"{parent}/" in self.folders:
            return "folder" if Entry(name, "folder") in self.folders[f"{parent}/"] else None
        if name:
            with suppress(FileNotFoundError):
                self.open(path)
                return "file"
        # Braces name their files, so that a server which can't list serves them too.
        if names.expand(name) != [name]:
            return None
        return "folder" if self.entries(path) else None

    def entries(self, folder: str, start: str = "") -> list[Entry]:
        folder = folder.removesuffix("/") + "/"
        if folder in self.folders:
            return self.folders[folder]
        found = self._list(folder, start, recursive=False).get(folder, [])
        if not start:
            self.folders[folder] = found
        return found

    def prefetch_tree(self, top: str) -> None:
        top = top.removesuffix("/") + "/"
        self.folders.update({top: []} | self._list(top, "", recursive=True))

    def _list(self, top: str, start: str, recursive: bool) -> dict[str, list[Entry]]:
        """The entries of each folder that a listing shows."""
        folders = defaultdict[str, set[Entry]](set)
        base = str(self.url.at(top))
        for each in self.url.store.list(base + start, recursive):
            *steps, name = each.url[len(base) :].split("/")
            folder = top
            for step in steps:
                folders[folder].add(Entry(step, "folder"))
                folder += f"{step}/"
            if name:
                folders[folder].add(Entry(name, "file"))
                self.listed[folder + name] = each.size, each.version
        return {folder: sorted(entries) for folder, entries in folders.items()}

    def url_of(self, path: str) -> Url:
        url = self.url.at(path)
        url.expected = self.listed.get(path, url.expected)
        return url

    def open(self, path: str) -> ByteSource:
        if path not in self.opened:
            self.opened[path] = opened(self.url_of(path))
        return self.opened[path]

    def open_folder(self, path: str, error: IsADirectoryError) -> NoReturn:
        error.add_note("Class folders of images are read only from a disk, so copy those there.")
        raise error

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return _side_by_side(work, items)

    def shown(self, path: str) -> str:
        return self.url.at(path).name
