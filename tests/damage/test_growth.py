"""Work grows in step with the input, even where the input is odd. It is counted, not timed."""

import gzip
import tarfile

import numpy as np
import pytest
from corpora import megatron_index
from handmade import npy, peak_memory, write
from image_shards import tar

import fastload as fl
from fastload._storage import tape


def test_record_whose_size_shows_bit_by_bit_is_copied_only_a_few_times(monkeypatch):
    folders = tar([("d", {"type": tarfile.DIRTYPE})])[:512] * 6000
    content = gzip.compress(folders + tar([("a.txt", b"1")]), 1)
    assert fl.load(content, fields="txt").tolist() == [b"1"]
    # That load has imported every module that copies CHUNK, so none will keep the patched value.
    refills, read_fully = [], tape.read_fully
    monkeypatch.setattr(tape, "CHUNK", 1024)
    monkeypatch.setattr(tape, "read_fully", lambda *a: refills.append(1) or read_fully(*a))
    fl.load(content, fields="txt")
    assert 0 < len(refills) < 20


def test_survey_tells_interleaved_array_fields_apart_whatever_their_case():
    first, second = npy(np.zeros(2, "f4")), npy(np.ones((1, 3), "u1"))
    members = [("a.x.npy", first), ("a.txt", b"1"), ("a.y.npy", second)]
    members += [("b.Y.NPY", second), ("b.X.npy", npy(np.zeros(1, "f4"))), ("b.txt", b"2")]
    got = fl.load(tar(members))
    assert got["x.npy"].tolist() == [[0, 0], [0]]
    assert got["y.npy"].shape == (2, 1, 3)


@pytest.mark.memory
def test_corpus_of_short_sequences_loads_in_little_more_than_its_size(tmp_path):
    lengths = np.arange(400_000) % 30
    write(tmp_path / "a.bin", bytes(2 * lengths.sum()))
    index = write(tmp_path / "a.idx", megatron_index(lengths, 2, 8))
    got, peak = peak_memory(lambda: fl.load(index))
    assert np.array_equal(np.diff(got.offsets), lengths)
    assert peak < 1.3 * (got.values.nbytes + got.offsets.nbytes)
