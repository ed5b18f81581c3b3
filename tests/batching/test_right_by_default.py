"""Loops, ranks and resumes that would otherwise train on the wrong records without a word."""

import io
import json
import pickle
import random
import shutil
import time

import numpy as np
import pytest

import fastload as fl


def rows(loop):
    return [int(row) for batch in loop for row in batch]


def numbers(start, stop):
    return fl.open(np.arange(start, stop))


def epochs(batches, count):
    return [rows(batches) for _ in range(count)]


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_shuffled_loop_after_a_break_takes_the_next_epoch(shuffle):
    batches = numbers(0, 50).batches(5, shuffle=shuffle)
    expected = epochs(numbers(0, 50).batches(5, shuffle=shuffle), 3)
    assert next(iter(batches)).tolist() == expected[0][:5]
    state = batches.state_dict()
    assert (state["epoch"], state["position"]) == (0, 5)
    assert next(iter(batches)).tolist() == expected[1][:5]
    assert rows(pickle.loads(pickle.dumps(batches))) == rows(batches) == expected[2]


def test_loop_in_order_after_a_break_starts_again():
    batches = numbers(0, 10).batches(5)
    next(iter(batches))
    assert (rows(batches), batches.epoch) == ([*range(10)], 1)


def test_set_epoch_or_a_state_decides_what_follows_a_break():
    batches = numbers(0, 50).batches(5, shuffle=True)
    expected = rows(numbers(0, 50).batches(5, shuffle=True))
    next(iter(batches))
    batches.set_epoch(0)
    assert next(iter(batches)).tolist() == expected[:5]
    batches.load_state_dict(batches.state_dict())
    assert rows(batches) == expected[5:]


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_balanced_mix_gives_every_record_within_a_few_epochs(shuffle):
    batches = fl.mix([numbers(0, 9000), numbers(9000, 10000)], [1, 1]).batches(500, shuffle=shuffle)
    assert len({row for epoch in epochs(batches, 2) for row in epoch}) == 10000


def mix(length):
    return fl.mix([numbers(0, 90), numbers(100, 110)], [1, 1], length=length)


def test_epochs_of_a_mix_are_stretches_of_a_longer_one():
    ds = mix(20)
    assert epochs(ds.batches(8), 3) == mix(60)[:].reshape(3, 20).tolist()
    assert ds[:].tolist() == mix(60)[:20].tolist()


def test_mix_of_mixes_leaves_no_record_out():
    batches = fl.mix([mix(20), numbers(200, 205)], [4, 1]).batches(8)
    assert len({row for epoch in epochs(batches, 9) for row in epoch}) == 105


def test_later_epoch_of_a_mix_resumes():
    before, after = mix(20).batches(8), mix(20).batches(3)
    before.set_epoch(2)
    next(iter(before))
    after.load_state_dict(json.loads(json.dumps(before.state_dict())))
    assert rows(after) == mix(60)[48:].tolist()


def test_mix_goes_on_through_views_but_a_selection_keeps_its_records():
    later = mix(40)[20:].tolist()
    assert sorted(epochs(mix(20).shuffled().batches(8), 2)[1]) == sorted(later)
    assert epochs(fl.concat([mix(20), numbers(0, 2)]).batches(8), 2)[1] == [*later, 0, 1]
    assert epochs(mix(20).split([15, 5])[1].batches(8), 2) == [mix(20)[15:].tolist()] * 2
    batches = mix(20).numbered().batches(20)
    batches.set_epoch(1)
    [batch] = batches
    assert (batch["data"].tolist(), batch["row"].tolist()) == (later, [*range(20, 40)])


@pytest.mark.parametrize("epoch", range(1, 6))
def test_packed_mix_packs_each_epochs_documents_into_as_many_rows(epoch):
    offsets = np.cumsum([0, *np.random.default_rng(0).integers(1, 20, 50)])
    documents = fl.open(fl.Ragged(np.arange(offsets[-1]), offsets))
    ds = fl.mix([documents], [1], length=10).pack(4)
    batches = ds.batches(1000)
    batches.set_epoch(epoch)
    tokens = fl.mix([documents], [1], length=100)[10 * epoch :].values
    assert next(iter(batches))["tokens"].ravel().tolist() == tokens[: 4 * len(ds)].tolist()


