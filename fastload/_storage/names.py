"""The rules for names: braces, `name@N`, natural order, side files and splits.

Nothing here looks at a file system, so the same rules serve local folders and buckets.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any

# A pattern may stand for this many names. A slip such as {0..9999999999} is refused at once.
MOST_NAMES = 1_000_000
# A message lists this many names, and counts the rest.
MOST_LISTED = 8

NUMBER_RANGE = re.compile(r"([0-9]{1,18})\.\.([0-9]{1,18})(?:\.\.0*([1-9][0-9]{0,17}))?")
SHARD_COUNT = re.compile(r"(.*[^/\\])@0*([1-9][0-9]{0,17})([._-][^/\\@]*)?", re.DOTALL)
WILDCARD = re.compile(r"[*?]|\[.+\]")
# What file systems, archivers and file browsers leave behind.
SYSTEM_ENTRY = re.compile(
    r"\..*|__MACOSX|__pycache__|@eaDir|lost\+found|\$RECYCLE\.BIN|System Volume Information"
    r"|Thumbs\.db|desktop\.ini",
    re.IGNORECASE | re.DOTALL,
)
DOWNLOAD_SUFFIXES = "part|partial|filepart|crdownload|download|incomplete|aria2|tmp|gstmp"
SIDE_FILE = re.compile(
    rf"{SYSTEM_ENTRY.pattern}|_.*"
    r"|(readme|licen[cs]e|copying|notice)(\.(html?|rst|pdf)|(?-i:[-_][A-Z][-A-Z0-9.]*))?"
    r"|(md5|sha[0-9]*|check)sums?"
    rf"|.*\.(json|txt|md|crc|crc32c?|sfv|md5(sum)?|sha[0-9]*(sum)?|{DOWNLOAD_SUFFIXES})",
    re.IGNORECASE | re.DOTALL,
)
# It may be a side file by its name, but can hold records all the same.
JSON_FILE = re.compile(r"[^._].*\.(nd)?jsonl?(\.(gz|xz|bz2|zstd?))?", re.IGNORECASE | re.DOTALL)
PICTURE_SUFFIXES = (
    ".jpg", ".jpeg", ".png", ".webp", ".jpe", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".avif",
    ".ppm", ".pgm", ".pbm", ".pnm", ".apng", ".heic", ".heif", ".jp2", ".j2k", ".jxl", ".tga",
    ".pcx", ".ico", ".dib", ".exr", ".qoi",
)  # fmt: skip
SPLIT = re.compile(
    r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|unlabell?ed)(?![a-z])",
    re.IGNORECASE,
)


def expand(pattern: str) -> list[str]:
    """The names that a pattern's braces and `@N` stand for, in the order written.

    Wildcards are left as they are, and so are braces that hold neither a comma nor a range.
    """
    names = _limited(_unbraced(pattern), pattern)
    return _limited(chain.from_iterable(_shards(name) for name in names), pattern)


def _limited(names: Iterable[str], pattern: str) -> list[str]:
    some = list(islice(names, MOST_NAMES + 1))
    _require_few(len(some), pattern)
    return some


def _require_few(count: int, pattern: str) -> None:
    if count > MOST_NAMES:
        raise ValueError(f"the pattern {pattern!r:.200} stands for more than {MOST_NAMES:,} names")


def _unbraced(pattern: str) -> list[str]:
    names, done = [""], 0
    for start, stop, pieces in _groups(pattern):
        if len(pieces) > 1:
            choices = _limited(chain.from_iterable(map(_unbraced, pieces)), pattern)
        elif match := NUMBER_RANGE.fullmatch(pieces[0]):
            choices = _numbers(match, pattern)
        else:
            choices = [f"{{{inner}}}" for inner in _unbraced(pieces[0])]
        _require_few(len(names) * len(choices), pattern)
        names = [name + pattern[done:start] + choice for name in names for choice in choices]
        done = stop
    return [name + pattern[done:] for name in names]


def _groups(pattern: str) -> Iterator[tuple[int, int, list[str]]]:
    """Where each outermost pair of braces starts and stops, and what lies between its commas."""
    depth, cuts = 0, []
    for mark in re.finditer("[{,}]", pattern):
        if mark[0] == "{":
            depth += 1
        if depth == 1:
            cuts.append(mark.start())
        if depth == 1 and mark[0] == "}":
            yield cuts[0], mark.end(), [pattern[a + 1 : b] for a, b in pairwise(cuts)]
            cuts = []
        if depth and mark[0] == "}":
            depth -= 1


def _numbers(match: re.Match[str], pattern: str) -> list[str]:
    first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    _require_few(len(numbers), pattern)
    padded = any(end.startswith("0") and end != "0" for end in match.group(1, 2))
    width = max(len(match[1]), len(match[2])) if padded else 0
    return [str(number).zfill(width) for number in numbers]


def _shards(name: str) -> list[str]:
    if "@" not in name or not (match := SHARD_COUNT.fullmatch(name)):
        return [name]
    stem, count, suffix = match[1], int(match[2]), match[3] or ""
    _require_few(count, name)
    return [f"{stem}-{k:05}-of-{count:05}{suffix}" for k in range(count)]


def natural(path: str) -> tuple[list[Any], str]:
    """A key that sorts `part-2` before `part-10`."""
    pieces: list[Any] = re.split("([0-9]+)", path)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, path


def matcher(step: str, ignore_case: bool = False) -> Callable[[str], object]:
    """As in a shell, only a step that starts with a dot matches a hidden name."""
    visible = "" if step.startswith(".") else r"(?!\.)"
    flags = re.IGNORECASE if ignore_case else re.NOFLAG
    return re.compile(visible + fnmatch.translate(step), flags).match


def may_be_data(name: str) -> bool:
    return not SIDE_FILE.fullmatch(name) or bool(JSON_FILE.fullmatch(name))


def is_picture(name: str) -> bool:
    return name.lower().endswith(PICTURE_SUFFIXES)


def without_split(name: str) -> str | None:
    """What the names of one dataset's splits have in common, or None if this names no split."""
    rest, count = SPLIT.subn("*", name)
    return rest.lower() if count else None


def listed(names: Iterable[str], count: int) -> str:
    """The first few of `count` names, for a message."""
    rest = f" and {count - MOST_LISTED:,} more" if count > MOST_LISTED else ""
    return ", ".join(islice(names, MOST_LISTED)) + rest
