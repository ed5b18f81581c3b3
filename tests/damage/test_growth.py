"""Work grows in step with the input, even where the input is odd. It is counted, not timed."""

import gzip
import tarfile

import numpy as np
from handmade import npy
from image_shards import tar

import fastload as fl
from fastload._io import tape


def test_record_whose_size_shows_bit_by_bit_is_copied_only_a_few_times(monkeypatch):
    refills, read_fully = [], tape.read_fully
    monkeypatch.setattr(tape, "CHUNK", 1024)
    monkeypatch.setattr(tape, "read_fully", lambda *a: refills.append(1) or read_fully(*a))
    folders = tar([("d", {"type": tarfile.DIRTYPE})])[:512] * 6000
    content = gzip.compress(folders + tar([("a.txt", b"1")]), 1)
    assert fl.load(content, fields="txt").tolist() == [b"1"]
    assert 0 < len(refills) < 20


def test_survey_tells_interleaved_array_fields_apart_whatever_their_case():
    first, second = npy(np.zeros(2, "f4")), npy(np.ones((1, 3), "u1"))
    members = [("a.x.npy", first), ("a.txt", b"1"), ("a.y.npy", second)]
    members += [("b.Y.NPY", second), ("b.X.npy", npy(np.zeros(1, "f4"))), ("b.txt", b"2")]
    got = fl.load(tar(members))
    assert got["x.npy"].tolist() == [[0, 0], [0]]
    assert got["y.npy"].shape == (2, 1, 3)
