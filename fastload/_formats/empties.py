"""Shards without records, which a job leaves wherever one of its workers had nothing to write.

Such a shard can't show what it would have held, so it needn't agree with the others.
"""

from collections.abc import Mapping
from typing import Any

from fastload._core.source import ByteSource
from fastload._formats.detect import describe
from fastload._formats.format import Format
from fastload._storage.compression import codec_of, inflate
from fastload._tables.fixed import columns_of
from fastload._tables.shards import Fixed
from fastload._values.errors import FormatError

# No bytes, once compressed, make a file no larger than this, even with a name in its header.
LARGEST_BLANK = 120


def without_blanks(
    sources: list[ByteSource], chosen: Format | None = None, compression: str | None = "auto"
) -> list[ByteSource]:
    """Leave out the files of no bytes that only their neighbours show to be valid.

    If the neighbours' format has a header, such a file is a failed write, and stays to be refused.
    """
    tiny = [each for each in sources if each.size is not None and each.size <= LARGEST_BLANK]
    blank = {id(each) for each in tiny if len(sources) > 1 and _is_blank(each, compression)}
    model = next((each for each in sources if id(each) not in blank), None)
    if not blank or not model or not model.repeatable:
        return sources
    try:
        found, _, parts = describe(model, chosen, compression, None)
    except FormatError:
        return sources
    headless = not found.has_signature and all(getattr(part, "offset", 1) == 0 for part in parts)
    if not (found.may_be_empty or headless):
        return sources
    return [each for each in sources if id(each) not in blank or _reads(each, chosen, compression)]


def _is_blank(source: ByteSource, compression: str | None) -> bool:
    if not source.size:
        return True
    head = source.peek(LARGEST_BLANK)[0]
    codec = codec_of(head, source.path) if compression == "auto" else compression
    return codec is not None and inflate(source, codec).peek(1) == (b"", None)


def _reads(source: ByteSource, chosen: Format | None, compression: str | None) -> bool:
    """A blank file that is valid on its own stays, since the order of blocks counts the shards."""
    try:
        return bool(describe(source, chosen, compression, None))
    except FormatError:
        return False


def without_odd_empties(files: list[Mapping[Any, Fixed]]) -> list[Mapping[Any, Fixed]]:
    """Leave out files with no records and other columns, such as an npy of `np.array([])`."""
    empty = {k for k, file in enumerate(files) for shard in file.values() if shard.count == 0}
    empty = {k for k in empty if all(shard.count == 0 for shard in files[k].values())}
    if not empty or len(empty) == len(files):
        return files
    usual = _columns(next(file for k, file in enumerate(files) if k not in empty))
    return [file for k, file in enumerate(files) if k not in empty or _columns(file) == usual]


def _columns(file: Mapping[Any, Fixed]) -> dict[Any, Any]:
    return {names: columns_of(shard.record) for names, shard in file.items()}
