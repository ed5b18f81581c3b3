import gzip
import pickle
import tarfile
import warnings

import numpy as np
import pytest
from handmade import (
    assert_same,
    cifar,
    cifar10_columns,
    cifar100_columns,
    cifar_pickle,
    idx,
    join,
    labels,
    noise,
    write,
)

import fastload as fl
from fastload.datasets import CIFAR10, CIFAR100, MNIST

BATCHES = {f"data_batch_{i}": cifar10_columns(3, i) for i in range(1, 6)}
TEST_BATCH = cifar10_columns(4) | {"label": np.uint8([9, 0, 9, 9])}  # 9 is a tab
HUNDRED = {"train": cifar100_columns(6), "test": cifar100_columns(3, 1)}
DIGITS = {
    "train": {"image": noise((6, 28, 28)), "label": labels(6)},
    "t10k": {"image": noise((3, 28, 28), seed=1), "label": labels(3, seed=1)},
}
# For each dataset: its files' columns, its two folder names, and its train and test columns.
CIFARS = {
    CIFAR10: (
        BATCHES | {"test_batch": TEST_BATCH},
        {"binary": "cifar-10-batches-bin", "pickle": "cifar-10-batches-py"},
        {True: join(list(BATCHES.values())), False: TEST_BATCH},
    ),
    CIFAR100: (
        HUNDRED,
        {"binary": "cifar-100-binary", "pickle": "cifar-100-python"},
        {True: HUNDRED["train"], False: HUNDRED["test"]},
    ),
}


def write_cifar(parent, dataset=CIFAR10, version="binary"):
    files, folders, _ = CIFARS[dataset]
    suffix, build = (".bin", cifar) if version == "binary" else ("", cifar_pickle)
    for name, columns in files.items():
        write(parent / folders[version] / f"{name}{suffix}", build(columns))
    return parent / folders[version]


def write_mnist(folder, name="{}-{}-idx{}-ubyte"):
    for split, columns in DIGITS.items():
        for field, array in columns.items():
            content = gzip.compress(idx(array)) if name.endswith(".gz") else idx(array)
            write(folder / name.format(split, f"{field}s", array.ndim), content)
    return folder


def assert_holds(dataset, columns, train):
    images = columns["image"] if columns["image"].ndim == 4 else columns["image"][:, None]
    assert_same(dataset.images, images.astype("f4") / 255)
    assert_same(dataset.targets, columns["label"].astype("i8"))
    assert (len(dataset), dataset.is_train) == (len(images), train)


@pytest.mark.parametrize("dataset", CIFARS)
@pytest.mark.parametrize("version", ["binary", "pickle"])
@pytest.mark.parametrize("root", ["folder", "parent", "archive"])
def test_cifar_loads_from_wherever_it_was_left(tmp_path, dataset, version, root):
    folder = write_cifar(tmp_path / "unpacked", dataset, version)
    with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    path = {"folder": folder, "parent": str(folder.parent), "archive": archive.name}[root]
    before = set(tmp_path.rglob("*"))
    for train, columns in CIFARS[dataset][2].items():
        assert_holds(dataset(path, train=train), columns, train)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("folder", [".", "MNIST", "MNIST/raw"])
@pytest.mark.parametrize("name", ["{}-{}-idx{}-ubyte", "{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte"])
def test_mnist_loads_from_wherever_it_was_left(tmp_path, folder, name):
    write_mnist(tmp_path / folder, name)
    assert_holds(MNIST(tmp_path), DIGITS["train"], True)
    assert_holds(MNIST(tmp_path, train=False), DIGITS["t10k"], False)


def test_classes_have_the_standard_names_without_name_files(tmp_path):
    ten = "airplane automobile bird cat deer dog frog horse ship truck"
    assert " ".join(CIFAR10(write_cifar(tmp_path)).classes) == ten
    hundred = CIFAR100(write_cifar(tmp_path, CIFAR100)).classes
    assert (len(set(hundred)), hundred[0], hundred[-1]) == (100, "apple", "worm")
    assert [name[0] for name in MNIST(write_mnist(tmp_path)).classes] == list("0123456789")


@pytest.mark.parametrize(
    ("dataset", "file", "count"),
    [(CIFAR10, "batches.meta.txt", 10), (CIFAR100, "fine_label_names.txt", 100)],
)
def test_name_file_may_have_a_bom_crlf_and_blank_lines(tmp_path, dataset, file, count):
    names, folder = [f"größe {i}" for i in range(count)], write_cifar(tmp_path, dataset)
    write(folder / file, ("\r\n\r\n".join(names) + "\r\n\n").encode("utf-8-sig"))
    assert list(dataset(folder).classes) == names


def test_item_is_an_image_and_its_target_also_after_pickling(tmp_path):
    dataset = pickle.loads(pickle.dumps(CIFAR10(write_cifar(tmp_path), train=False)))
    image, target = dataset[-1]
    assert_same(image, TEST_BATCH["image"][-1].astype("f4") / 255)
    assert target == 9
    with pytest.raises(IndexError):
        dataset[4]


def test_target_out_of_range_is_caught(tmp_path):
    folder = write_cifar(tmp_path)
    write(folder / "test_batch.bin", cifar(TEST_BATCH | {"label": np.uint8([0, 1, 10, 2])}))
    with pytest.raises(fl.CheckError) as caught:
        CIFAR10(folder, train=False)
    assert (caught.value.index, caught.value.value) == (2, 10)


def test_missing_batch_is_an_error_and_not_a_smaller_dataset(tmp_path):
    (write_cifar(tmp_path) / "data_batch_4.bin").unlink()
    with pytest.raises(FileNotFoundError):
        CIFAR10(tmp_path)


@pytest.mark.parametrize("dataset", [CIFAR10, CIFAR100, MNIST])
def test_empty_root_is_an_error_and_stays_empty(tmp_path, dataset):
    with pytest.raises(FileNotFoundError, match=tmp_path.name):
        dataset(tmp_path)
    assert not list(tmp_path.iterdir())


def test_stock_torch_data_loader_batches_it(tmp_path):
    torch = pytest.importorskip("torch")
    dataset = CIFAR10(write_cifar(tmp_path))
    images, targets = zip(*torch.utils.data.DataLoader(dataset, batch_size=4), strict=True)
    assert_same(torch.cat(images).numpy(), dataset.images)
    assert_same(torch.cat(targets).numpy(), dataset.targets)


def test_tensor_changed_in_place_gives_no_warning_and_leaves_the_file(tmp_path):
    torch = pytest.importorskip("torch")
    path = write_mnist(tmp_path) / "train-images-idx3-ubyte"
    with warnings.catch_warnings(action="error"):
        for array in (fl.load(path), MNIST(tmp_path).images):
            torch.from_numpy(array).zero_()
            assert not array.any()
    assert path.read_bytes() == idx(DIGITS["train"]["image"])
