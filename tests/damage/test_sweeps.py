"""Small files of every format, cut at every byte and with their headers' bits flipped.

Every damaged file is loaded by its name and by `format=`, with and without on_error="skip". It must
give a `FormatError` or true records, except where the damage makes another valid file.
"""

import io
import os
import struct
import warnings
import zipfile
from typing import Any, NamedTuple

import handmade
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from handmade import PACK, assert_same, noise, patch
from tfrecords import example, feature_lists, floats, ints, starts, strings, tfrecord

import fastload as fl


class Case(NamedTuple):
    format: Any
    name: str | None  # None if no name stands for the format
    content: bytes
    records: list
    # The bytes that are flipped: all but the values that no checksum covers.
    guarded: Any
    # With no count in a header, a cut at one of these leaves a valid, shorter file.
    boundaries: Any = ()


def records_of(data):
    """One comparable value for each record."""
    if isinstance(data, dict):
        columns = [[(name, row) for row in records_of(data[name])] for name in sorted(data)]
        return list(zip(*columns, strict=True))
    if isinstance(data, np.ndarray):
        return [(data.dtype.kind, row.shape, row.tobytes()) for row in data]
    return data if isinstance(data, list) else data.tolist()


def sampled(format, count, guarded, boundaries=()):
    name, content, data = handmade.sample(format, count)
    return Case(format, name, content, records_of(data), guarded, boundaries)


def vecs(format, size):
    lengths = [row * size + k for row in range(4) for k in range(4)]
    return sampled(format, 4, lengths, range(0, 4 * size, size))


def rsv():
    columns = handmade.rsv_columns(3, size=20)
    guarded = [*range(4), *(4 + row * 25 + k for row in range(3) for k in range(4))]
    return Case("rsv", "a.rsv", handmade.rsv(columns), records_of(columns), guarded)


def npz(method):
    members = {"x": noise((3, 2)), "y": noise(3, "f4")}
    content = handmade.npz(members, method)
    return Case("npz", "a.npz", content, records_of(members), range(len(content)))


def cifar_pickle():
    name, content, data = handmade.sample("cifar-pickle", 1)
    image, label = content.index(data["image"].tobytes()), content.index(b"labels](J") + 9
    values = {*range(label, label + 4), *range(image, image + 3072)}
    guarded = [k for k in range(len(content)) if k not in values]
    return Case("cifar-pickle", name, content, records_of(data), guarded)


def framed(format, payloads, data=None):
    content, name = tfrecord(payloads), None if format == "tfrecord-raw" else "a.tfrecord"
    records = records_of(data or payloads)
    return Case(format, name, content, records, range(len(content)), starts(payloads))


def examples():
    payloads = [example(id=ints(i), name=strings(b"r%d" % i)) for i in range(3)]
    return framed("tfrecord", payloads, {"id": np.arange(3), "name": [b"r0", b"r1", b"r2"]})


def sequence_examples():
    payloads = [example(id=ints(i)) + feature_lists(x=[floats(i)] * i) for i in (1, 2)]
    return framed("tfrecord", payloads, {"id": np.array([1, 2]), "x": [[1.0], [2.0, 2.0]]})


def counted_layout():
    layout = fl.Layout([("n", "u1"), ("v", "u1", ("n",))], header=[("c", "<i4")], count="c")
    data = {"n": np.uint8([2, 0, 1]), "v": [[7, 8], [], [9]]}
    content = struct.pack("<i", 3) + bytes([2, 7, 8, 0, 1, 9])
    return Case(layout, None, content, records_of(data), range(4))


def table(format):
    """Neither has a checksum. Their own tests flip bytes, and only ask that nothing crashes."""
    data, file = {"id": np.arange(4), "name": ["a", "bb", "", "d"]}, io.BytesIO()
    columns = pa.table(data)
    if format == "parquet":
        pq.write_table(columns, file, row_group_size=2, store_schema=False)
    else:
        with pa.ipc.new_file(file, columns.schema) as writer:
            writer.write_table(columns, 2)
    return Case(format, f"a.{format}", file.getvalue(), records_of(data), ())


