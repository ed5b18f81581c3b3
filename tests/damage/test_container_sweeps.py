"""Tar, RecordIO, token corpora and checkpoints, cut and flipped at every byte.

Unlike the files of test_sweeps.py, these have members or partners. Every byte is flipped, even one
that no check covers: that may change the one record that holds it, and no other.
"""

import os
import tarfile
import warnings
from collections.abc import Callable, Collection
from itertools import accumulate, product
from typing import Any, NamedTuple

import checkpoints
import corpora
import image_shards
import numpy as np
import pytest
from handmade import noise, write

import fastload as fl


class Case(NamedTuple):
    format: str
    files: dict[str, bytes]  # The first is damaged, and the last is loaded.
    records: list
    records_of: Callable[[Any], list]
    unchecked: Collection[int] = ()  # Values and names, which may change unnoticed.
    boundaries: Collection[int] = ()  # A cut at one of these leaves a valid, shorter file.
    fields: list[str] | None = None
    # A long name has no checksum, and one that loses its extension belongs to no sample.
    hiding: Collection[int] = ()


def rows(columns):
    return list(zip(*(column.tolist() for column in columns.values()), strict=True))


def listed(values):
    return values.tolist()


def tensors(arrays):
    return sorted((name, a.dtype.str, a.shape, a.tobytes()) for name, a in arrays.items())


def places(content, *pieces):
    return {content.index(piece) + k for piece in pieces for k in range(len(piece))}


def tar(dialect):
    # A name of this length takes ustar's prefix, GNU's long name, or a PAX header.
    key = "d" * 99 + "/b"
    members = [(f"{key}.txt", b"first"), ("c.txt", b"")]
    content = image_shards.tight(image_shards.tar(members, dialect))
    records, body = [(key.encode(), b"first"), (b"c", b"")], places(content, b"first")
    case = Case("webdataset", {"a.tar": content}, records, rows, body, fields=["__key__", "txt"])
    if dialect == tarfile.USTAR_FORMAT:
        return case
    name = set(range(512, content.index(b".txt", 512) + 1))
    return case._replace(unchecked=body | name, hiding=name)


def magics(content):
    return [at for at in range(len(content)) if content.startswith(image_shards.MAGIC, at)]


def rec(content, records, boundaries, fields=None):
    unchecked = set(range(len(content))) - {at + k for at in magics(content) for k in range(4)}
    return Case("recordio", {"a.rec": content}, records, rows, unchecked, boundaries, fields)


def recordio():
    records = [(b"whole", 0.5, 7), (b"in 2" + image_shards.MAGIC + b"parts", 1, 8), (b"3", 2, 9)]
    frames = [image_shards.image_record(*record) for record in records]
    return rec(b"".join(frames), records, [0, *accumulate(map(len, frames))])


def insightface(order):
    content = image_shards.insightface([b"first", b"second"], order)
    # Nothing counts the identities, and until record 0 has come nothing counts the images.
    boundaries = [0, *magics(content)[3 if order[0] == "0" else 1 :]]
    return rec(content, [(b"first", 1), (b"second", 2)], boundaries, ["image", "id"])


def megatron(damaged, fairseq=False):
    records = [[5, 6, 7], [], [300], [1, 2]]
    tokens = np.array([token for each in records for token in each], "<u2").tobytes()
    files = {"a.idx": corpora.megatron_index([*map(len, records)], 2, 8, fairseq), "a.bin": tokens}
    unchecked = range(len(tokens)) if damaged == "a.bin" else ()
    return Case("megatron", {damaged: files[damaged]} | files, records, listed, unchecked)


def llmc():
    tokens = noise(3, "<u2")
    files = {"a.bin": corpora.llmc(tokens)}
    return Case("llmc", files, tokens.tolist(), listed, range(1024, 1030))


