"""Pickles that a release wrote keep loading, and new ones name only public things."""

import io
import pickle
import runpy
import shutil
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from tfrecords import as_lists

import fastload as fl

GOLDEN = Path(__file__).parents[1] / "golden" / "pickles"
SCRIPT = runpy.run_path(str(GOLDEN / "samples.py"))
SAMPLES = SCRIPT["SAMPLES"]
FLOATS = [[1.5, -2, 0], [3, 0.25, 1e10]]
RECORDS = {
    "dataset-npy": FLOATS,
    "dataset-mapped": FLOATS * 2,
    "dataset-npz": [5, -6, 7],
    "dataset-gzip": list(range(11)),
    "dataset-inferred": {"label": [3, -1], "name": [b"cat", b"\0\r\n"], "scores": [[0.5, 2], []]},
    "dataset-declared": {"weight": [[1, 2], [1, 2]]},
    "dataset-payloads": [b"\xffone", b"", b"\r\n"],
    "dataset-bytes": {"n": [2, 1], "values": [[7, 8], [9]]},
    "dataset-array": [[-1, 0], [1, 2], [3, 4]],
    "dataset-ragged": [[1, 2], [3]],
    "dataset-dict": {"x": FLOATS, "y": [True, False]},
    "dataset-one-field": [9],
    "windows": [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8, 9]],
    "windows-of-windows": [[[0, 1], [2, 3]], [[2, 3], [4, 5]], [[4, 5], [6, 7]]],
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SCRIPT["lay_out_files"]()


def skip_without_its_extra(name):
    if name == "dataset-one-field":
        pytest.importorskip("dask.array")


def made(name):
    skip_without_its_extra(name)
    return SAMPLES[name]()


def released(name):
    skip_without_its_extra(name)
    return pickle.loads((GOLDEN / f"{name}.pickle").read_bytes())


def plain(value):
    """What a user can see of an object, in a form that compares."""
    if isinstance(value, fl.Dataset):
        return value.schema, value.format, plain(value[:])
    if isinstance(value, fl.Batches):
        # An epoch that began under a release keeps the version that its states had there.
        before = value.state_dict() | {"version": None}
        return before, [plain(batch) for batch in value], value.state_dict()
    if isinstance(value, dict):
        return as_lists(value)
    if isinstance(value, np.ndarray | fl.Ragged):
        return value.tolist()
    if isinstance(value, fl.Report):
        return value.records, [plain(problem) for problem in value.problems]
    if isinstance(value, fl.datasets.CIFAR10):
        return value.images.tolist(), value.targets.tolist(), value.classes, value.is_train
    if isinstance(value, Exception):
        kinds = (fl.FormatError, fl.LimitError, fl.CheckError, fl.DataLossWarning)
        places = [getattr(value, key, None) for key in ("path", "record", "offset", "index")]
        return [isinstance(value, kind) for kind in kinds], places
    return value


def test_every_sample_has_a_golden_pickle():
    assert {path.stem for path in GOLDEN.glob("*.pickle")} == set(SAMPLES)


@pytest.mark.parametrize("name", SAMPLES)
def test_released_pickle_is_what_the_same_call_makes_today(name):
    assert plain(released(name)) == plain(made(name))


@pytest.mark.parametrize("name", RECORDS)
def test_released_dataset_has_its_records(name):
    assert plain(released(name)[:]) == RECORDS[name]


def test_released_error_keeps_its_message():
    message = "gone.npy: the file went from 152 to 5 bytes after it was opened. Open it again."
    assert str(released("error-changed")) == message


def test_released_dataset_notices_that_its_file_has_changed():
    np.save("sample.npy", np.zeros((2, 3), "f4"))
    with pytest.raises(fl.FormatError, match="Open it again"):
        released("dataset-npy")


class OnlyPublic(pickle.Unpickler):
    def find_class(self, module, name):
        if module.partition(".")[0] == "fastload":
            assert "._" not in f"{module}.{name}"
        return super().find_class(module, name)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize("source", [made, released])
@pytest.mark.parametrize("name", SAMPLES)
def test_new_pickle_names_only_public_things(name, source, protocol):
    value = source(name)
    copy = OnlyPublic(io.BytesIO(pickle.dumps(value, protocol))).load()
    assert plain(copy) == plain(value)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("_api.verify", "Report"),
        ("_data.dataset", "Dataset.take"),
        ("_data.batches", "Batches.state_dict"),
        ("_values.ragged", "Ragged.tolist"),
    ],
)
def test_private_names_that_the_second_release_could_write_load(module, name):
    stored = f"\x80\x04cfastload.{module}\n{name}\n.".encode("latin-1")
    assert pickle.loads(stored) is attrgetter(name)(fl)


@pytest.mark.slow
def test_released_pickles_load_after_private_modules_are_renamed(tmp_path):
    package = shutil.copytree(
        Path(fl.__file__).parent, tmp_path / "fastload", ignore=shutil.ignore_patterns("*.pyc")
    )
    for path in package.rglob("*.py"):
        if path.name != "_released.py":
            text = path.read_text(encoding="utf8")
            text = text.replace("_formats.tfrecord", "_formats.tf")
            path.write_text(text.replace("_values.layout", "_values.shape"), encoding="utf8")
    (package / "_formats" / "tfrecord").rename(package / "_formats" / "tf")
    (package / "_values" / "layout.py").rename(package / "_values" / "shape.py")
    code = (
        "import pathlib, pickle, sys\n"
        "for path in sys.argv[1:]: print(pickle.loads(pathlib.Path(path).read_bytes()))\n"
        "assert 'fastload._formats.tf' in sys.modules"
    )
    paths = [GOLDEN / f"{name}.pickle" for name in ("layout", "batches", "batches-sized")]
    printed = subprocess.check_output([sys.executable, "-c", code, *paths], text=True)
    assert printed.splitlines()[0] == repr(made("layout"))


def test_report_from_a_check_pickles_by_its_public_name():
    code = "import fastload.files as f; print(type(f.check('sample.npy')).__module__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "fastload"
