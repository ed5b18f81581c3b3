"""`fastload bench` reports speeds for each number of threads, and where the time goes."""

import re
import sys

import numpy as np
import pytest

import fastload as fl
from fastload._cli import main

QUICK = ["--seconds", "0.05"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    fl.save("rows.npy", np.zeros((100, 12_500)))


def numbers(line):
    return [float(word.replace(",", "")) for word in line.split()]


def test_each_count_of_threads_gets_a_line_whose_speeds_agree(capsys):
    assert main(["bench", "rows.npy", "--threads", "5", *QUICK]) == 0
    out = capsys.readouterr().out
    assert out.startswith("rows.npy: 100 records, in batches of 64\n  first batch after ")
    lines = [numbers(line) for line in out.split("\n\n")[1].splitlines()[1:]]
    assert [threads for threads, _, _ in lines] == [1, 2, 4, 5]
    for _, records, megabytes in lines:
        assert megabytes == pytest.approx(records * 0.1, abs=0.2)
    assert "your function" not in out


def test_function_gets_its_share_of_the_time(capsys, tmp_path):
    (tmp_path / "napping.py").write_text("import time\ndef nap(batch, rng):\n    time.sleep(0.1)\n")
    assert main(["bench", "rows.npy", "--threads", "1", "--transform", "napping:nap", *QUICK]) == 0
    shares = dict(re.findall(r"    (\w[a-z ]+?) +(\d+)%", capsys.readouterr().out))
    assert list(shares) == ["waiting for bytes", "reading and decoding", "your function"]
    assert sum(map(int, shares.values())) == pytest.approx(100, abs=2)
    assert int(shares["your function"]) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["empty.npy"], "has no records"),
        (["rows.npy", "--transform", "os:absent"], "--transform names nothing"),
        (["rows.npy", "--image", "photo"], "'photo', which is no field"),
    ],
)
def test_wrong_command_is_explained(capsys, arguments, message):
    fl.save("empty.npy", np.zeros(0))
    assert main(["bench", *arguments, *QUICK]) == 2
    assert message in capsys.readouterr().err
