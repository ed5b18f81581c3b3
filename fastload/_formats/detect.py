"""Telling a file's compression and format: by its content first, and its name second."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from fastload._core.options import Settings
from fastload._core.source import ByteSource
from fastload._formats import layout, mistaken
from fastload._formats.format import Files, Fit, Format, Identified
from fastload._formats.registry import FORMATS
from fastload._formats.tfrecord import records as tfrecord
from fastload._storage.compression import codec_of, inflate, split_suffix
from fastload._storage.find import Folder
from fastload._storage.memory import Memory
from fastload._storage.probe import FURTHEST_GUESS, Probe
from fastload._values.errors import FormatError
from fastload._values.example import Example
from fastload._values.layout import Layout


def format_for(choice: Any) -> Format | None:
    """The format that a `format=` argument stands for."""
    if isinstance(choice, Layout):
        return layout.format_of(choice)
    if isinstance(choice, Example):
        return tfrecord.format_of(choice)
    if choice is not None and (not isinstance(choice, str) or choice not in FORMATS):
        raise ValueError(
            f"format is one of {', '.join(FORMATS)}; not {choice!r:.80}. Wrap a dtype or a list "
            "of fields in Layout(...), and a dict of features in Example(...)."
        )
    return FORMATS.get(choice or "")


def formats_named(name: str) -> list[Format]:
    return [each for each in FORMATS.values() if each.names and re.search(each.names, name)]


def format_to_write(path: str, choice: Any) -> Format | None:
    """The format that was chosen, or else the one that the file's name tells."""
    named = formats_named(split_suffix(os.path.basename(path))[0])
    return format_for(choice) or next(iter(named), None)


def files_of(
    sources: list[ByteSource],
    chosen: Format | None,
    compression: str | None = "auto",
    settings: Settings | None = None,
) -> Files:
    """Tell the format of a source's files or folders, by the first of them."""
    settings = settings or Settings()
    identify_one = partial(identify, chosen, compression, settings.max_bytes)
    if isinstance(sources[0], Folder):
        for format in [chosen] if chosen else FORMATS.values():
            if format.owns_folder and format.owns_folder(sources[0]):
                return Files(sources, format, identify_one)
    try:
        first = identify_one(sources[0])
    except FormatError:
        # Whether a ruined file can be skipped is for the others' format to say, wherever it lies.
        if settings.damage.skips and all(each.repeatable for each in sources):
            for source in sources[1:]:
                with suppress(FormatError):
                    format = identify_one(source).format
                    return Files(sources, format, identify_one, None, settings.threads)
        raise
    return Files(sources, first.format, identify_one, first, settings.threads)


def identify(
    chosen: Format | None, compression: str | None, limit: int | None, source: ByteSource
) -> Identified:
    """A file's format and codec. One that plainly isn't in the `chosen` format is refused."""
    probe = Probe(source, limit)
    codec = compression
    if codec == "auto":
        codec = codec_of(probe.head, source.path)
        # A length or a count can happen to spell a codec's magic.
        if codec and _is_plain(probe, chosen):
            codec = None
    if codec:
        probe, codec = _inflated(probe, codec, compression == "auto")
    try:
        _refuse_failed_download(probe, chosen)
        if not chosen:
            chosen = _detect(probe)
        elif compression is not None:
            _refuse_other_format(probe, chosen)
        return Identified(chosen, codec, probe)
    except FormatError:
        if probe.failure:
            raise probe.failure from None
        raise


def _inflated(probe: Probe, codec: str, guessed: bool) -> tuple[Probe, str | None]:
    """What the stream holds, or the file itself if it proves to be no such stream."""
    source = probe.source
    inner = Probe(inflate(source, codec), probe.limit)
    if not guessed:
        return inner, codec
    if inner.failure and source.repeatable and not split_suffix(source.path or "")[1]:
        if mistaken.only_starts_compressed(probe, inner, codec):
            return probe, None
    elif (again := codec_of(inner.head, None)) and _inflates(inner.head, again):
        problem = f"it is compressed twice, with {again} and then {codec}. Unpack it once."
        raise source.error(problem, offset=0)
    return inner, codec


