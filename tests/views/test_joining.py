"""`concat` and `mix` keep labels meaningful, and joins may be nested to any depth."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastload as fl

PICTURE = Path(__file__).parents[1] / "golden" / "0.2.0" / "0.png"
JOINS = [fl.concat, lambda datasets: fl.mix(datasets, [1] * len(datasets), shuffle=False)]


def folder_of(root, classes):
    for name in classes:
        (root / name).mkdir(parents=True)
        shutil.copy(PICTURE, root / name)
    return root


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize(
    ("other", "message"),
    [(["cat", "owl"], "label 1 is 'dog' in dataset 0, but 'owl'"), (["cat", "dog", "owl"], "owl")],
)
def test_datasets_with_other_classes_are_refused(tmp_path, join, other, message):
    first = fl.open(folder_of(tmp_path / "a", ["cat", "dog"]))
    second = fl.open(folder_of(tmp_path / "b", other))
    for datasets in [first, second], [fl.concat([first, first]), second.shuffled()]:
        with pytest.raises(ValueError, match=f"classes differ.*{message}.*classes="):
            join(datasets)


@pytest.mark.parametrize("join", JOINS)
def test_folders_opened_with_the_same_classes_are_joined(tmp_path, join):
    classes = ["cat", "dog", "owl"]
    folders = folder_of(tmp_path / "a", classes[:2]), folder_of(tmp_path / "b", classes[1:])
    joined = join([fl.open(each, classes=classes, fields="label") for each in folders])
    assert (joined.classes, sorted(joined[:].tolist())) == (classes, [0, 1, 1, 2])


@pytest.mark.parametrize("prepend", [False, True])
def test_concats_nested_hundreds_deep_read_pickle_and_resume(prepend):
    ds = fl.open(np.arange(1))
    for k in range(1, 501):
        more = fl.open(np.arange(k, k + 1))
        ds = fl.concat([more, ds] if prepend else [ds, more])
    assert ds[:].tolist() == sorted(range(501), reverse=prepend)
    batches = ds.batches(200, shuffle=True)
    loop = iter(batches)
    next(loop)
    resumed = pickle.loads(pickle.dumps(ds)).batches(200, shuffle=True)
    resumed.load_state_dict(batches.state_dict())
    assert [batch.tolist() for batch in resumed] == [batch.tolist() for batch in loop]


def test_nested_bare_columns_may_have_other_names():
    x, y = (fl.open({name: np.arange(2) + k}, fields=name) for k, name in enumerate("xy"))
    assert fl.concat([y, fl.concat([x, y])])[:].tolist() == [1, 2, 0, 1, 1, 2]


def test_closing_an_inner_join_leaves_the_outer_one_usable():
    inner = fl.concat([fl.open(np.arange(2)), fl.open(np.arange(3))])
    outer = fl.concat([inner, inner])
    inner.close()
    assert len(pickle.loads(pickle.dumps(outer))[:]) == 10
    with pytest.raises(ValueError, match="closed"):
        fl.concat([inner])
