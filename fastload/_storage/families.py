"""Families of shards, whose names differ only in numbers and ids, and the shards that they lack."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from fastload._storage.names import DOWNLOAD_SUFFIXES, listed, matcher

# A UUID, a hexadecimal id or a number. A short id needs a digit, or "facade" would be one.
ID = re.compile(
    r"(?<![a-z0-9])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|[0-9a-f]{8,}|(?=[a-f]*[0-9])[0-9a-f]{6,})(?![a-z0-9])|[0-9]+",
    re.IGNORECASE,
)
# Hugging Face may put a hash, which differs from shard to shard, after the count.
NUMBERED = re.compile(
    r"(?P<stem>.*[^0-9]|)(?P<number>[0-9]{1,18})-of-(?P<count>[0-9]{1,18})"
    r"(?P<hash>-[0-9a-f]{8,}\b)?(?P<suffix>[^0-9/\\][^/\\]*|)",
    re.DOTALL,
)
# The AWS command line adds eight random hexadecimal digits, and rclone puts them before its suffix.
UNFINISHED = re.compile(
    rf"(.+?)(?=[._])(?:(?:_|\.[0-9a-f]{{8}})?\.(?:{DOWNLOAD_SUFFIXES})|\.(?=[0-9]*[a-f])[0-9a-f]{{8}})",
    re.IGNORECASE | re.DOTALL,
)


def family_of(name: str) -> str:
    return ID.sub("*", name)


def families_of(names: Iterable[str]) -> list[list[str]]:
    families = defaultdict[str, list[str]](list)
    for name in names:
        families[family_of(name)].append(name)
    return list(families.values())


def extension_of(name: str) -> str:
    """What files of one kind have in common. Without an extension, that is the whole family."""
    return family_of(name).rpartition(".")[2]


def pattern_for(family: Sequence[str], neighbours: Iterable[str]) -> str:
    """A pattern that matches all of a family, and none of the other files among `neighbours`."""
    if len(family) == 1 and not re.search(r"[0-9](\.[^0-9]*)?\Z", family[0]):
        return family[0]
    others = set(neighbours).difference(family)
    model = glob.escape(family[0])
    exact = ID.sub(lambda found: "?" * len(found[0]), model)
    for pattern in (family_of(model), ID.sub("*[0-9]", model), exact):
        matches = matcher(pattern)
        if all(map(matches, family)) and not any(map(matches, others)):
            return pattern
    return "{" + ",".join(family) + "}" if len(family) > 1 else family[0]


def shard_problems(
    paths: Iterable[str], matches: Callable[[str], object] = lambda _: True
) -> list[str]:
    """A message for each family of `-K-of-N` names that has a gap, or shards of an earlier run.

    `matches` says whether the glob that gave these paths would take a base name. A glob that
    wouldn't take every number was meant to pick some, and so has no gaps.
    """
    families: dict[str, dict[int, dict[int, re.Match[str]]]] = {}
    anywhere = defaultdict[tuple[str, int], list[int]](list)
    problems = []
    for path in paths:
        if "-of-" in path and (match := NUMBERED.fullmatch(path)):
            family = f"{match['stem']}*-of-*{match['suffix']}"
            number, count = int(match["number"]), int(match["count"])
            shards = families.setdefault(family, {}).setdefault(count, {})
            if number in shards:
                problems.append(
                    f"{shards[number].string} and {os.path.basename(path)} are the same shard. "
                    "Is one left over from an earlier run?"
                )
            shards[number] = match
            anywhere[os.path.basename(family), count].append(number)
    # One set may be spread over several folders, such as one on each disk.
    spread = {key for key, seen in anywhere.items() if len(seen) == len(set(seen)) == key[1]}
    for family, counts in families.items():
        sets = [_ShardSet(count, shards) for count, shards in counts.items()]
        whole = not sets[0].missing or (os.path.basename(family), sets[0].count) in spread
        if len(sets) == 1 and whole:
            continue
        if not any(each.is_open(matches) for each in sets):
            continue
        if len(sets) > 1:
            shown = "; ".join(listed(each.paths(), len(each.shards)) for each in sets)
            problems.append(
                f"{family} mixes shards of {' and of '.join(map(str, counts))}, so records may "
                f"come twice. Are some left over from an earlier run? They are {shown}."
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
            f"{listed(names, self.missing)}.{doubt if self.ambiguous else ''}"
        )
