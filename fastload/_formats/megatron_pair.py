"""Replacing the two files of a Megatron corpus as one, though only one can be renamed at a time.

Both are first written under hidden names. Then the .idx is replaced by a note that names them, and
that one rename decides between the old corpus and the new. The .bin is renamed next, and the .idx
last. A reader that finds the note follows it. To other programs it is an index of version 0, which
they refuse, so they never pair new tokens with an old index either.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from fastload._core.source import ByteSource
from fastload._storage.atomic import Draft, draft_path, replacing
from fastload._storage.folders import MEGATRON_MAGIC

START = MEGATRON_MAGIC + bytes(8)
NOTE = re.compile(START + rb"\n([0-9a-f]{12}) ([0-9a-f]{12})\n")


def names_of(path: str) -> tuple[str, str]:
    """The .bin and the .idx, from either name or the bare prefix."""
    prefix = path[:-4] if path.endswith((".bin", ".idx")) else path
    return f"{prefix}.bin", f"{prefix}.idx"


def names_beside(source: ByteSource) -> tuple[str, str]:
    """The names of the pair that this file belongs to, without their folder or a URL's query."""
    return names_of(os.path.basename(source.path or "").partition("?")[0])


@contextmanager
def replacing_pair(path: str) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """The .bin and the .idx to write, which take their names only if the block succeeds."""
    tokens, index = map(Draft, names_of(path))
    note = _note(tokens, index)
    try:
        with tokens.writing() as tokens_file, index.writing() as index_file:
            yield tokens_file, index_file
        with replacing(index.path) as file:
            file.write(note)
        tokens.publish()
        index.publish()
    except BaseException:
        with suppress(OSError):  # What can't be tidied up is readable as it is.
            _tidy_up(tokens, index, note)
        raise


def _note(tokens: Draft, index: Draft) -> bytes:
    text = (
        f"\n{tokens.token} {index.token}\n"
        "A save of this corpus was interrupted. fastload reads it as it is. For other programs,\n"
        f"rename {os.path.basename(tokens.hidden)} to the .bin if it is still there, and then\n"
        f"{os.path.basename(index.hidden)} to the .idx.\n"
    )
    return START + os.fsencode(text)


def _tidy_up(tokens: Draft, index: Draft, note: bytes) -> None:
    """Go on to the new corpus if the note is in place, and otherwise keep the old one."""
    decided = False
    if os.path.isfile(index.path):
        with open(index.path, "rb") as file:
            decided = file.read(len(note)) == note
    for draft in (tokens, index):
        if not decided:
            draft.discard()
        elif os.path.exists(draft.hidden):
            draft.publish()


def follow_note(source: ByteSource, head: bytes) -> tuple[ByteSource | None, ByteSource] | None:
    """If this .idx is a note: the new tokens, unless they have their name, and the new index."""
    note = NOTE.match(head)
    if not note:
        return None
    tokens, index = (
        _draft_beside(source, name, token.decode())
        for name, token in zip(names_beside(source), note.groups(), strict=True)
    )
    if index is None:
        raise source.error(
            "a save of this corpus was interrupted, and the hidden file with its index isn't "
            "beside it. Was the corpus copied or renamed since? The text in this file names it."
        )
    return tokens, index


def _draft_beside(source: ByteSource, name: str, token: str) -> ByteSource | None:
    if source.inode:  # The draft of a link lies beside its target.
        name = os.path.realpath(os.path.join(os.path.dirname(source.inode.location), name))
    try:
        return source.beside(draft_path(name, token))
    except FileNotFoundError:
        return None
