"""From a source and a call's options to byte sources, with the formats' knowledge of files."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from fastload._core.damage import DamagePolicy
from fastload._core.source import ByteSource
from fastload._formats import files, imagefolder
from fastload._formats.detect import format_for, formats_named
from fastload._formats.format import Fit, Format
from fastload._formats.mistaken import TEXT
from fastload._formats.registry import FORMATS
from fastload._storage.compression import codec_of, inflate
from fastload._storage.find import find_sources
from fastload._storage.folders import Search
from fastload._storage.local import Allowance
from fastload._storage.probe import Probe
from fastload._values.errors import FormatError

# These formats start as any ZIP archive or pickle does, such as training_args.bin or meta.pkl.
# What they hold sets them apart.
CONTENTS = {"npz": rb"\.npy", "cifar-pickle": rb"(?<![a-z_])data|labels|filenames"}
# How a pickle starts, and a ZIP archive, which may be a PyTorch file or a download.
PICKLE = re.compile(rb"\x80[\x02-\x05][\x95\]}(cX]")
ZIP = b"PK\3\4"


def look_up(
    source: Any,
    format: Any = None,
    *,
    classes: Iterable[str] | None = None,
    stack: bool = False,
    damage: DamagePolicy = DamagePolicy.RAISE,
    problems: list[FormatError] | None = None,
    allowance: Allowance | None = None,
) -> list[ByteSource]:
    """The files that `source` stands for.

    A missing shard counts as damage. With `problems`, it is only put there.
    """
    if classes is not None or (isinstance(format, str) and format == imagefolder.NAME):
        return imagefolder.image_folders(source, classes)
    chosen = format_for(format)
    search = Search(chosen.name if chosen else None, rules_out=_rules_out, stack=stack)
    if search.format != "layout":
        search.recognises = partial(_recognises, chosen)
    if search.format == files.NAME:
        search.recognises = None
        found = files.file_lists(source, search)
    else:
        found = find_sources(source, allowance, search)
    for error in search.problems:
        if problems is not None:
            problems.append(error if isinstance(error, FormatError) else FormatError(str(error)))
        else:
            error.add_note('on_error="skip" reads the files that are there.')
            damage.pass_over(error)
    return found


def _rules_out(source: ByteSource) -> bool:
    """Whether a file is text, a pickle, a ZIP archive or a SentencePiece tokenizer."""
    probe = Probe(source)
    if not probe.head or probe.name.endswith(".model"):
        return True
    # Tokens of one byte may look like text.
    is_text = TEXT.fullmatch(probe.head) and not probe.name.endswith(".bin")
    return bool(is_text or PICKLE.match(probe.head) or probe.head[:4] == ZIP)


def _recognises(chosen: Format | None, source: ByteSource) -> bool:
    """Whether a file is in the chosen format, or in any. A damaged one is known by its name."""
    formats = [
        each
        for each in FORMATS.values()
        if not chosen or chosen.name in (each.name, each.undecoded)
    ]
    probe = Probe(source)
    named = formats_named(probe.name)
    if any(each in formats for each in named):
        return True
    if codec := codec_of(probe.head, source.path):
        unpacked = Probe(inflate(source, codec))
        probe = probe if unpacked.failure else unpacked
    # A name that is another format's, as base.fvecs is to ivecs, outweighs a likeness.
    enough = [Fit.CERTAIN] if named else [Fit.CERTAIN, Fit.LIKELY, Fit.DAMAGED]
    return bool(probe.head) and any(
        each.sniff(probe) in enough and re.search(CONTENTS.get(each.name, b""), probe.head)
        for each in formats
    )
