import pickle

import pytest
from handmade import assert_same, cifar10_columns, cifar100_columns, cifar_pickle, write

import fastload as fl


@pytest.mark.parametrize("columns", [cifar10_columns, cifar100_columns])
@pytest.mark.parametrize("label_arrays", [False, True])
@pytest.mark.parametrize("core", ["numpy.core", "numpy._core"])
def test_python_2_pickle_has_the_binary_versions_fields(tmp_path, columns, label_arrays, core):
    want = columns(6)
    content = cifar_pickle(want, label_arrays=label_arrays, core=core)
    assert_same(fl.load(write(tmp_path / "train", content)), want)


@pytest.mark.parametrize("protocol", [3, 4])
@pytest.mark.parametrize("keys", [("data", "labels"), (b"data", b"labels")])
def test_batch_pickled_again_by_python_3_loads(protocol, keys):
    want = cifar10_columns(4)
    batch = {keys[0]: want["image"].reshape(4, -1), keys[1]: want["label"].tolist()}
    assert_same(fl.load(pickle.dumps(batch, protocol), format="cifar-pickle"), want)


def test_other_globals_are_refused_and_never_called(tmp_path):
    marker = tmp_path / "marker"
    name = str(marker).encode()
    content = b"\x80\2cos\nmkdir\nX" + len(name).to_bytes(4, "little") + name + b"\x85R."
    with pytest.raises(fl.FormatError, match="mkdir"):
        fl.load(content, format="cifar-pickle")
    assert not marker.exists()


IMAGES = cifar10_columns(2)["image"].reshape(2, -1)


@pytest.mark.parametrize(
    "batch",
    [
        pytest.param([1, 2], id="not a dict"),
        pytest.param({"labels": [1, 2]}, id="no data"),
        pytest.param({"data": IMAGES}, id="no labels"),
        pytest.param({"data": IMAGES, "labels": [1]}, id="too few labels"),
        pytest.param({"data": IMAGES, "labels": [1, 0.5]}, id="float label"),
        pytest.param({"data": IMAGES, "labels": ["cat", "dog"]}, id="text labels"),
        pytest.param({"data": IMAGES[:, :100].copy(), "labels": [1, 2]}, id="small images"),
        pytest.param({"data": IMAGES.astype("f4"), "labels": [1, 2]}, id="float images"),
    ],
)
def test_pickle_of_something_else_is_refused(batch):
    with pytest.raises(fl.FormatError):
        fl.load(pickle.dumps(batch, 3), format="cifar-pickle")


def test_truncated_pickle_names_the_file(tmp_path):
    path = write(tmp_path / "data_batch_1", cifar_pickle(cifar10_columns(3))[:5000])
    with pytest.raises(fl.FormatError) as caught:
        fl.load(path)
    assert caught.value.path == str(path)
