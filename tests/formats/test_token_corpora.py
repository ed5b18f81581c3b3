"""Megatron's and fairseq's .idx with .bin, and llm.c's shards."""

import gzip
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from handmade import assert_mentions, assert_same, flip, write

import fastload as fl
from fastload import _cli

DOCUMENTS = [[5, 6, 7], [], [100], [1, 2, 3, 4, 0, 9], []]
CODES = {"u1": 1, "i1": 2, "<i2": 3, "<i4": 4, "<i8": 5, "<u2": 8}
GOLDEN = Path(__file__).parents[1] / "golden" / "megatron"


def index_of(lengths, width, code, fairseq=False, offsets=None):
    count = len(lengths)
    offsets = np.cumsum([0, *lengths])[:-1] * width if offsets is None else offsets
    head = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, count)
    body = np.array(lengths, "<i4").tobytes() + np.array(offsets, "<i8").tobytes()
    boundaries = np.arange(count + 1, dtype="<i8").tobytes()
    return head + body if fairseq else head + struct.pack("<Q", count + 1) + body + boundaries


def corpus(prefix, documents=DOCUMENTS, dtype="<u2", code=None, **options):
    tokens = np.array([token for each in documents for token in each], dtype)
    write(Path(f"{prefix}.bin"), tokens.tobytes())
    index = index_of([*map(len, documents)], tokens.itemsize, code or CODES[dtype], **options)
    return write(Path(f"{prefix}.idx"), index)


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("fairseq", [False, True])
@pytest.mark.parametrize("suffix", [".idx", ".bin", ""])
def test_either_name_gives_the_sequences(tmp_path, dtype, fairseq, suffix):
    got = fl.load(corpus(tmp_path / "web", dtype=dtype, fairseq=fairseq).with_suffix(suffix))
    assert (got.tolist(), got.values.dtype) == (DOCUMENTS, np.dtype(dtype))


@pytest.mark.parametrize("code", [6, 7])
@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
def test_width_of_floats_comes_from_the_offsets(tmp_path, code, dtype):
    got = fl.load(corpus(tmp_path / "a", dtype=dtype, code=code))
    assert (got.tolist(), got.values.dtype) == (DOCUMENTS, np.dtype(dtype))


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_corpora_of_different_types_join_convert_shuffle_and_pickle(tmp_path, shuffle):
    rng = np.random.default_rng(0)
    parts = [[rng.integers(99, size=n).tolist() for n in rng.integers(9, size=70)] for _ in "abc"]
    paths = [corpus(tmp_path / f"{k}", parts[k], ["<u2", "<u2", "<i4"][k]) for k in range(3)]
    ds, documents = (
        pickle.loads(pickle.dumps(fl.open(paths, convert="int64"))),
        [*np.concatenate([np.array(p, object) for p in parts])],
    )
    rows = rng.integers(len(ds), size=300)
    assert ds[rows].tolist() == [documents[row] for row in rows]
    assert ds[60:150].tolist() == documents[60:150]
    got = [each for batch in ds.batches(16, shuffle=shuffle) for each in batch.tolist()]
    assert sorted(got) == sorted(documents) if shuffle else got == documents
    with pytest.raises(fl.FormatError, match="must agree"):
        fl.open(paths)


@pytest.mark.parametrize("pattern", ["", "*", "a*", "*.bin"])
def test_folder_or_glob_gives_each_corpus_once(tmp_path, pattern):
    corpus(tmp_path / "a")
    assert fl.load(tmp_path / pattern).tolist() == DOCUMENTS


def test_layout_still_reads_the_bare_tokens(tmp_path):
    path = corpus(tmp_path / "a").with_suffix(".bin")
    assert fl.load(path, format=fl.Layout("<u2")).tolist() == sum(DOCUMENTS, [])  # noqa: RUF017


def test_hundred_million_documents_open_without_being_read(tmp_path):
    """Only the last has tokens, and they lie past 2**32. The rest of both files is a hole."""
    count, first, index = 10**8, (1 << 31) - 1, tmp_path / "a.idx"
    with index.open("wb") as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 4, count, 0))
        file.seek(34 + 4 * (count - 2))
        file.write(struct.pack("<ii", first, 2))
        file.seek(34 + 12 * count - 8)
        file.write(struct.pack("<q", 4 * first))
    with index.with_suffix(".bin").open("wb") as file:
        file.seek(4 * first)
        file.write(struct.pack("<ii", 7, 8))
    with fl.open(index) as ds:
        assert (len(ds), ds[[-1, 5]].tolist()) == (count, [[7, 8], []])


