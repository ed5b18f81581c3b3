"""What goes wrong only where two features meet."""

import os

import numpy as np
import pytest
from encoded import encode, noise, strings
from faulty_server import FaultyServer

import fastload as fl
from fastload._storage.remote import waiting


@pytest.mark.parametrize("status", [404, 503])
@pytest.mark.parametrize("name", ["a.arrow", "a.parquet"])
def test_a_server_that_fails_midway_is_not_skipped_as_damage(tmp_path, monkeypatch, name, status):
    pytest.importorskip("urllib3")
    pytest.importorskip("pyarrow")
    monkeypatch.setattr(waiting, "BACKOFF", 0.0005)
    fl.save(tmp_path / name, ({"x": noise(20, 2000) + k} for k in range(6)))
    with FaultyServer(tmp_path) as server:
        server.always = status
        for sound in range(1, 7):
            server.faults[:] = [None] * sound
            cache = tmp_path / f"cache{sound}"
            try:
                with fl.open(f"{server.url}/{name}", on_error="skip", cache_dir=cache) as ds:
                    assert len(ds) == 120
            except (OSError, fl.FormatError) as error:
                assert "damaged" not in str(error)


@pytest.mark.parametrize("ruin", [b"", b"<!DOCTYPE html><html>Not found</html>"])
@pytest.mark.parametrize("place", [0, 1])
def test_a_ruined_parquet_shard_is_skipped_wherever_it_lies(tmp_path, ruin, place):
    pytest.importorskip("pyarrow")
    paths = [tmp_path / f"part-{k}.parquet" for k in range(2)]
    paths[place].write_bytes(ruin)
    fl.save(paths[1 - place], {"x": np.arange(3)})
    with pytest.raises(fl.FormatError, match=f"part-{place}"):
        fl.load(paths)
    with pytest.warns(fl.DataLossWarning, match=f"part-{place}"):
        assert fl.load(paths, on_error="skip")["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("step", [1, -1])
def test_joined_datasets_skip_images_only_if_all_were_asked_to(step):
    image = encode(noise(4, 4, 3))
    lenient = fl.open(strings([image]), on_error="skip")
    strict = fl.open(strings([image, b"junk"]))
    with pytest.raises(fl.FormatError):
        list(fl.concat([lenient, strict][::step]).convert(fl.Image(4)).batches(3))
    both = fl.concat([lenient, fl.open(strings([image, b"junk"]), on_error="skip")][::step])
    with pytest.warns(fl.DataLossWarning):
        assert [len(batch) for batch in both.convert(fl.Image(4)).batches(3)] == [2]


@pytest.mark.parametrize("pattern", ["*", "**/*"])
def test_a_pattern_takes_the_documents_that_their_folder_would(tmp_path, pattern):
    for name in ("a.txt", "b.txt", "README.md"):
        (tmp_path / name).write_text(name)
    found = fl.load(os.path.join(tmp_path, pattern), format="files")
    assert found.tolist() == fl.load(tmp_path, format="files").tolist() == [b"a.txt", b"b.txt"]


def test_a_tokeniser_that_names_its_column_is_saved_as_a_corpus(tmp_path):
    ds = fl.open([{"text": "ab"}, {"text": "c"}])
    tokens = ds.map(lambda record: {"input_ids": list(record["text"].encode())})
    fl.save(tmp_path / "web", tokens, format="megatron")
    assert fl.load(tmp_path / "web").tolist() == [[97, 98], [99]]
    with pytest.raises(ValueError, match="select_fields"):
        fl.save(tmp_path / "two", tokens.map(lambda r: {"a": [1], "b": [2]}), format="megatron")


@pytest.mark.parametrize("wrap", [lambda ds: ds, lambda ds: {"n": ds}])
def test_a_mix_that_is_opened_alone_goes_on_with_each_epoch(wrap):
    mix = fl.mix([fl.open(np.arange(6))], [1], length=2)
    batches = fl.open(wrap(mix), fields="n" if wrap(None) else None).batches(2)
    assert sorted(n for _ in range(3) for batch in batches for n in batch) == [*range(6)]


def test_batches_by_length_of_an_endless_mix_are_refused_at_once():
    documents = fl.open([[1], [2, 3]])
    with pytest.raises(ValueError, match="shorter length"):
        next(iter(fl.mix([documents], [1], length=1 << 50).batches(2, by_length=True)))


def test_a_record_of_random_length_never_overfills_a_budget():
    def cropped(number, rng):
        return {"random": [1] * rng.integers(1, 9), "fixed": [1] * (1 + number % 5)}

    ds = fl.open(np.arange(40)).map(cropped)
    batches = ds.batches(8, by_length="fixed", max_tokens=10)
    assert [sum(len(batch["fixed"]) for batch in batches) for _ in range(2)] == [40, 40]
    batches = ds.batches(8, by_length="random", max_tokens=10)
    batches.set_epoch(1)
    with pytest.raises(ValueError, match="max_tokens, its length must be the same"):
        list(batches)


@pytest.mark.parametrize("place", [0, 1])
def test_a_shard_that_is_an_empty_array_adds_no_records(tmp_path, place):
    (tmp_path / f"part-{place}.json").write_text("[]\n")
    (tmp_path / f"part-{1 - place}.json").write_text('[{"x": 1}]')
    assert fl.load(tmp_path)["x"].tolist() == fl.open(tmp_path)[:]["x"].tolist() == [1]