def test_mix_too_long_for_a_second_stretch_starts_again():
    batches = mix(2**63 - 1).batches(4)
    batches.set_epoch(5)
    assert next(iter(batches)).tolist() == mix(4)[:].tolist()


def test_released_state_of_a_mix_keeps_its_records_for_that_epoch_only():
    batches = mix(20).batches(8)
    batches.load_state_dict(batches.state_dict() | {"version": 1, "epoch": 2, "position": 8})
    assert epochs(batches, 2) == [mix(20)[8:].tolist(), mix(80)[60:].tolist()]


@pytest.mark.parametrize(
    "environment",
    [
        {"WORLD_SIZE": "2", "RANK": "0"},
        {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"},
        {"SLURM_NTASKS": "2", "SLURM_PROCID": "1"},
        {"OMPI_COMM_WORLD_SIZE": "2"},
        {"PMI_SIZE": "2"},
    ],
    ids=str,
)
def test_ranks_must_be_given_under_a_launcher(monkeypatch, environment):
    ds = numbers(0, 4)
    made_before = ds.batches(2)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    for call in (
        lambda: ds.batches(2),
        lambda: ds.batches(2, world_size=2, drop_last=True),
        lambda: list(made_before),
    ):
        with pytest.raises(ValueError, match=r"is 2, so every rank .* world_size=1"):
            call()
    assert rows(ds.batches(2, world_size=1)) == [0, 1, 2, 3]
    assert rows(ds.batches(2, rank=1, world_size=2, drop_last=True)) == [2, 3]


@pytest.mark.parametrize(
    "environment",
    [
        {"SLURM_NTASKS": "8", "SLURM_PROCID": "0"},  # the script that sbatch runs
        {"SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"},
        {"SLURM_STEP_NUM_TASKS": "8", "WORLD_SIZE": "1"},
        {"WORLD_SIZE": ""},
    ],
    ids=str,
)
def test_single_process_needs_no_ranks(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert rows(numbers(0, 4).batches(2)) == [0, 1, 2, 3]


@pytest.fixture(params=[".npy", ".npy.gz", ".npz", ".tfrecord"])
def shards(request, tmp_path):
    (tmp_path / "data").mkdir()
    paths = [tmp_path / "data" / f"{k}{request.param}" for k in range(3)]
    for k, path in enumerate(paths):
        values = np.arange(10) + 10 * k
        fl.save(path, values if ".npy" in path.name else {"x": values})
    return paths


def begun(source):
    batches = fl.open(source).batches(5, shuffle=True)
    next(iter(batches))
    return json.loads(json.dumps(batches.state_dict()))


def test_state_refuses_reordered_or_replaced_files(shards):
    state = begun(shards[:2])
    for paths in ([shards[1], shards[0]], [shards[0], shards[2]]):
        with pytest.raises(ValueError, match="other files, or over these in another order"):
            fl.open(paths).batches(5, shuffle=True).load_state_dict(state)


def test_state_follows_moved_files(shards, tmp_path):
    state = begun(shards)
    copies = [shutil.copy(path, tmp_path / f"copy-{path.name}") for path in shards]
    batches = fl.open(copies).batches(5, shuffle=True)
    batches.load_state_dict(state)
    assert batches.state_dict() == state
    assert len(list(batches)) == 5


def test_state_of_a_later_release_is_refused():
    batches = numbers(0, 4).batches(2)
    with pytest.raises(ValueError, match="later release"):
        batches.load_state_dict(batches.state_dict() | {"version": 3})


def pictures(bad):
    image = pytest.importorskip("PIL.Image")
    encoded = []
    for k in range(10):
        image.new("L", (8, 8), 20 * k + 20).save(buffer := io.BytesIO(), "JPEG")
        encoded.append(b"\xff\xd8\xff junk" if k in bad else buffer.getvalue())
    strings = fl.Strings(b"".join(encoded), np.cumsum([0, *map(len, encoded)]))
    columns = {"image": strings, "id": np.arange(10), "name": strings}
    return fl.open(columns, convert={"image": fl.Image(8, mode="L")}, on_error="skip")


@pytest.mark.parametrize("bad", [{3}, {0}, {4, 5}], ids=str)
def test_lost_record_becomes_a_filler(bad):
    ds = pictures(bad)
    with pytest.warns(fl.DataLossWarning):
        ranks = [list(ds.batches(2, rank=rank, world_size=2, pad_last=True)) for rank in (0, 1)]
    batches = [batch for rank in ranks for batch in rank]
    assert {len(column) for batch in batches for column in batch.values()} == {2}
    real = [int(k) for batch in batches for k in batch["id"][batch["valid"]]]
    assert sorted(real) == sorted({*range(10)} - bad)
    for batch in batches:
        for image, k in zip(batch["image"], batch["id"], strict=True):
            assert not image.any() or np.abs(image.astype(int) - (20 * k + 20)).max() <= 1


@pytest.mark.parametrize("module", [random, np.random], ids=["random", "numpy"])
def test_transform_that_draws_from_a_global_generator_acts_as_without_threads(module):
    def transform(batch, rng):
        first = module.random()
        time.sleep(0.001)
        return first, module.random()

    def run(prefetch):
        module.seed(0)
        batches = fl.open(np.arange(20), threads=4).batches(
            1, transform=transform, prefetch=prefetch
        )
        # The training step draws too.
        return [(batch, module.random()) for _ in range(2) for batch in batches]

    assert run(2) == run(0)


def test_image_and_mask_cropped_with_torchs_restored_generator_match():
    torch = pytest.importorskip("torch")

    def crop_both(batch, rng):
        state = torch.get_rng_state()
        image = int(torch.randint(1000, ()))
        time.sleep(0.002)
        torch.set_rng_state(state)
        return image, int(torch.randint(1000, ()))

    def run(prefetch):
        torch.manual_seed(0)
        ds = fl.open(np.arange(30), threads=4)
        return list(ds.batches(1, transform=crop_both, prefetch=prefetch))

    pairs = run(2)
    assert pairs == run(0) and all(image == mask for image, mask in pairs)


def test_block_shuffle_mixes_windows_that_mostly_overlap():
    windows = fl.open(np.arange(100_000)).windows(129, step=1)
    starts = next(iter(windows.batches(64, shuffle="blocks")))[:, 0]
    assert len(set(starts // 1000)) > 40


def test_released_state_of_overlapping_windows_keeps_its_blocks_for_that_epoch():
    values = fl.open(np.arange(1002))
    plain = values.select(range(1000)).batches(10, shuffle="blocks")
    batches = values.windows(3, step=1).batches(10, shuffle="blocks")
    blocks = {"version": 1, "run_length": plain.state_dict()["run_length"], "world_size": 1}
    batches.load_state_dict(batches.state_dict() | blocks)
    assert rows(batch[:, 0] for batch in batches) == rows(plain)


def test_state_follows_a_moved_image_folder_and_refuses_another(tmp_path):
    for name in ("a/cat/0.png", "a/cat/1.png", "a/dog/0.png", "a/dog/1.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\x89PNG\r\n\x1a\n" + name.encode())
    state = fl.open(tmp_path / "a").batches(2).state_dict()
    moved = (tmp_path / "a").rename(tmp_path / "b")
    fl.open(moved).batches(2).load_state_dict(state)
    (moved / "cat/0.png").rename(moved / "cat/2.png")
    with pytest.raises(ValueError, match="other files"):
        fl.open(moved).batches(2).load_state_dict(state)
