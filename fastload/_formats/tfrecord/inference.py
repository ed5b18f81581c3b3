"""Working out the `Example` of TFRecord files that come without one.

The schema depends on every record. Surveying them all first would double the time of a load, so
`load` guesses from the first records, and surveys only if a later one proves the guess wrong.
"""

from collections.abc import Collection
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from fastload._core.damage import Losses
from fastload._core.options import Budget
from fastload._core.schema import Name
from fastload._core.source import ByteSource
from fastload._formats.tfrecord.example import KIND_NAMES, ExampleDecoder
from fastload._kernels.survey import MOST_FEATURES, survey
from fastload._tables import cutting
from fastload._tables.framed import FramedTable
from fastload._tables.shards import Decoder, Frames
from fastload._values.errors import FormatError, LimitError
from fastload._values.example import Example, Feature

# The records that decide whether payloads are Examples at all, and that a guess comes from.
SAMPLE = 256
# Absent keys take room too, so with many a small file can stand for a huge result. A survey finds
# that out at once, where a guess would fill the memory first.
MOST_GUESSED = 256
DTYPES = {"1": bytes, "2": "float32", "3": "int64"}
# A summary is JSON, since it is cached. Its "keys" map "F" or "L" (for a list) and a name to
# [records with the key, fewest values, most values, {kind: [record, offset] of its first use}].
Summary = dict[str, Any]


class _Surveyor:
    """With a `budget`, it gives up once a `share` of the `wanted` features' values can't fit."""

    key = "features"

    def __init__(
        self, budget: Budget | None = None, wanted: Collection[Name] | None = None, share: float = 0
    ) -> None:
        self.budget, self.wanted, self.share = budget, wanted, share

    def look(self, payloads: Frames, most_keys: int | None = None) -> Summary:
        parsed, featured, foreign, tallies = survey(payloads.data, payloads.starts, payloads.ends)
        if tallies is None:
            raise _too_many(payloads.location(0).source)

        @cache
        def kinds_at(firsts: tuple[int, ...]) -> dict[str, tuple[int, int]]:
            uses = {str(kind): i for kind, i in enumerate(firsts, 1) if i >= 0}
            return {kind: payloads.location(int(payloads.ids[i]))[1:] for kind, i in uses.items()}

        keys = {}
        for (key, is_list), (records, fewest, most, size, firsts) in islice(
            tallies.items(), most_keys
        ):
            kinds = kinds_at(firsts)
            name = key.decode(errors="surrogateescape")
            keys[("L" if is_list else "F") + name] = [records, fewest, most, kinds]
            if self.budget and (self.wanted is None or name in self.wanted):
                self.budget.spend(int(size * self.share))
        malformed = len(payloads.ids) - parsed
        return {
            "parsed": parsed,
            "featured": featured,
            "foreign": foreign,
            "malformed": malformed,
            "keys": keys,
        }

    def merge(
        self, earlier: Summary | None, later: Summary | None, source: ByteSource
    ) -> Summary | None:
        if earlier is None or later is None:
            return earlier or (later and {**later, "keys": dict(later["keys"])})
        for count in ("parsed", "featured", "foreign", "malformed"):
            earlier[count] += later[count]
        for key, (records, fewest, most, kinds) in later["keys"].items():
            old = earlier["keys"].get(key, [0, fewest, most, {}])
            earlier["keys"][key] = [
                old[0] + records,
                min(old[1], fewest),
                max(old[2], most),
                kinds | old[3],
            ]
        if len(earlier["keys"]) > MOST_FEATURES:
            raise _too_many(source)
        return earlier


SURVEYOR = _Surveyor()


def holds_other_messages(summary: Summary | None) -> bool:
    """Whether some payloads are sound protobuf of another type, and none has a feature."""
    return bool(summary and summary["foreign"] > summary["malformed"] and not summary["featured"])


def other_messages(source: ByteSource) -> FormatError:
    return source.error(
        "its records are protobuf messages of another type than Example. Does the glob match too "
        'much? format="tfrecord-raw" gives the payloads as they are.'
    )


def _too_many(source: ByteSource) -> Exception:
    problem = (
        f"there are more than {MOST_FEATURES:,} features. Declare those you need in an Example."
    )
    return source.error(problem, kind=LimitError)


def infer(
    raw: Decoder, table: FramedTable, wanted: Collection[Name] | None, guess: bool
) -> Example | str:
    """Give the table its decoder, which is `raw` if payloads aren't Examples. Return the format.

    Only the `wanted` features have to be consistent.
    """
    table.make_repeatable()
    sample = _sample(table)
    example = None
    if sample and sample["malformed"] > sample["featured"]:
        pass
    elif guess and (example := _guess(sample, wanted)):
        table.use(ExampleDecoder(example, guessed=True))
        return example
    else:
        budget = Budget(table.settings.limit, table.sources[0].path)
        table.scan(surveyor=_Surveyor(budget, wanted, table.settings.share))
        example = _from_survey(table, wanted)
    table.use(ExampleDecoder(example) if example else raw)
    return example or "tfrecord-raw"