def _inflates(head: bytes, codec: str) -> bool:
    """Whether these bytes start a real stream. zlib's magic is too short to tell."""
    return codec != "zlib" and bool(inflate(Memory(head), codec).peek(1)[0])


def _is_plain(probe: Probe, chosen: Format | None) -> bool:
    if chosen:
        return chosen.sniff(probe) is not Fit.NO
    if any(each.sniff(probe) is not Fit.NO for each in formats_named(probe.name)):
        return True
    return any(each.sniff(probe) is Fit.CERTAIN for each in FORMATS.values())


def _refuse_failed_download(probe: Probe, chosen: Format | None) -> None:
    if not probe.head:
        expected = [chosen] if chosen else formats_named(probe.name)
        if not any(each.may_be_empty for each in expected):
            raise probe.source.error("the file is empty. Did a download or a copy fail?", offset=0)
    elif problem := mistaken.failed_download(probe.head):
        raise probe.source.error(problem, offset=0)


def _refuse_other_format(probe: Probe, chosen: Format) -> None:
    """Refuse a file that is plainly not in the format that was asked for."""
    problem = mistaken.by_signature(probe.head)
    if not chosen.has_signature:
        if signed := _by_signature(probe):
            actual, offsets = signed
            if chosen.declared_offset in offsets:
                return
            problem = problem or (
                f"this is a file of format {actual.name!r}, whose own header would be read as "
                "records. Leave out format=."
            )
        problem = problem or mistaken.by_name(probe)
    if problem and chosen.sniff(probe) in (Fit.NO, Fit.DAMAGED):
        raise probe.source.error(problem, None if chosen.has_signature else 0, 0)


def _by_signature(probe: Probe) -> tuple[Format, Sequence[int]] | None:
    """The format whose signature the file has, and where that says that its records start."""
    for format in FORMATS.values():
        if format.has_signature and _is_certain(format, probe):
            try:
                return format, format.reader.record_offsets(probe)
            except FormatError:
                return None  # A short signature may be there by chance.
    return None


def _is_certain(format: Format, probe: Probe) -> bool:
    fit = format.sniff(probe)
    if fit is Fit.LIKELY and probe.size is None:
        probe.glance(1, FURTHEST_GUESS - 1)  # A short stream now knows its size.
        fit = format.sniff(probe)
    return fit is Fit.CERTAIN


def _detect(probe: Probe) -> Format:
    fits: dict[Fit, list[Format]] = {}
    for each in FORMATS.values():
        fit = each.sniff(probe)
        if fit is Fit.CERTAIN:
            return each
        fits.setdefault(fit, []).append(each)
    likely, named = fits.get(Fit.LIKELY, []), formats_named(probe.name)
    # A damaged file can fit another format by chance, so its name counts for more than that. A name
    # whose signature is missing comes last, and only serves to give the best error.
    best = (
        [each for each in named if each in likely]
        or [each for each in named if not each.has_signature]
        or [each for each in likely if each.has_signature]
        or likely
        or fits.get(Fit.DAMAGED)
        or named
    )
    if not any(each.has_signature and each in likely for each in best):
        problem = mistaken.by_signature(probe.head) or mistaken.by_name(probe)
        if not problem and len(best) != 1:
            problem = mistaken.by_looks(probe)
        if problem:
            raise probe.source.error(problem, offset=0)
    if len(best) == 1:
        return best[0]
    if best:
        names = ", ".join(each.name for each in best)
        raise probe.source.error(f"it could be any of {names}. Say which, with format=.")
    raise probe.source.error(
        f"no known format fits a file that starts with {probe.head[:12]!r}. If it isn't damaged, "
        "say what it is with format=: a name, or a Layout for your own records.",
        offset=0,
    )
