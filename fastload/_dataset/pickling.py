"""A dataset pickles as the call that made it, in values that name no private class."""

import importlib
import os
import sys
from typing import Any

from fastload._core.damage import DamagePolicy
from fastload._core.fill import Fill
from fastload._core.options import Settings
from fastload._core.source import ByteSource
from fastload._dataset.members import Records
from fastload._dataset.opening import Resolved
from fastload._formats.files import FileList
from fastload._formats.imagefolder import ImageFolder
from fastload._storage.cache.cache import Cache
from fastload._storage.local import File
from fastload._storage.memory import Memory
from fastload._storage.remote.source import Remote, Url, all_opened

PICKLE_VERSION = 2


def state_of(call: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
    state: dict[str, Any] = {"version": PICKLE_VERSION, "call": call}
    if call == "open":
        source, format, compression, settings, *rest = arguments
        options = (settings.threads, settings.damage.skips, settings.cache.folder, settings.stack)
        arguments = (as_tuples(source), format, compression, options, *rest)
        state["fill"] = settings.fill.given
    return state | {"arguments": arguments}


def call_of(state: dict[str, Any]) -> tuple[str, tuple[Any, ...]]:
    if state["version"] != PICKLE_VERSION:
        raise ValueError("this dataset was pickled by a later version of fastload")
    if state["call"] != "open":
        return state["call"], state["arguments"]
    source, format, compression, (threads, skip, folder, stack), *rest = state["arguments"]
    damage = DamagePolicy.SKIP if skip else DamagePolicy.RAISE
    settings = Settings(threads, damage, cache=Cache(folder), stack=stack)
    settings.fill = Fill(state.get("fill"))
    return "open", (from_tuples(source), format, compression, settings, *rest)


def as_tuples(source: Resolved | ByteSource) -> Any:
    if isinstance(source, dict):
        return {name: as_tuples(each) for name, each in source.items()}
    if isinstance(source, list):
        return [*map(as_tuples, source)]
    if isinstance(source, Records):
        inner = source.source
        # h5py's objects refuse to be pickled.
        if _is_hdf5(inner) and os.path.isfile(inner.file.filename):
            return "hdf5", os.path.abspath(inner.file.filename), inner.name
        return "records", inner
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
    if isinstance(source, FileList):
        paths = [
            (str(each), each.options, *each.expected) if isinstance(each, Url) else each
            for each in source.paths
        ]
        return "files", source.location, paths
    if isinstance(source, ByteSource):
        raise TypeError("a dataset over a pipe or a file object can't be pickled; open it by path")
    return source


def from_tuples(plain: Any) -> Any:
    if isinstance(plain, dict):
        return {name: from_tuples(each) for name, each in plain.items()}
    if isinstance(plain, tuple):
        kind, *rest = plain
        return Records(_reopened_hdf5(*rest) if kind == "hdf5" else rest[0])
    if not isinstance(plain, list):
        return plain
    kinds: Any = {
        "file": reopened_file,
        "files": _file_list,
        "bytes": Memory,
        "imagefolder": ImageFolder,
        "url": Url,
    }
    return all_opened([kinds[kind](*rest) for kind, *rest in plain])


def _is_hdf5(source: Any) -> bool:
    return "h5py" in sys.modules and isinstance(source, sys.modules["h5py"].Dataset)


def _reopened_hdf5(path: str, name: str) -> Any:
    return importlib.import_module("h5py").File(path, "r")[name]


def _file_list(location: str, paths: list[Any]) -> FileList:
    return FileList(location, [each if isinstance(each, str) else Url(*each) for each in paths])


def reopened_file(location: str, path: str, size: int, modified: int, mmap: bool | None) -> File:
    file = File(location, path)
    if (size, modified) != (file.size, file.inode.modified):
        raise file.inode.changed("was replaced or rewritten")
    file.inode.mmap = mmap
    return file
