"""The rules for names: braces, `name@N`, natural order, side files and numbered shards.

Nothing here looks at a file system, so the same rules serve local folders and buckets.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any

# A pattern may stand for this many names. A slip such as {0..9999999999} is refused at once.
MOST_NAMES = 1_000_000
# A message lists this many names, and counts the rest.
MOST_LISTED = 8

NUMBER_RANGE = re.compile(r"([0-9]{1,18})\.\.([0-9]{1,18})(?:\.\.0*([1-9][0-9]{0,17}))?")
SHARD_COUNT = re.compile(r"(.*[^/\\])@0*([1-9][0-9]{0,17})([._-][^/\\@]*)?", re.DOTALL)
# Hugging Face may put a hash, which differs from shard to shard, after the count.
NUMBERED = re.compile(
    r"(?P<stem>.*[^0-9]|)(?P<number>[0-9]{1,18})-of-(?P<count>[0-9]{1,18})"
    r"(?P<hash>-[0-9a-f]{8,}\b)?(?P<suffix>[^0-9/\\][^/\\]*|)",
    re.DOTALL,
)
# A name such as val-007.tar, which has no count but says which split it belongs to.
OF_A_SPLIT = re.compile(
    r"((?:.*[-_.])?(?:train|training|test|val|valid|validation|dev|eval)[-_.]?)[0-9]+(\.[^0-9].*|)"
)
SIDE_FILE = re.compile(
    r"[._].*|thumbs\.db|desktop\.ini"
    r"|(readme|licen[cs]e|copying|notice)(\.(html?|rst|pdf)|(?-i:[-_][A-Z][-A-Z0-9.]*))?"
    r"|(md5|sha[0-9]*|check)sums?"
    r"|.*\.(json|txt|md|crc|crc32c?|sfv|md5(sum)?|sha[0-9]*(sum)?"
    r"|part|partial|crdownload|download|incomplete|aria2|tmp|gstmp)",
    re.IGNORECASE | re.DOTALL,
)
INDEX_SUFFIXES = (".idx", ".index", ".tfindex", ".lst")
# What follows the stem in the name of a file that such an index serves.
INDEXED_SUFFIXES = ("", ".rec", ".tar", ".tfrec", ".tfrecord", ".tfrecords")
CHECKPOINT_INDEX = ".safetensors.index.json"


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
        depth += mark[0] == "{"
        if depth == 1:
            cuts.append(mark.start())
        if depth == 1 and mark[0] == "}":
            yield cuts[0], mark.end(), [pattern[a + 1 : b] for a, b in pairwise(cuts)]
            cuts = []
        depth -= depth > 0 and mark[0] == "}"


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


def is_side_file(path: str) -> bool:
    """Whether a folder or a bare `*` leaves this file out, whatever lies beside it."""
    return SIDE_FILE.fullmatch(os.path.basename(path)) is not None


def without_companions(
    paths: Sequence[str], is_megatron: Callable[[str], bool] = lambda _: True
) -> list[str]:
    """Keep one name for each data file that comes with an index.

    A Megatron pair goes by its `.idx`. An IDX array has that suffix too, so a caller that can look
    inside the file says which it is. Any other pair goes by its data file.
    """
    present, companions = set(paths), set()
    for path in paths:
        if path.endswith(INDEX_SUFFIXES):
            stem = path.rpartition(".")[0]
            if path.endswith(".idx") and f"{stem}.bin" in present and is_megatron(path):
                companions.add(f"{stem}.bin")
            elif any(stem + suffix in present for suffix in INDEXED_SUFFIXES):
                companions.add(path)
    return [path for path in paths if path not in companions]


def folder_files(
    paths: Iterable[str], is_megatron: Callable[[str], bool] = lambda _: True
) -> list[str]:
    """The files that a folder stands for, in order, given all those that lie directly in it."""
    paths = sorted(paths, key=natural)
    visible = [path for path in paths if not os.path.basename(path).startswith(".")]
    if indexes := [path for path in visible if path.endswith(CHECKPOINT_INDEX)]:
        _require_one("checkpoints", indexes)
        return indexes
    data = without_companions([path for path in paths if not is_side_file(path)], is_megatron)
    _require_one("sets of shards", dict.fromkeys(filter(None, map(_family, data))))
    return data


def _require_one(what: str, patterns: Collection[str]) -> None:
    if len(patterns) > 1:
        listed = ", ".join(map(repr, patterns))
        raise ValueError(f"the folder holds {len(patterns)} {what}; choose one of {listed}")


def _family(path: str) -> str | None:
    """A pattern for the shards that belong with this one."""
    if "-of-" in path and (match := NUMBERED.fullmatch(path)):
        return _pattern_of(match)
    name = os.path.basename(path)
    match = OF_A_SPLIT.fullmatch(name)
    return match and f"{path.removesuffix(name)}{match[1]}*{match[2]}"


def _pattern_of(shard: re.Match[str]) -> str:
    return f"{shard['stem']}*-of-*{shard['suffix']}"


def shard_problems(
    paths: Iterable[str], matches: Callable[[str], object] = lambda _: True
) -> list[str]:
    """A message for each family of `-K-of-N` names that has a gap, or more than one N.

    `matches` says whether the glob that gave these paths would take a base name. A glob that
    wouldn't take every number was meant to pick some, and so has no gaps.
    """
    families: dict[str, dict[int, dict[int, re.Match[str]]]] = {}
    anywhere = defaultdict[tuple[str, int], list[int]](list)
    for path in paths:
        if "-of-" in path and (match := NUMBERED.fullmatch(path)):
            counts = families.setdefault(family := _pattern_of(match), {})
            counts.setdefault(int(match["count"]), {})[int(match["number"])] = match
            anywhere[os.path.basename(family), int(match["count"])].append(int(match["number"]))
    # One set may be spread over several folders, such as one on each disk.
    spread = {key for key, seen in anywhere.items() if len(seen) == len(set(seen)) == key[1]}
    problems = []
    for family, counts in families.items():
        sets = [_ShardSet(count, shards) for count, shards in counts.items()]
        whole = not sets[0].missing or (os.path.basename(family), sets[0].count) in spread
        if len(sets) == 1 and whole:
            continue
        if not any(each.is_open(matches) for each in sets):
            continue
        if len(sets) > 1:
            listed = "; ".join(_listed(each.paths(), len(each.shards)) for each in sets)
            problems.append(
                f"{family} mixes shards of {' and of '.join(map(str, counts))}, so records may "
                f"come twice. Are some left over from an earlier run? They are {listed}."
            )
        else:
            problems.append(f"{family} {sets[0].gaps()}")
    return problems


class _ShardSet:
    """The shards of one family that give the same count."""

    def __init__(self, count: int, shards: dict[int, re.Match[str]]) -> None:
        self.count, self.shards = count, shards
        # TensorFlow counts from 0 and Hugging Face from 1. Without either end, it could be either.
        self.first = int(0 not in shards and count in shards)
        self.ambiguous = 0 not in shards and count not in shards
        self.numbers = range(self.first, self.first + count)
        self.missing = count - sum(number in self.numbers for number in shards)

    def name(self, number: int) -> str:
        model = next(iter(self.shards.values()))
        digits = min(len(match["number"]) for match in islice(self.shards.values(), 16))
        name = model["stem"] + str(number).zfill(digits) + model.string[model.end("number") :]
        return os.path.basename(name)

    def paths(self) -> Iterator[str]:
        return (os.path.basename(match.string) for match in self.shards.values())

    def is_open(self, matches: Callable[[str], object]) -> bool:
        # A wildcard stands for whole digits, so the first thousand numbers and the last one tell.
        last = self.count if self.ambiguous else self.first + self.count - 1
        return all(matches(self.name(number)) for number in [*self.numbers[:1000], last])

    def gaps(self) -> str:
        names = (self.name(number) for number in self.numbers if number not in self.shards)
        doubt = f" If they count from 1, read {self.name(self.count)} for the first."
        return (
            f"lacks {self.missing:,} of its {self.count:,} shards: "
            f"{_listed(names, self.missing)}.{doubt if self.ambiguous else ''}"
        )


def _listed(names: Iterable[str], count: int) -> str:
    rest = f" and {count - MOST_LISTED:,} more" if count > MOST_LISTED else ""
    return ", ".join(islice(names, MOST_LISTED)) + rest