def packed(case, codec):
    suffix = {"gzip": "gz"}.get(codec, codec)
    content = PACK[codec](case.content)
    # An empty TFRecord file is valid, whatever its name.
    boundaries = [0] * (case.format == "tfrecord")
    name = f"{case.name}.{suffix}"
    return Case(case.format, name, content, case.records, range(len(content)), boundaries)


CASES = {
    "cifar10": sampled("cifar10", 2, (), [0, 3073]),
    "cifar100": sampled("cifar100", 2, (), [0, 3074]),
    "cifar-pickle": cifar_pickle(),
    "rsv": rsv(),
    "idx": sampled("idx", 3, range(16)),
    "npy": sampled("npy", 3, range(128)),
    "npz": npz(zipfile.ZIP_STORED),
    "npz-deflated": npz(zipfile.ZIP_DEFLATED),
    "fvecs": vecs("fvecs", 28),
    "ivecs": vecs("ivecs", 28),
    "bvecs": vecs("bvecs", 10),
    **{f: sampled(f, 3, range(8)) for f in ("fbin", "ibin", "u8bin", "i8bin", "groundtruth")},
    "tfrecord": examples(),
    "tfrecord-sequence": sequence_examples(),
    "tfrecord-raw": framed("tfrecord-raw", [b"one", b"", b"three"]),
    "layout": counted_layout(),
    "parquet": table("parquet"),
    "arrow": table("arrow"),
}
CASES |= {
    f"{inner}-{codec}": packed(CASES[inner], codec)
    for inner in ("idx", "bvecs", "tfrecord")
    for codec in PACK
}


def outcomes(case, content, path, on_error):
    """Each load that isn't refused: whether it went by name, its result, and whether it warned."""
    for by_name in (False, True) if case.name else (False,):
        source, format = (path, None) if by_name else (content, case.format)
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                result = fl.load(source, format=format, on_error=on_error)
            except fl.FormatError as error:
                assert error.path == (str(path) if by_name else None)
                continue
        assert [each.category for each in caught] in ([], [fl.DataLossWarning])
        assert on_error == "skip" or not caught
        yield by_name, result, bool(caught)


# These have several files, or members with rules of their own. Images are swept in
# stages/test_decoding.py, and the rest in test_container_sweeps.py.
SWEPT_ELSEWHERE = {"imagefolder", "llmc", "megatron", "recordio", "safetensors", "webdataset"}
# JSON Lines has a sweep of its own below, and the records of "files" have no structure.
SWEPT_ELSEWHERE |= {"jsonl", "files"}


def test_every_format_is_swept():
    swept = {case.format for case in CASES.values()} | SWEPT_ELSEWHERE
    assert swept >= set(fl.files.FORMATS)


@pytest.mark.parametrize("key", CASES)
def test_whole_file_loads(tmp_path, key):
    case = CASES[key]
    path = handmade.write(tmp_path / (case.name or "data"), case.content)
    loaded = [records_of(result) for _, result, _ in outcomes(case, case.content, path, "raise")]
    assert loaded == [case.records] * (2 if case.name else 1)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("key", CASES)
