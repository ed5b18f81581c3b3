"""What release 0.2.0 stored goes on exactly as that release would. Never change the samples."""

import json
import pickle
import runpy
from pathlib import Path

import pytest

import fastload as fl

GOLDEN = Path(__file__).parents[1] / "golden" / "0.2.0"
SCRIPT = runpy.run_path(str(GOLDEN / "samples.py"))
STATES = json.loads((GOLDEN / "states.json").read_text())
CONTENTS = json.loads((GOLDEN / "pickles.json").read_text())
plain, rest_of_epoch = SCRIPT["plain"], SCRIPT["rest_of_epoch"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path := tmp_path_factory.mktemp("stored"))
        SCRIPT["lay_out_files"]()
    return path


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def skip_without_its_extra(name):
    if name.startswith("loader"):
        pytest.importorskip("torch")
    if "crops" in name or "decoded" in name:
        pytest.importorskip("PIL")


def released(name):
    skip_without_its_extra(name)
    return pickle.loads((GOLDEN / f"{name}.pickle").read_bytes())


def pickled_again(name):
    return pickle.loads(pickle.dumps(released(name)))


def resumed(name, state):
    skip_without_its_extra(name)
    make, options = SCRIPT["JOBS"][name]
    batches = make().batches(**options)
    batches.load_state_dict(state)
    return batches


def test_every_sample_is_stored():
    assert set(STATES) == set(SCRIPT["JOBS"])
    assert set(CONTENTS) == {*SCRIPT["PICKLED_DATASETS"], *SCRIPT["PICKLED_BATCHES"]}
    pickles = {path.stem for path in GOLDEN.glob("*.pickle")}
    assert pickles == {*CONTENTS, *SCRIPT["PICKLED_VALUES"], "dask-array"}


@pytest.mark.parametrize("name", STATES)
def test_state_finishes_its_epoch(name):
    batches = resumed(name, STATES[name]["state"])
    assert rest_of_epoch(batches) == STATES[name]["rest"]
    assert batches.epoch == 4


@pytest.mark.parametrize("name", [name for name in STATES if len(STATES[name]["rest"]) > 1])
def test_state_that_is_saved_again_finishes_the_same_epoch(name):
    batches = resumed(name, STATES[name]["state"])
    next(iter(batches))
    state = json.loads(json.dumps(batches.state_dict()))
    assert rest_of_epoch(resumed(name, state)) == STATES[name]["rest"][1:]


@pytest.mark.parametrize("source", [released, pickled_again])
@pytest.mark.parametrize("name", SCRIPT["PICKLED_DATASETS"])
def test_pickled_dataset_has_its_records(name, source):
    ds = source(name)
    assert {"classes": ds.classes, "records": plain(ds[:])} == CONTENTS[name]


@pytest.mark.parametrize("source", [released, pickled_again])
@pytest.mark.parametrize("name", SCRIPT["PICKLED_BATCHES"])
def test_pickled_batches_go_on_where_they_were(name, source):
    batches = source(name)
    state, stored = batches.state_dict(), CONTENTS[name]["state"]
    for key in ("seed", "epoch", "position"):
        assert state[key] == stored[key]
    assert rest_of_epoch(batches) == CONTENTS[name]["rest"]


def test_pickled_loader_gives_tensors():
    torch = pytest.importorskip("torch")
    assert isinstance(next(iter(released("loader-fresh"))), torch.Tensor)


@pytest.mark.parametrize("name", ["image", "image-plain", "layout", "example"])
def test_pickled_value_equals_a_new_one(name):
    assert released(name) == SCRIPT["PICKLED_VALUES"][name]()


def test_pickled_ragged_has_its_rows():
    assert released("strings").tolist() == [[b"a\0"], [b"", b"bc"]]


def test_pickled_errors_keep_their_kind_and_place():
    error = released("error-format")
    assert (type(error), error.path) == (fl.FormatError, "sample.npy")
    assert type(released("error-limit")) is fl.LimitError
    error = released("error-check")
    assert (type(error), error.index, error.value) == (fl.CheckError, 0, 5)
    assert type(released("warning")) is fl.DataLossWarning
    report = released("report")
    assert (report.records, [each.offset for each in report.problems]) == (2, [4])


def test_pickled_dask_array_computes():
    pytest.importorskip("dask.array")
    assert released("dask-array").compute().tolist() == list(range(25))