@pytest.mark.parametrize("suffix", [".idx", ".bin"])
def test_cut_of_either_file_names_both(tmp_path, suffix):
    index = corpus(tmp_path / "a")
    path = index.with_suffix(suffix)
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(fl.FormatError) as caught:
            fl.load(index, format="megatron")
        assert caught.value.path == str(index)
        # An index without a header can't be known to have a partner.
        assert "a.bin" in str(caught.value) or (size < 26 and suffix == ".idx")


def test_flip_in_the_index_gives_an_error_or_the_true_sequences(tmp_path):
    index = corpus(tmp_path / "a")
    whole, refused = index.read_bytes(), 0
    for place in range(len(whole)):
        index.write_bytes(flip(whole, place))
        try:
            assert fl.load(index, format="megatron").tolist() == DOCUMENTS
            assert fl.verify(index).ok
        except fl.FormatError:
            refused += 1
            assert not fl.verify(index, format="megatron").ok
    assert refused == 34 + 12 * len(DOCUMENTS)


def test_offsets_that_wrapped_are_named(tmp_path):
    lengths = [1 << 30, 1 << 30, 4]
    index = write(tmp_path / "a.idx", index_of(lengths, 2, 8, offsets=[0, -(1 << 31), 0]))
    os.truncate(write(tmp_path / "a.bin", b""), 2 * sum(lengths))
    with pytest.raises(fl.FormatError, match="wrap"):
        fl.open(index)


def test_missing_half_is_named(tmp_path):
    index = corpus(tmp_path / "a")
    index.with_suffix(".bin").unlink()
    with pytest.raises(fl.FormatError, match=r"needs .*a\.bin"):
        fl.load(index)
    with pytest.raises(fl.FormatError, match="path"):
        fl.load(index.read_bytes())


@pytest.mark.parametrize("name", ["b.idx", "b.bin", "b"])
def test_saved_pair_has_megatrons_bytes(tmp_path, name):
    index = corpus(tmp_path / "a")
    documents = fl.load(index)
    fl.save(tmp_path / name, iter([documents[:2], documents[2:]]), format="megatron")
    for suffix in (".idx", ".bin"):
        assert (tmp_path / f"b{suffix}").read_bytes() == index.with_suffix(suffix).read_bytes()


def test_failed_save_leaves_the_old_pair(tmp_path):
    index = corpus(tmp_path / "a")
    with pytest.raises(ValueError, match="differs"):
        fl.save(index, iter([np.ones((2, 3), "u2"), np.ones((2, 3), "i4")]), format="megatron")
    assert (fl.load(index).tolist(), len(os.listdir(tmp_path))) == (DOCUMENTS, 2)


def test_golden_pair_loads():
    assert fl.load(GOLDEN / "sample.idx").tolist() == DOCUMENTS


@pytest.mark.slow
def test_megatron_core_reads_what_we_save_and_we_read_what_it_writes(tmp_path):
    module = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    builder = module.IndexedDatasetBuilder(str(tmp_path / "a.bin"), np.uint16)
    builder.add_document(np.array([5, 6, 7, 8]), [3, 1])
    builder.add_document(np.array([9]), [1])
    builder.finalize(str(tmp_path / "a.idx"))
    assert fl.load(tmp_path / "a.idx").tolist() == [[5, 6, 7], [8], [9]]
    fl.save(tmp_path / "b", fl.load(tmp_path / "a.idx"), format="megatron")
    theirs = module.IndexedDataset(str(tmp_path / "b"))
    assert [row.tolist() for row in theirs[0:3]] == [
        [5, 6, 7],
        [8],
        [9],
    ]


def test_commands_work(tmp_path, capsys):
    index = str(corpus(tmp_path / "a"))
    for words in (["info"], ["verify"], ["show"], ["convert", "--to", "megatron"]):
        assert _cli.main([*words, index, *[str(tmp_path / "b.idx")] * ("--to" in words)]) == 0
    assert_mentions(capsys.readouterr().out, "megatron", "(5, *)", "ok, 5 records", "[5 6 7]")
    assert fl.load(tmp_path / "b.idx").tolist() == DOCUMENTS


def llmc(tokens, count=None):
    magic = (20240520, 1) if tokens.itemsize == 2 else (20240801, 7)
    return (
        struct.pack("<iii1012x", *magic, len(tokens) if count is None else count) + tokens.tobytes()
    )


