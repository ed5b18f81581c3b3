"""A first scan that takes long shows a bar, on a terminal only."""

import io
import sys

import numpy as np
import pytest

import fastload as fl


def shown(monkeypatch, path, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    assert len(fl.open(path)) == 30
    return screen.getvalue()


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tar", "a.jsonl"])
def test_long_first_scan_of_a_local_file_shows_a_bar_and_clears_it(monkeypatch, tmp_path, name):
    fl.save(tmp_path / name, {"cls": np.arange(30)})
    monkeypatch.setattr("fastload._storage.scanning.PATIENCE", 0)
    bar = shown(monkeypatch, tmp_path / name, terminal=True)
    assert "% indexing" in bar
    assert bar.split("\r")[-2].isspace()
    assert shown(monkeypatch, tmp_path / name, terminal=True) == ""


@pytest.mark.parametrize(("patience", "terminal"), [(0, False), (3600, True)])
def test_short_scan_or_one_without_a_terminal_is_quiet(monkeypatch, tmp_path, patience, terminal):
    fl.save(tmp_path / "a.tfrecord", {"cls": np.arange(30)})
    monkeypatch.setattr("fastload._storage.scanning.PATIENCE", patience)
    assert shown(monkeypatch, tmp_path / "a.tfrecord", terminal) == ""