def test_cut_gives_an_error_or_the_first_records(tmp_path, key, on_error):
    case = CASES[key]
    path = handmade.write(tmp_path / (case.name or "data"), case.content)
    sizes = range(len(case.content))
    if on_error == "skip" and len(sizes) > 3000:  # Most of CIFAR's cuts are alike.
        sizes = [size for size in sizes if size % 16 == 0 or (size + 256) % 3072 < 512]
    for size in reversed(sizes):
        os.truncate(path, size)
        results = list(outcomes(case, case.content[:size], path, on_error))
        assert results or not size or size not in case.boundaries, size
        for by_name, result, warned in results:
            if key == "groundtruth" and by_name and not isinstance(result, dict):
                # With no distances left it is a valid ibin of the ids, and has an ibin's name.
                ids = [record[1][1] for record in case.records]
                assert records_of(result) == ids[: len(result)], size
                assert warned or len(result) == len(ids), size
                continue
            records = records_of(result)
            assert records == case.records[: len(records)], size
            assert warned or len(records) == list(case.boundaries).index(size), size


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_cut_json_lines_give_an_error_or_the_whole_lines(tmp_path, on_error):
    data = {"id": np.array([10, 20, 30]), "text": ["é", "", "c"]}
    content = '{"id": 10, "text": "é"}\n{"id": 20, "text": ""}\n{"id": 30, "text": "c"}\n'.encode()
    case = Case("jsonl", "a.jsonl", content, records_of(data), ())
    for size in range(1, len(content)):
        cut = content[:size]
        results = list(outcomes(case, cut, handmade.write(tmp_path / case.name, cut), on_error))
        is_whole = cut.rstrip().endswith(b"}")
        assert len(results) == 2 or not is_whole, size
        for _, result, warned in results:
            assert records_of(result) == case.records[: cut.count(b"}")], size
            assert warned != is_whole, size


def is_another_valid_file(key, content, result, warned):
    """These headers have no checksum, so they can say something else that still fits the file."""
    if key == "idx" and content[2] == 0x09:  # int8 for uint8
        return result.tobytes() == content[16:]
    if key == "npy" and not warned:  # another byte order, or a smaller shape with ignored bytes
        with warnings.catch_warnings(action="ignore"):
            assert_same(result, np.load(io.BytesIO(content)))
        return True
    # A corrupt stream that runs out of input before its checksum reads as a truncated one.
    if key.startswith(("idx-", "bvecs-")):
        problems = fl.verify(content, format=CASES[key].format).problems
        return warned and any("stream is truncated" in str(problem) for problem in problems)
    # So does a file whose header claims larger records.
    if key.endswith("vecs") or key == "rsv":
        # A second length would contradict the first, so there must be no room for one.
        end = 8 + result["image"].nbytes + 1 if key == "rsv" else 4 + result.nbytes
        return warned and len(records_of(result)) == 1 and len(content) < end + 4
    start = {"idx": 4 + 4 * content[3], "npy": 128, "groundtruth": 8}.get(key)
    start = 8 if key.endswith("bin") else start
    if start and warned and isinstance(result, np.ndarray):
        stored = result.astype(result.dtype.newbyteorder(">" if key == "idx" else "<"))
        return content[start:].startswith(stored.tobytes())
    return False


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("key", [key for key in CASES if CASES[key].guarded])
def test_flip_gives_an_error_or_true_records(tmp_path, key, on_error):
    case = CASES[key]
    path = handmade.write(tmp_path / (case.name or "data"), case.content)
    wrong = []
    with path.open("r+b", buffering=0) as file:
        for at in case.guarded:
            # A checksum treats all bits alike, so where there is one, a bit of each byte will do.
            bits = [at % 8] if len(case.guarded) == len(case.content) else range(8)
            for mask in [255, *(1 << bit for bit in bits)]:
                content = patch(case.content, at, bytes([case.content[at] ^ mask]))
                file.seek(0)
                file.write(content)
                for by_name, result, warned in outcomes(case, content, path, on_error):
                    records, remaining = records_of(result), iter(case.records)
                    in_order = all(record in remaining for record in records)
                    right = in_order if warned else records == case.records
                    if not (right or is_another_valid_file(key, content, result, warned)):
                        wrong.append((at, mask, by_name, warned, len(records)))
    assert not wrong


@pytest.mark.parametrize(("key", "at"), [("fvecs", 0), ("bvecs", 0), ("rsv", 4)])
def test_skip_does_not_trust_a_first_length_that_no_other_record_has(key, at):
    case = CASES[key]
    content = patch(case.content, at, bytes([case.content[at] - 3]))
    with pytest.raises(fl.FormatError, match="the first record's is"):
        fl.load(content, format=case.format, on_error="skip")
