"""Saying what is wrong with a record that the kernel has refused."""

from collections.abc import Callable
from typing import TypeVar

from fastload._kernels.json_records import NESTING_LIMIT, JsonWalker
from fastload._tables.cutting import SKIP_ADVICE
from fastload._tables.shards import Frames

# As `Problem` in json_records.pyx.
SYNTAX, BAD_STRING, NO_OBJECT, SURPLUS, TOO_DEEP, BAD_TEXT, MISFIT, _, TOO_MANY = range(9)
# A record, its problem, the offset of that within it, and the node that is to blame or -1.
Failure = tuple[int, int, int, int]
AnyWalker = TypeVar("AnyWalker", bound=JsonWalker)

NOT_UTF8 = f"isn't UTF-8. Was the file saved in another encoding? {SKIP_ADVICE}"


def walked(make: Callable[[], AnyWalker], records: Frames) -> tuple[AnyWalker, list[Failure]]:
    """A walker that has been through the records: the quick way if that goes well."""
    walker = make()
    if not walker.walk(records.data, records.starts, records.ends, False):
        return walker, []
    walker = make()
    return walker, walker.walk(records.data, records.starts, records.ends, True)


def excerpt(data: bytes | memoryview) -> str:
    return repr(bytes(data[:24]).partition(b"\n")[0].decode(errors="replace"))


def no_object(data: bytes | memoryview) -> str:
    return f"a record has to be a JSON object, but this starts with {excerpt(data)}. {SKIP_ADVICE}"


def malformed(records: Frames, failure: Failure) -> str:
    """Describe a record that isn't valid JSON."""
    k, problem, at, _ = failure
    record = memoryview(records.data)[records.starts[k] : records.ends[k]]
    before, rest = bytes(record[:at][-1:]), record[at:]
    offset = records.location(int(records.ids[k])).offset + at
    if problem == NO_OBJECT:
        return no_object(rest)
    if problem == TOO_DEEP:
        return f"its lists and objects are nested deeper than the limit of {NESTING_LIMIT}."
    if not bytes(rest[:4096]).strip():
        return (
            "the record ends before its JSON does. Either it was cut off, or it goes on over "
            f"several lines, which JSON Lines doesn't allow; {SKIP_ADVICE}"
        )
    if problem == SURPLUS and before == b"\r":
        return "its line ends with a lone CR, but JSON Lines needs LF or CRLF."
    what = {
        SYNTAX: "this is not valid JSON",
        BAD_STRING: "a string has a bad escape or a raw control character",
        SURPLUS: "each record needs a line of its own, but more follows this one",
    }[problem]
    return f"{what}: byte {offset:,} begins {excerpt(rest)}. {SKIP_ADVICE}"
