"""Which files a path or a pattern names, on a disk or in a bucket.

The standard library's `glob` isn't used, since it takes the brackets in a folder's name for a
wildcard, passes over folders that it can't list, and follows a loop of links.
"""

import errno
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from fastload._core.source import ByteSource
from fastload._storage import names
from fastload._storage.families import shard_problems
from fastload._storage.filesystem import Entry, FileSystem, Kind
from fastload._storage.folders import FolderEntries, Search, is_megatron
from fastload._values.errors import FormatError


class PathWalk:
    def __init__(self, fs: FileSystem, search: Search) -> None:
        self.fs, self.search = fs, search
        # The folders that stand for themselves, and what to say if no format reads them.
        self.folders: dict[str, IsADirectoryError] = {}
        self.unlisted: list[OSError] = []

    def sources(self, pattern: str) -> list[ByteSource]:
        return self.fs.map(self._open, self.paths(pattern))

    def paths(self, pattern: str) -> list[str]:
        paths = self._matches(pattern) or self._expanded(pattern)
        self.search.problems += self.unlisted
        return paths

    def _open(self, path: str) -> ByteSource:
        if path in self.folders:
            return self.fs.open_folder(path, self.folders[path])
        return self.fs.open(path)

    def _expanded(self, pattern: str) -> list[str]:
        # Braces are literal in the name of a folder that exists.
        folder = self.fs.path.dirname(pattern)
        while "{" in folder and self._kind(self.fs.path.join(folder, "")) != "folder":
            folder = self.fs.path.dirname(folder)
        expanded = [folder + name for name in names.expand(pattern[len(folder) :])]
        if expanded == [pattern]:
            return self._corpus(pattern, "No file matches")
        problem = f"{self.fs.shown(pattern)!r} names a missing file"
        paths = self._each(
            lambda name: self._matches(name) or self._corpus(name, problem), expanded
        )
        return self.fs.distinct(paths)

    def _corpus(self, stem: str, problem: str) -> list[str]:
        """The last thing that a name can stand for is a Megatron pair."""
        with suppress(PermissionError):
            if "*" not in stem and is_megatron(self.fs, stem):
                return [f"{stem}.idx"]
        if self.unlisted:
            raise self.unlisted[0]
        raise FileNotFoundError(errno.ENOENT, problem, self.fs.shown(stem))

    def _matches(self, pattern: str) -> list[str]:
        """An existing path always wins over the pattern that it spells."""
        kind = self._kind(pattern)
        if kind == "folder":
            return self._in_folder(pattern)
        if kind:
            return [pattern]
        return self._glob(pattern) if names.WILDCARD.search(pattern) else []

    def _kind(self, path: str) -> Kind | None:
        try:
            return self.fs.kind(path)
        except PermissionError:
            # A bucket may say this of any key that it lacks.
            if not names.WILDCARD.search(path) and names.expand(path) == [path]:
                raise
            return None

    def _in_folder(self, folder: str) -> list[str]:
        listing = FolderEntries(self.fs, folder, self.fs.entries(folder), self.search)
        paths = listing.dataset()
        self._check_shards(paths, lambda _: True)
        if not paths:
            self.folders[folder] = listing.subfolder_error()
        return paths or [folder]

    def _glob(self, pattern: str) -> list[str]:
        top, steps = pattern, list[str]()
        while names.WILDCARD.search(top) and top != self.fs.path.dirname(top):
            top, step = self.fs.path.split(top)
            steps.insert(0, step)
        if steps[-1:] == ["**"]:
            steps.append("*")
        last = steps.pop() if steps else ""
        folders = [top]
        for step in steps:
            if step == "**":
                # Where side files are left out, so are folders such as Spark's _temporary.
                folders = self._trees(folders, skip_underscores=last == "*")
            else:
                folders = self._each(partial(self._subfolders, step), folders)
        paths = self._each(partial(self._files, last), folders)
        paths = self.fs.distinct(sorted(paths, key=names.natural))
        self._check_shards(paths, self._matcher(last))
        return paths

    def _subfolders(self, step: str, folder: str) -> list[str]:
        literal = self.fs.path.join(folder, step)
        if not names.WILDCARD.search(step):
            return [literal]
        entries = self._entries(folder, step)
        if any(each.name == step and each.kind == "folder" for each in entries):
            return [literal]
        matches, found = self._matcher(step), []
        for name, kind, _ in entries:
            if not matches(name) or (names.SYSTEM_ENTRY.fullmatch(name) and step[0] != "."):
                continue
            path = self.fs.path.join(folder, name)
            if kind == "folder":
                found.append(path)
            elif kind == "broken" and not self.fs.path.splitext(name)[1]:
                problem = "The pattern needs this folder, but it is a broken link"
                self.unlisted.append(FileNotFoundError(errno.ENOENT, problem, self.fs.shown(path)))
        return found

    def _trees(self, tops: list[str], skip_underscores: bool) -> list[str]:
        """These folders and all below them, each once."""
        self.fs.map(self.fs.prefetch_tree, tops)
        found: dict[str, str] = {}
        level, links = tops, list[str]()
        while level or links:
            if not level:
                # Links wait until here, so that a folder gets its own name.
                level, links = links, []
            fresh = []
            for folder in level:
                if (real := self.fs.real_path(folder)) not in found:
                    found[real] = folder
                    fresh.append(folder)
            level = []
            for folder, entries in zip(fresh, self.fs.map(self._entries, fresh), strict=True):
                for name, kind, is_link in sorted(entries):
                    if kind != "folder" or names.SYSTEM_ENTRY.fullmatch(name):
                        continue
                    if not (skip_underscores and name.startswith("_")):
                        (links if is_link else level).append(self.fs.path.join(folder, name))
        return list(found.values())

    def _files(self, step: str, folder: str) -> list[str]:
        if not names.WILDCARD.search(step):
            # A folder that can't be listed may still let its files be opened.
            with suppress(PermissionError):
                if self.fs.kind(path := self.fs.path.join(folder, step)) not in (None, "folder"):
                    return [path]
        listing = FolderEntries(self.fs, folder, self._entries(folder, step), self.search)
        return listing.matching(step, self._matcher(step))

    def _entries(self, folder: str, step: str = "") -> list[Entry]:
        try:
            return self.fs.entries(folder, re.split(r"[*?[]", step)[0])
        except PermissionError as error:
            if all(str(each) != str(error) for each in self.unlisted):
                self.unlisted.append(error)
            return []

    def _matcher(self, step: str) -> Callable[[str], object]:
        return names.matcher(step, ignore_case=self.fs.path.normcase("A") == "a")

    def _check_shards(self, paths: Iterable[str], matches: Callable[[str], object]) -> None:
        shown = (self.fs.shown(path) for path in paths if "-of-" in path)
        self.search.problems += map(FormatError, shard_problems(shown, matches))

    def _each(self, step: Callable[[str], list[str]], paths: Sequence[str]) -> list[str]:
        return list(chain.from_iterable(self.fs.map(step, paths)))
