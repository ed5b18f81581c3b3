"""What a saved state says about its dataset, so that it never resumes on other records.

Stored states hold these digests, so the way that they are worked out can never change.
"""

import re
import zlib
from collections.abc import Mapping
from hashlib import sha256

from fastload._core.rows import RowSource
from fastload._core.source import ByteSource
from fastload._kernels.executor import for_each
from fastload._storage.derived import Derived
from fastload._storage.memory import Memory
from fastload._storage.pipe import Piped
from fastload._tables.files import FileRows

STATE_VERSION = 2
# The files' digest covers this many bytes of each. Opening a remote file has fetched them already.
FIRST_BYTES = 8 << 10
# A thread reads the first bytes of this many files between visits to the pool.
FILES_AT_A_TIME = 256
# What a state must have in common with the batches that load it, and what that means.
MUST_MATCH = {
    "shuffle": "",
    "fingerprint": " (the dataset's length and field names)",
    "view": " (a digest of the sizes, weights and seeds of the dataset's windows and other views)",
}


def identifying_state(source: RowSource, threads: int) -> dict[str, str]:
    """The entries of a state that describe the dataset. None of them depends on a path."""
    names = "\0".join(sorted(name or "" for name in source.schema))
    state = {"fingerprint": f"{source.index()}:{_crc(names)}"}
    if signature := source.signature():
        state["view"] = _crc(signature)
    if files := _files_digest(source, threads):
        state["files"] = files
    return state


def require_match(
    state: Mapping[str, object], own: Mapping[str, object], source: RowSource
) -> None:
    """Refuse a state that comes from other batches than those whose state is `own`."""
    version = state.get("version")
    if version not in (1, STATE_VERSION):
        raise ValueError(
            f"the state's version is {version!r}, but ours is {STATE_VERSION}. It isn't what "
            "state_dict returned, or a later release of fastload saved it."
        )
    for key, meaning in MUST_MATCH.items():
        if key == "view" and key not in state and version == 1 and _has_only_windows(source):
            continue  # Release 0.1.0 had windows, and its states don't mention them.
        if state.get(key) != own.get(key):
            raise ValueError(
                f"the state's {key}{meaning} is {state.get(key)!r}, but ours is {own.get(key)!r}"
            )
    # States of version 1, and those of pipes and of memory, have no files to compare.
    if "files" in state and "files" in own and state["files"] != own["files"]:
        raise ValueError(
            "the state was saved over other files, or over these in another order, so resuming "
            "would repeat some records and miss others. Open the same files in the same order. If "
            'the records are the same and only stored differently, delete the state\'s "files".'
        )


def _has_only_windows(source: RowSource) -> bool:
    return set(re.findall(r"(\w+)\(", source.signature())) == {"windows"}


def _crc(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"


def _files_digest(source: RowSource, threads: int) -> str | None:
    """A digest of each file's size and first bytes, in order, or None if there are no files."""
    stored = dict.fromkeys(map(_as_stored, source.files()))
    files = [file for file in stored if not isinstance(file, Memory | Piped)]

    def digests(first: int, _: object) -> bytes:
        return b"".join(map(_file_digest, files[first : first + FILES_AT_A_TIME]))

    parts = for_each(range(0, len(files), FILES_AT_A_TIME), digests, threads)
    # An image folder may have millions of files, so it goes by their names and a few sizes.
    parts += [each.digest for each in source.lineage() if isinstance(each, FileRows)]
    return sha256(b"".join(parts)).hexdigest()[:16] if parts else None


def _as_stored(file: ByteSource) -> ByteSource:
    """The whole file that some bytes are inflated or cut from."""
    while isinstance(file, Derived):
        file = file.source
    return file


def _file_digest(file: ByteSource) -> bytes:
    first_bytes, _ = file.peek(min(FIRST_BYTES, file.size or FIRST_BYTES))
    return sha256(f"{file.size}:".encode() + first_bytes).digest()