def _sample(table: FramedTable) -> Summary | None:
    for shard in map(table.shard, range(len(table.sources))):
        for chunk, _ in cutting.cut(
            shard, Losses(table.settings.damage), SAMPLE, table.settings.limit
        ):
            payloads, _ = shard.framing.open(chunk)
            if len(payloads.ids):
                return SURVEYOR.look(payloads, MOST_GUESSED + 1)
    return None


def _guess(sample: Summary | None, wanted: Collection[Name] | None) -> Example | None:
    if not sample or sample["malformed"] or not sample["featured"]:
        return None
    if len(sample["keys"]) > MOST_GUESSED:
        return None
    names = [key[1:] for key in sample["keys"]]
    settled = all(len(tally[3]) <= 1 for tally in sample["keys"].values())
    if settled and len(set(names)) == len(names) and set(wanted or ()) <= set(names):
        return _example(sample)
    return None


def _from_survey(table: FramedTable, wanted: Collection[Name] | None) -> Example | None:
    total: Summary | None = None
    scanned = [*zip(table.sources, table.scans, strict=True)]
    for source, scan in scanned:
        total = SURVEYOR.merge(total, scan.summary, source)
    if not total or (total["foreign"] and not total["featured"]):
        return None
    _refuse_too_wide(table, total, wanted)
    keys = total["keys"]
    doubtful = {key for key, tally in keys.items() if len(tally[3]) > 1 or _twin(key) in keys}
    uses: dict[str, dict[str, tuple[ByteSource, int, int]]] = {}
    for source, scan in scanned:
        if holds_other_messages(scan.summary):
            raise other_messages(source)
        own = scan.summary["keys"] if scan.summary and doubtful else {}
        for key in filter(doubtful.__contains__, own):
            for kind, (record, offset) in sorted(own[key][3].items(), key=lambda u: tuple(u[1])):
                role = f"{KIND_NAMES[int(kind)]} {'steps' if key[0] == 'L' else 'values'}"
                uses.setdefault(key[1:], {}).setdefault(role, (source, record, offset))
    table.surveyed_clean = not total["malformed"]
    for name, roles in uses.items():
        if len(roles) > 1:
            (first, _), (second, (source, record, offset)), *_ = roles.items()
            if wanted is None or name in wanted:
                raise source.error(
                    f"feature {name!r} has {second} here, but {first} earlier. "
                    "Leave it out with fields=, or declare an Example.",
                    record,
                    offset,
                )
            total["keys"].pop(f"F{name}", None)
            total["keys"].pop(f"L{name}", None)
    return _example(total)


def _twin(key: str) -> str:
    """The key of the feature list with this feature's name, or the other way round."""
    return ("L" if key[0] == "F" else "F") + key[1:]


def _refuse_too_wide(table: FramedTable, total: Summary, wanted: Collection[Name] | None) -> None:
    """A feature that a record lacks still takes an offset there."""
    records, limit = total["parsed"], table.settings.limit
    sparse = sum(
        tally[0] < records
        for key, tally in total["keys"].items()
        if wanted is None or key[1:] in wanted
    )
    if (size := int(8 * records * sparse * table.settings.share)) > limit:
        raise table.sources[0].error(
            f"the result needs at least {size:,} bytes, for {records:,} records times {sparse:,} "
            f"features that not all of them have, but the limit is {limit:,} (max_bytes). "
            "Choose the features you need with fields=.",
            kind=LimitError,
        )


# Thousands of keys share a few types.
_feature = lru_cache(maxsize=64)(Feature)


def _example(summary: Summary) -> Example | None:
    groups: dict[str, dict[str, Feature]] = {"F": {}, "L": {}}
    for key, (records, fewest, most, kinds) in sorted(summary["keys"].items()):
        group, name = key[0], key[1:]
        twin = summary["keys"].get(_twin(key))
        if twin and (twin[3] or group == "L") and not kinds:
            continue
        # A key that never has a kind holds no values, so any dtype would do.
        dtype = DTYPES[next(iter(kinds), "2")]
        uniform = fewest == most > 0 and (group == "L" or records == summary["parsed"])
        shape: tuple[int | None, ...] = (None,)
        if uniform and most == 1:
            shape = ()
        elif uniform and dtype is not bytes:
            shape = (most,)
        groups[group][name] = _feature(dtype, shape)
    return Example(groups["F"], lists=groups["L"]) if summary["keys"] else None
