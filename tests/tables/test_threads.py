import gzip
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from handmade import assert_same, cifar, cifar10_columns, flip, noise, npy, take, vecs, write
from pool_threads import wait_for_threads_to_end

import fastload as fl
from fastload._kernels.executor import for_each


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """A CIFAR file of many chunks, and its columns."""
    columns = cifar10_columns(4001)
    return write(tmp_path_factory.mktemp("threads") / "data_batch_1.bin", cifar(columns)), columns


@pytest.mark.parametrize("threads", [None, 1, 3, 16])
def test_result_does_not_depend_on_threads(batch, threads):
    path, columns = batch
    rows = np.random.default_rng(0).integers(4001, size=3000)
    assert_same(fl.load(path, threads=threads), columns)
    assert_same(fl.load(path, threads=threads, rows=rows), take(columns, rows))
    got = fl.load(path, threads=threads, fields="image", convert=fl.Convert("f4", divide=255))
    assert np.array_equal(got, columns["image"].astype("f4") / 255)


@pytest.mark.parametrize("threads", [1, 8])
def test_first_failure_is_reported_whichever_thread_finds_one_first(tmp_path, threads):
    values = np.zeros((4000, 4092), "u1")
    values[1999:, -1] = 5
    content = vecs(values)
    with pytest.raises(fl.CheckError) as failed:
        fl.load(write(tmp_path / "a.bvecs", content), bounds=(0, 1), threads=threads)
    assert failed.value.index == 2000 * 4092 - 1

    for row in (1999, 2000, 3000, 3999):
        content = flip(content, row * 4096)
    with pytest.raises(fl.FormatError) as damaged:
        fl.load(write(tmp_path / "a.bvecs", content), threads=threads)
    assert (damaged.value.record, damaged.value.offset) == (1999, 1999 * 4096)


@pytest.mark.parametrize("kind", ["plain", "fortran", "gzip"])
def test_records_larger_than_8_mib_convert_into_a_view(tmp_path, kind):
    values = noise((2, 3, 1201, 1201), ">i2")
    content = npy(np.asfortranarray(values) if kind == "fortran" else values)
    path = write(tmp_path / "a.npy", gzip.compress(content, 0) if kind == "gzip" else content)
    parent = np.zeros((2, 3, 1203, 1203), "f4")
    out = parent[..., 1:-1, 1:-1]
    fl.load(path, rows=[1, 0], convert=fl.Convert("f4", mean=(1, 2, 3)), out=out, threads=3)
    assert np.array_equal(out, values[::-1] - np.float32([1, 2, 3])[:, None, None])
    out[...] = 0
    assert not parent.any()


def test_fields_of_records_larger_than_8_mib_are_split(tmp_path):
    layout = [("head", "u1"), ("body", ">u4", (2**21 + 3,)), ("tail", "<u2")]
    content = noise(2 * np.dtype(layout).itemsize).tobytes()
    records = np.frombuffer(content, layout)
    got = fl.load(write(tmp_path / "a.dat", content), format=fl.Layout(layout), threads=3)
    assert_same(got, {name: records[name] for name in ("head", "body", "tail")})


def test_callers_may_load_at_once_and_no_thread_is_left_behind(batch):
    path, columns = batch
    before = set(threading.enumerate())
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(lambda _: fl.load(path, threads=2), range(4)):
            assert_same(got, columns)
    wait_for_threads_to_end()
    assert set(threading.enumerate()) <= before


def test_tiny_items_among_slow_ones_send_no_thread_home():
    def work(number, _):
        if number % 4 == 0:
            time.sleep(0.001)
        return threading.get_ident()

    assert len(set(for_each(range(1000), work, 2)[100:])) == 2