def checkpoint(damaged):
    first, second = {"w1": noise((2, 2), "f4"), "w2": noise(3)}, {"w3": noise((), "i8")}
    shard = checkpoints.packed(first, {"k": "v"})
    files = {"x": shard, "y": checkpoints.packed(second)}
    files["a.index.json"] = b'{"metadata": {}, "weight_map": {"w1": "x", "w2": "x", "w3": "y"}}'
    values = set(range(len(shard) - 19, len(shard)))
    if damaged is None:
        unchecked = values | places(shard, b"w1", b"w2")
        return Case("safetensors", {"a.safetensors": shard}, tensors(first), tensors, unchecked)
    # The index and the shards vouch for each other's names.
    files = {damaged: files[damaged]} | files
    unchecked = values if damaged == "x" else ()
    return Case("safetensors", files, tensors(first | second), tensors, unchecked)


CASES = {
    "tar-pax": tar(tarfile.PAX_FORMAT),
    "tar-gnu": tar(tarfile.GNU_FORMAT),
    "tar-ustar": tar(tarfile.USTAR_FORMAT),
    "recordio": recordio(),
    "insightface-0ip": insightface("0ip"),
    "insightface-i0p": insightface("i0p"),
    "megatron-idx": megatron("a.idx"),
    "megatron-bin": megatron("a.bin"),
    "fairseq-idx": megatron("a.idx", fairseq=True),
    "llmc": llmc(),
    "safetensors": checkpoint(None),
    "safetensors-shard": checkpoint("x"),
    "safetensors-index": checkpoint("a.index.json"),
}
# A tar has thousands of bytes, so only the sweep that reaches the most code is a quick test.
SWEEPS = [
    pytest.param(*sweep, marks=[pytest.mark.slow] * (sweep != ("tar-pax", "skip")))
    if sweep[0].startswith("tar")
    else sweep
    for sweep in product(CASES, ["raise", "skip"])
]


class Copy:
    """A case's files in a folder."""

    def __init__(self, case, folder):
        self.case, self.content = case, next(iter(case.files.values()))
        paths = [write(folder / name, content) for name, content in case.files.items()]
        self.damaged = paths[0]
        self.loaded = next((path for path in paths if path.suffix == ".json"), paths[-1])

    def load(self, on_error):
        """The records, or None if the file is refused, and whether a loss was reported."""
        options = {"format": self.case.format, "fields": self.case.fields, "on_error": on_error}
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                result = fl.load(self.loaded, **options)
            except fl.FormatError:
                return None, False
        assert [each.category for each in caught] in ([], [fl.DataLossWarning])
        assert on_error == "skip" or not caught
        return self.case.records_of(result), bool(caught)


@pytest.mark.parametrize(("key", "on_error"), SWEEPS)
def test_cut_gives_an_error_or_the_first_records(tmp_path, key, on_error):
    case = CASES[key]
    copy = Copy(case, tmp_path)
    assert copy.load(on_error) == (case.records, False)
    for size in reversed(range(len(copy.content))):
        os.truncate(copy.damaged, size)
        records, warned = copy.load(on_error)
        if records is not None:
            assert records == case.records[: len(records)], size
            assert warned or size in case.boundaries, size


@pytest.mark.parametrize(("key", "on_error"), SWEEPS)
def test_flip_changes_at_most_the_record_that_holds_an_unchecked_byte(tmp_path, key, on_error):
    case = CASES[key]
    copy, wrong = Copy(case, tmp_path), []
    with copy.damaged.open("r+b", buffering=0) as file:
        for at, byte in enumerate(copy.content):
            file.seek(at)
            file.write(bytes([byte ^ 1 << at % 8]))
            records, warned = copy.load(on_error)
            file.seek(at)
            file.write(bytes([byte]))
            if records is not None:
                changed = sum(record not in case.records for record in records)
                missed = 0 if warned else abs(len(case.records) - len(records))
                if changed > (at in case.unchecked) or missed > (at in case.hiding):
                    wrong.append((at, warned, records))
    assert not wrong