@pytest.mark.parametrize("dtype", ["<u2", "<u4"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_llmc_header_is_not_taken_for_tokens(tmp_path, dtype, pack):
    tokens = np.arange(700, dtype=dtype)
    path = write(tmp_path / "fineweb_train_000001.bin", pack(llmc(tokens)))
    assert_same(fl.load(path), tokens)
    assert_same(fl.load(path, format=fl.Layout(dtype, header=1024)), tokens)


def test_llmc_shard_of_the_wrong_size_is_refused():
    whole = llmc(np.arange(4, dtype="<u2"))
    for damaged in (*(whole[:size] for size in range(len(whole))), whole + b"xx"):
        with pytest.raises(fl.FormatError):
            fl.load(damaged, format="llmc")
    for place in range(12):
        with pytest.raises(fl.FormatError):
            fl.load(flip(whole, place), format="llmc")


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_packed_rows_are_the_shuffled_documents_end_to_end(tmp_path, shuffle):
    rng = np.random.default_rng(0)
    parts = [[rng.integers(99, size=n).tolist() for n in rng.integers(30, size=50)] for _ in "ab"]
    documents = fl.open([corpus(tmp_path / f"{k}", parts[k]) for k in (0, 1)]).shuffled()
    tokens, packed = documents[:].values, documents.pack(9, step=8).numbered()
    for batch in packed.batches(16, shuffle=shuffle):
        assert_same(batch["tokens"], tokens[8 * batch["row"][:, None] + np.arange(9)])


def test_compressed_index_is_named_as_the_cause(tmp_path):
    path = write(tmp_path / "a.idx.gz", gzip.compress(index_of([3], 2, 8)))
    with pytest.raises(fl.FormatError, match="can't be read compressed"):
        fl.load(path)


@pytest.mark.parametrize("seed", [1777, 2003])
def test_batch_of_neighbours_from_two_windows_of_a_block_shuffle(tmp_path, seed):
    documents = np.arange(36).reshape(18, 2)
    ds = fl.open(corpus(tmp_path / "c", documents.tolist()))
    *_, last = ds.batches(3, shuffle="blocks", seed=seed)
    *_, rows = fl.open(np.arange(18)).batches(3, shuffle="blocks", seed=seed)
    # A window has 16 documents here, so this batch draws on two.
    assert np.diff(rows).tolist() == [1, 1]
    assert last.tolist() == documents[rows].tolist()


@pytest.mark.skipif(os.name == "nt", reason="an open file may be locked")
def test_packed_rows_are_read_without_the_index(tmp_path):
    ds = fl.open(corpus(tmp_path / "c"))
    # Each measures only its own documents, and the second must leave the first one's as they are.
    head, tail = ds.select(slice(3)).pack(2), ds.select([4, 3, 0]).pack(4)
    os.truncate(tmp_path / "c.idx", 0)
    assert head[:]["tokens"].tolist() == [[5, 6], [7, 100]]
    assert tail[:]["tokens"].tolist() == [[1, 2, 3, 4], [0, 9, 5, 6]]


@pytest.mark.parametrize(("code", "dtype"), [(6, "<u2"), (7, "<u4"), (8, "<u8")])
@pytest.mark.parametrize("zeros", [0, 50_000])
def test_deepspeeds_codes_give_unsigned_tokens(tmp_path, code, dtype, zeros):
    documents = [[0] * zeros, *DOCUMENTS, [50_256]]
    got = fl.load(corpus(tmp_path / "a", documents, dtype, code))
    assert (got.values.dtype, got.tolist()) == (np.dtype(dtype), documents)


@pytest.mark.parametrize("name", ["a.idx", "a.bin"])
@pytest.mark.parametrize("format", [None, "megatron"])
def test_older_index_of_fairseq_is_named(tmp_path, name, format):
    write(tmp_path / "a.bin", np.int32([5, 6, 7]).tobytes())
    write(tmp_path / "a.idx", b"TNTIDX\0\0" + struct.pack("<10Q", 1, 4, 4, 1, 1, 0, 1, 0, 3, 3))
    with pytest.raises(fl.FormatError, match=r"fairseq.*--dataset-impl mmap"):
        fl.load(tmp_path / name, format=format)


def test_paired_corpora_must_agree_file_by_file(tmp_path):
    tokens = [corpus(tmp_path / f"tokens{n}", [[1, 2]] * n) for n in (2, 3)]
    masks = [corpus(tmp_path / f"masks{n}", [[1, 1]] * n) for n in (2, 3)]
    assert len(fl.load({"tokens": tokens, "masks": masks})["masks"]) == 5
    with pytest.raises(fl.FormatError, match=r"masks3.* 3 records.*tokens2"):
        fl.load({"tokens": tokens, "masks": masks[::-1]})
