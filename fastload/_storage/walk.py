"""Which local files a folder or a pattern names. The rules for the names are in names.py.

The standard library's `glob` isn't used, since it takes the brackets in a folder's name for a
wildcard, and follows a loop of links until the system stops it.
"""

import errno
import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from fastload._storage import names
from fastload._values.warn import warn_of_loss

WILDCARD = re.compile(r"[*?]|\[.+\]")
MEGATRON_MAGIC = b"MMIDIDX\0\0"


def files_in(folder: str) -> list[str]:
    """A folder's data files. There are none if its data can only be in its subfolders."""
    with os.scandir(folder) as listing:
        entries = list(listing)
    paths = names.folder_files([each.path for each in entries if not each.is_dir()], _is_megatron)
    if not paths and not any(each.is_dir() and each.name[0] != "." for each in entries):
        raise FileNotFoundError(errno.ENOENT, "The folder holds no data files", folder)
    for problem in names.shard_problems(paths):
        warn_of_loss(problem)
    return _each_once(paths)


def paths_matching(pattern: str) -> list[str]:
    """The paths that a pattern stands for. A folder is among them only if it has no files."""
    whole = os.path.expanduser(pattern)
    if paths := _matches(whole):
        return _each_once(paths)
    # Braces are literal too in the name of a folder that exists.
    folder = os.path.dirname(whole)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    expanded = [folder + name for name in names.expand(whole[len(folder) :])]
    if expanded == [whole]:
        raise FileNotFoundError(errno.ENOENT, "No file matches", pattern)
    for name in expanded:
        if not (found := _matches(name)):
            raise FileNotFoundError(errno.ENOENT, f"{pattern!r} names a missing file", name)
        paths += found
    return _each_once(paths)


def _matches(pattern: str) -> list[str]:
    if os.path.isdir(pattern):
        return files_in(pattern) or [pattern]
    if os.path.lexists(pattern):
        return [pattern]
    # Megatron names a corpus by what its two files' names have in common.
    if _is_megatron(f"{pattern}.idx"):
        return [f"{pattern}.idx"]
    folder, steps = pattern, list[str]()
    while WILDCARD.search(folder) and folder != os.path.dirname(folder):
        folder, step = os.path.split(folder)
        steps.insert(0, step)
    steps += ["*"] if steps[-1:] == ["**"] else []
    paths = sorted(set(_walk(folder, steps)), key=names.natural) if steps else []
    if paths and steps[-1] == "*":
        paths = [path for path in paths if not names.is_side_file(path)]
    paths = names.without_companions(paths, _is_megatron)
    for problem in names.shard_problems(paths, _matcher(steps[-1])) if paths else ():
        warn_of_loss(problem)
    return paths


def _walk(folder: str, steps: list[str]) -> Iterator[str]:
    step, *rest = steps
    literal = os.path.join(folder, step)
    if step == "**":
        # Where side files are left out, so are folders such as Spark's _temporary.
        for each in _tree(folder, (".", "_") if rest[-1] == "*" else (".",)):
            yield from _walk(each, rest)
    elif rest and os.path.isdir(literal):
        yield from _walk(literal, rest)
    elif not rest and os.path.lexists(literal) and not os.path.isdir(literal):
        yield literal
    elif WILDCARD.search(step):
        matches, prefix = _matcher(step), os.path.join(folder, "")
        for entry in _entries(folder):
            if matches(entry.name) and entry.is_dir() == bool(rest):
                yield from _walk(prefix + entry.name, rest) if rest else [prefix + entry.name]


def _matcher(step: str) -> Callable[[str], object]:
    """As in a shell, only a step that starts with a dot matches a hidden name."""
    visible = "" if step.startswith(".") else r"(?!\.)"
    flags = re.IGNORECASE if os.path.normcase("A") == "a" else 0
    return re.compile(visible + fnmatch.translate(step), flags).match


def _tree(top: str, hidden: tuple[str, ...]) -> Iterator[str]:
    """A folder and all below it, each once. Links wait, so that a folder gets its own name."""
    seen, folders, links = set(), [top], list[str]()
    while folders or links:
        folder = (folders or links).pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        yield folder
        for entry in sorted(_entries(folder), key=lambda entry: entry.name, reverse=True):
            if entry.is_dir() and not entry.name.startswith(hidden):
                (links if entry.is_symlink() else folders).append(os.path.join(folder, entry.name))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """A forbidden folder, such as `lost+found`, has no matches, but a failing disk is an error."""
    harmless = FileNotFoundError, NotADirectoryError, PermissionError
    with suppress(*harmless), os.scandir(folder or os.curdir) as listing:
        return list(listing)
    return []


def _each_once(paths: list[str]) -> list[str]:
    """A file that has several names keeps its own, in preference to that of a link."""
    chosen: dict[object, str] = {}
    for path in paths:
        status = os.stat(path)
        # Some file systems have no inode numbers, and others repeat them.
        file = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
        key = file, status.st_size, status.st_mtime_ns
        if key not in chosen or (os.path.islink(chosen[key]) and not os.path.islink(path)):
            chosen.pop(key, None)
            chosen[key] = path
    return list(chosen.values())


def _is_megatron(index: str) -> bool:
    if not os.path.isfile(index):
        return False
    with open(index, "rb") as file:
        return file.read(len(MEGATRON_MAGIC)) == MEGATRON_MAGIC
