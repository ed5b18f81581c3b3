"""What users' checkpoints and files rely on. If a test fails, fix the code, not the values."""

from pathlib import Path

import handmade as hm
import numpy as np
import pytest
import tfrecords as tfr

import fastload as fl
from fastload._batching.order import Blocks, permuted
from fastload._formats.registry import FORMATS

GOLDEN = Path(__file__).parents[1] / "golden"
HUGE = 2**62 + 12345


def rows_of(batches):
    return np.concatenate(list(batches)).tolist()


def order(length, epoch=0, **options):
    batches = fl.open(np.arange(length)).batches(7, drop_last=False, **options)
    batches.set_epoch(epoch)
    return rows_of(batches)


def restated(position, length, *key):
    """_kernels/permute.pyx in plain Python."""

    def mix(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    bits, state = max(12, (length - 1).bit_length()), mix(length)
    for word in key:
        state = mix(state ^ word)
    keys, lows, highs = (
        [state := mix(state) for _ in range(8)],
        2 ** (bits // 2),
        2 ** -(-bits // 2),
    )
    while True:
        high, low = divmod(position, lows)
        for first, second in zip(keys[::2], keys[1::2], strict=True):
            high = (high + mix(first ^ low)) % highs
            low = (low + mix(second ^ high)) % lows
        if (position := high * lows + low) < length:
            return position


def test_global_order():
    assert order(10, shuffle=True) == [9, 8, 7, 5, 0, 1, 2, 6, 4, 3]
    assert order(10, epoch=1, shuffle=True) == [9, 2, 5, 1, 7, 0, 4, 6, 8, 3]
    assert order(10, shuffle=True, seed=2**64 - 1) == [4, 1, 7, 0, 5, 8, 3, 9, 2, 6]
    assert order(50_000, shuffle=True, seed=7)[:5] == [18261, 36753, 47505, 33092, 18755]


def test_global_order_of_a_huge_length():
    rows = permuted(range(HUGE - 2, HUGE), HUGE, 0, 7, 3).tolist()
    assert rows == [626360793347935096, 3074099661720368428]
    assert rows == [restated(position, HUGE, 0, 7, 3) for position in (HUGE - 2, HUGE - 1)]


@pytest.mark.parametrize("length", [1, 10, 4096, 4097])
def test_global_order_is_the_restated_one(length):
    want = [restated(position, length, 0, 5, 2) for position in range(length)]
    assert order(length, epoch=2, shuffle=True, seed=5) == want


def test_block_order():
    assert order(10, shuffle="blocks") == [4, 3, 7, 9, 5, 1, 2, 6, 8, 0]
    rows = order(5000, epoch=2, shuffle="blocks", seed=7, rank=1, world_size=2)
    assert rows[::400] == [3411, 1571, 3119, 1113, 3689, 121, 4038]


def test_block_order_of_a_huge_length():
    blocks = Blocks(HUGE, run_length=1000, seed=7, epoch=3, rank=1, world_size=2)
    ((window, picks),) = blocks.picks(range(2**60, 2**60 + 3))
    assert (window, picks.tolist()) == (72057594037927, [3307, 3969, 8066])
    assert next(blocks.runs(window)) == range(3461381355494045636, 3461381355494046511)


def test_transform_rng():
    def draw(batch, rng):
        # numpy keeps a bit generator's stream stable, but not what its distributions make of it.
        return int(rng.bit_generator.random_raw())

    ds = fl.open(np.arange(8))
    batches = ds.batches(2, seed=7, rank=1, world_size=2, drop_last=True, transform=draw)
    assert list(batches) == [2057772613086859275, 16019534913155432828]
    assert list(batches) == [4602031855661505915, 13265727838698012766]


STATE = {"version": 1, "seed": 7, "epoch": 2, "position": 992, "fingerprint": "1000:bf396750"}
RESUMES = {
    False: (STATE | {"shuffle": "none"}, [992, 993, 994, 995, 996, 997, 998, 999]),
    True: (STATE | {"shuffle": "global"}, [122, 795, 793, 899, 945, 290, 680, 664]),
    "blocks": (
        STATE | {"shuffle": "blocks", "run_length": 5, "world_size": 1},
        [544, 620, 981, 726, 545, 982, 112, 872],
    ),
}


@pytest.mark.parametrize("shuffle", RESUMES)
def test_stored_state_resumes(shuffle):
    state, rows = RESUMES[shuffle]
    batches = fl.open({"id": np.arange(1000)}).batches(3, shuffle=shuffle)
    batches.load_state_dict(state)
    assert batches.state_dict() == state
    assert rows_of(batch["id"] for batch in batches) == rows


FLOATS = np.array([[1.5, -2, 0], [3, 0.25, 1e10]], "f4")
INTEGERS = np.array([[1, -2, 0], [3, 70_000, 10]], "i4")
BYTES = np.array([[1, 255, 0], [13, 10, 26]], "u1")
IMAGE = (np.arange(3072) % 251).astype("u1").reshape(1, 3, 32, 32)
ARRAYS = {
    "cifar10": {"image": IMAGE, "label": np.uint8([9])},
    "cifar100": {"image": IMAGE, "coarse_label": np.uint8([10]), "label": np.uint8([32])},
    "rsv": {"image": BYTES, "label": np.uint8([7, 2])},
    "idx": INTEGERS,
    "npy": FLOATS,
    "npz": {"x": FLOATS, "y": np.int16([5, -6, 7])},
    "fvecs": FLOATS,
    "ivecs": INTEGERS,
    "bvecs": BYTES,
    "fbin": FLOATS,
    "ibin": INTEGERS,
    "u8bin": BYTES,
    "i8bin": np.int8([[1, -128, 0], [13, 10, 127]]),
    "groundtruth": {"ids": INTEGERS, "distances": FLOATS},
}


@pytest.mark.parametrize("format", ARRAYS)
def test_saved_file_loads(format):
    hm.assert_same(fl.load(GOLDEN / f"sample.{format}", format=format), ARRAYS[format])


def test_saved_tfrecords_load():
    assert tfr.as_lists(fl.load(GOLDEN / "sample.tfrecord")) == {
        "label": [3, -1],
        "name": [b"cat", b"\0\r\n"],
        "scores": [[0.5, 2.0], []],
    }
    assert fl.load(GOLDEN / "sample.tfrecord-raw").tolist() == [b"\xffone", b"", b"\r\n"]


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_saved_tables_load(format):
    pytest.importorskip("pyarrow")
    assert tfr.as_lists(fl.load(GOLDEN / f"sample.{format}")) == {
        "label": [3, -1],
        "name": ["cat", "né"],
        "meta.raw": [b"\0", b""],
        "scores": [[0.5, 2.0], []],
        "pair": [[1, 2], [3, 4]],
    }


def test_saved_json_lines_load():
    expected = {"label": [3, -1], "name": ["cat", "né"], "scores": [[0.5, 2.0], []]}
    assert tfr.as_lists(fl.load(GOLDEN / "sample.jsonl")) == expected


def test_every_writable_format_has_a_sample():
    stored = {path.suffix[1:] for path in GOLDEN.glob("sample.*")} | {"megatron"}
    assert stored == {name for name, format in FORMATS.items() if format.write}
