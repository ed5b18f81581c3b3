"""Which objects a URL names. The rules are those for local files, from names.py."""

import errno
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from fastload._core.source import ByteSource
from fastload._kernels.executor import for_each
from fastload._storage import names
from fastload._storage.remote import is_url
from fastload._storage.remote.source import IN_FLIGHT, Remote, Url, all_opened, opened
from fastload._storage.walk import MEGATRON_MAGIC, WILDCARD
from fastload._values.warn import warn_of_loss

Item = TypeVar("Item")
Result = TypeVar("Result")
Found = Sequence[Url | Remote]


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


def remote_sources(urls: Iterable[str]) -> list[ByteSource]:
    given: Found = [url if isinstance(url, Url) else Url(url) for url in urls]
    return all_opened(_replaced(_matches, _replaced(_expanded, given)))


def _at_once(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return for_each(items, lambda item, _: work(item), min(IN_FLIGHT, len(items)))


def _replaced(step: Callable[[Url], Found], items: Found) -> list[Url | Remote]:
    lists = _at_once(lambda each: step(each) if isinstance(each, Url) else [each], items)
    return [each for some in lists for each in some]


def _expanded(url: Url) -> Found:
    path = url.parts()[1]
    if url.on_web:
        # A web server's `@` is part of a name.
        paths = [each.replace("\0", "@") for each in names.expand(path.replace("@", "\0"))]
    elif (paths := names.expand(path)) != [path] or WILDCARD.search(path.replace("*", "")):
        # An existing key always wins over the pattern that it spells. A star matches itself, so
        # there the listing tells, without this request.
        with suppress(FileNotFoundError, PermissionError):
            return [opened(url)]
    return [*map(url.at, dict.fromkeys(paths))]


def _matches(url: Url) -> Found:
    path = url.parts()[1]
    if not url.on_web and WILDCARD.search(path):
        return _globbed(url)
    if not url.on_web and (not path or path.endswith("/")):
        return _in_folder(url) or _missing("The folder holds no data files", url)
    try:
        return [opened(url)]
    except FileNotFoundError as error:
        missing = error
    if not url.on_web and (files := _in_folder(url)):
        return files
    # Megatron names a corpus by what its two files' names have in common.
    with suppress(FileNotFoundError, PermissionError):
        if (index := opened(url.at(f"{path}.idx"))).head.startswith(MEGATRON_MAGIC):
            return [index]
    raise missing


def _globbed(url: Url) -> Found:
    listed = url.store.glob(str(url), _at_once)
    paths = sorted((_path(each.url) for each in listed), key=names.natural)
    if url.parts()[1] in paths:
        return [url]
    last = url.rpartition("/")[2]
    if last in ("*", "**"):
        paths = [path for path in paths if not names.is_side_file(path)]
    found = _chosen(url, paths, names.without_companions, lambda name: fnmatchcase(name, last))
    return found or _missing("No file matches", url)


def _in_folder(url: Url) -> Found:
    paths = [_path(each.url) for each in url.store.list(str(url), False)]
    files = [path for path in paths if not path.endswith("/")]
    found = _chosen(url, files, names.folder_files, lambda _: True)
    if not found and len(files) < len(paths):
        pattern = f"{url.name.removesuffix('/')}/**/*"
        hint = f"The folder has only subfolders; name their files with a glob such as {pattern!r}"
        raise IsADirectoryError(errno.EISDIR, hint, url.name)
    return found


def _chosen(
    url: Url,
    paths: list[str],
    choose: Callable[[list[str], Callable[[str], bool]], list[str]],
    matches: Callable[[str], bool],
) -> Found:
    """Apply a rule that leaves files out, and warn of missing shards."""
    present = set(paths)
    paired = [path for path in paths if path.endswith(".idx") and f"{path[:-4]}.bin" in present]
    indexes = dict(zip(paired, all_opened([*map(url.at, paired)]), strict=True))
    paths = choose(paths, lambda path: indexes[path].head.startswith(MEGATRON_MAGIC))
    for problem in names.shard_problems(paths, matches):
        warn_of_loss(url.at("").name + problem)
    return [indexes.get(path) or url.at(path) for path in paths]


def _path(url: str) -> str:
    return Url(url).parts()[1]


def _missing(problem: str, url: Url) -> Found:
    raise FileNotFoundError(errno.ENOENT, problem, url.name)
