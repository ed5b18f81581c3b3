"""Telling a file's compression and format: by its content first, and its name second."""

import re
from typing import Any

from fastload._engine.shards import Description
from fastload._formats import FORMATS, layout, tfrecord
from fastload._formats.format import Fit, Format
from fastload._io.compression import codec_of, inflate
from fastload._io.probe import Probe
from fastload._io.source import ByteSource
from fastload._values.errors import FormatError
from fastload._values.example import Example
from fastload._values.layout import Layout

# What a failed download leaves behind.
IMPOSTORS = re.compile(
    rb"(?P<lfs>version https://(git-lfs|hawser)\.github\.com/spec/)"
    rb"|(\xef\xbb\xbf)?\s*<(!doctype html|html[ >]|head>|\?xml )",
    re.IGNORECASE,
)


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


def describe(
    source: ByteSource, chosen: Format | None, compression: str | None, limit: int | None
) -> tuple[Format, str | None, list[Description]]:
    """A source's format and codec, and where its records are."""
    probe = Probe(source, limit)
    codec = compression
    if codec == "auto":
        codec = codec_of(probe.head, source.path)
        # A length or a count can happen to spell a codec's magic.
        if codec and _is_plain(probe, chosen):
            codec = None
    if codec:
        probe = Probe(inflate(source, codec), limit)
    try:
        _refuse_impostor(probe, chosen)
        chosen = chosen or _detect(probe)
        return chosen, codec, chosen.describe(probe)
    except FormatError:
        if probe.failure:
            raise probe.failure from None
        raise


def _is_plain(probe: Probe, chosen: Format | None) -> bool:
    expected = [chosen] if chosen else formats_named(probe.name)
    return any(each.sniff(probe) is not Fit.NO for each in expected) or any(
        each.sniff(probe) is Fit.CERTAIN for each in FORMATS.values() if not chosen
    )


def _refuse_impostor(probe: Probe, chosen: Format | None) -> None:
    if not probe.head:
        expected = [chosen] if chosen else formats_named(probe.name)
        if not any(each.may_be_empty for each in expected):
            raise probe.source.error("the file is empty. Did a download or a copy fail?", offset=0)
    elif match := IMPOSTORS.match(probe.head):
        problem = (
            "this is an HTML or XML page, not data. The download got an error or a login page."
        )
        if match["lfs"]:
            problem = "this is a Git LFS pointer, not the data. Run `git lfs pull` to fetch that."
        raise probe.source.error(problem, offset=0)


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
