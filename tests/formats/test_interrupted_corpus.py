"""Wherever a Megatron save stops, a reader gets the old corpus or the new one."""

import os
import shutil
import sys

import numpy as np
import pytest

import fastload as fl

# They have the same size, so that nothing would show one's tokens under the other's index.
OLD, NEW = [[1], [2, 3, 4], [5, 6]], [[7, 8], [9], [10, 11, 12]]


def save(name, documents):
    offsets = np.cumsum([0, *map(len, documents)])
    fl.save(name, fl.Ragged(np.concatenate(documents).astype("u2"), offsets), format="megatron")


def states_of_a_save(monkeypatch, folder):
    """Copies of the folder as a kill would leave it, before and after each rename."""
    copies, rename = [], os.replace

    def copy():
        copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}", symlinks=True))

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", lambda *paths: (copy(), rename(*paths), copy()))
        save(folder / "web", NEW)
    return copies


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    save(tmp_path / "data/web", OLD)
    return tmp_path / "data"


@pytest.mark.parametrize("name", ["web.idx", "web.bin", "web", ""])
def test_kill_leaves_the_old_corpus_and_then_the_new(monkeypatch, folder, name):
    copies = states_of_a_save(monkeypatch, folder)
    found = [fl.load(os.path.join(each, name)).tolist() for each in copies]
    assert found == [OLD] + [NEW] * (len(found) - 1)
    assert all(fl.verify(os.path.join(each, name)).ok for each in copies)


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_kill_is_survived_through_links(monkeypatch, folder):
    (folder / "store").mkdir()
    for name, target in (("web.bin", "store/a"), ("web.idx", "store/b")):
        (folder / name).rename(folder / target)
        (folder / name).symlink_to(target)
    found = [fl.load(f"{each}/web.idx").tolist() for each in states_of_a_save(monkeypatch, folder)]
    assert found == [OLD] + [NEW] * (len(found) - 1)


def test_other_programs_never_see_a_valid_index_of_the_wrong_tokens(monkeypatch, folder):
    def pair(path):
        return [(folder.parent / path / name).read_bytes() for name in ("web.idx", "web.bin")]

    old = pair(folder)
    for each in states_of_a_save(monkeypatch, folder):
        version = pair(each)[0][9]
        assert pair(each) in (old, pair(folder)) or version != 1


def test_save_after_a_kill_replaces_the_corpus(monkeypatch, folder):
    for each in states_of_a_save(monkeypatch, folder):
        save(f"{each}/web", [[3, 3]])
        assert fl.load(f"{each}/web.idx").tolist() == [[3, 3]]


def test_copy_without_the_hidden_files_is_refused(monkeypatch, folder, tmp_path):
    torn = states_of_a_save(monkeypatch, folder)[1]
    copy = shutil.copytree(torn, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    with pytest.raises(fl.FormatError, match="interrupted"):
        fl.load(copy / "web.idx")


@pytest.mark.parametrize("moment", range(4))
def test_ctrl_c_leaves_one_corpus_and_nothing_else(monkeypatch, folder, moment):
    moments, rename = iter(range(99)), os.replace

    def interrupt():
        if next(moments) == moment:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", lambda *paths: (interrupt(), rename(*paths), interrupt()))
        save(folder / "web", NEW)
    assert fl.load(folder / "web.idx").tolist() == (NEW if moment else OLD)
    assert sorted(os.listdir(folder)) == ["web.bin", "web.idx"]
