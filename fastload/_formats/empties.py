"""Shards without records, which a job leaves wherever one of its workers had nothing to write.

Such a shard can't show what it would have held, so it needn't agree with the others.
"""

from collections.abc import Sequence

from fastload._core.source import ByteSource
from fastload._formats.detect import identify
from fastload._formats.format import Format
from fastload._storage.compression import codec_of, inflate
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
        found, offsets = _format_and_offsets(model, chosen, compression)
    except FormatError:
        return sources
    headless = not found.has_signature and set(offsets) == {0}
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
        _format_and_offsets(source, chosen, compression)
    except FormatError:
        return False
    return True


def _format_and_offsets(
    source: ByteSource, chosen: Format | None, compression: str | None
) -> tuple[Format, Sequence[int]]:
    file = identify(chosen, compression, None, source)
    return file.format, file.read(file.format.reader.record_offsets)
