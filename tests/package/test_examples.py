"""Runs the self-contained examples as programs, and checks what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fastload as fl

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"

# A regular expression for each line of output.
OUTPUT = {
    "train_cifar_numpy.py": [
        *(rf"epoch {epoch}: 12 steps, loss \d\.\d\d" for epoch in range(3)),
        r"accuracy on 300 test images: (9\d|100)%",
    ],
    "tfrecord_png.py": [
        *(rf"batch of \({size}, 16, 16, 3\) uint8" for size in (16, 16, 8)),
        r"decoded 40 images, each once and equal to its original",
    ],
    "npy_shards.py": [
        r"allocated \(2400, 16\) float32",
        r"filled it from 200 shards, equal to np\.concatenate's result",
    ],
    "c_struct.py": [
        r"times: \[0\.0, 0\.5, 1\.0, 1\.5\]",
        r"points in each track: \[2, 0, 5, 1\]",
        r"padded to one array: \(4, 5, 3\)",
    ],
    "fvecs_rows.py": [
        r"rows 1000 to 1249: \(250, 128\) float32",
        r"the last 100 of 5000: \(100, 128\) float32",
    ],
    "load_weights.py": [
        r"filled 4 tensors in place; the outputs are equal",
        r"the second of two ranks read \(64, 32\) float32",
    ],
    "token_windows.py": [
        r"50000 tokens give 49872 windows",
        r"inputs \(8, 128\) and targets \(8, 128\), int64",
        r"20 steps drew 160 different windows",
    ],
}


def run(name: str, folder: Path) -> str:
    """Run an example with the fastload under test, and check that it leaves nothing behind."""
    paths = [str(Path(fl.__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
    env = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "FASTLOAD_CACHE": str(folder / "cache"),
        "TMPDIR": str(folder),  # Python's tempfile tries this first on Windows too.
    }
    result = subprocess.run(
        [sys.executable, str(EXAMPLES / name)],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert not list(folder.iterdir())
    return result.stdout


@pytest.mark.parametrize("name", OUTPUT)
def test_example(name: str, tmp_path: Path) -> None:
    if name == "load_weights.py":
        pytest.importorskip("torch")
    if name == "tfrecord_png.py":
        pytest.importorskip("PIL")
    for line, pattern in zip(run(name, tmp_path).splitlines(), OUTPUT[name], strict=True):
        assert re.fullmatch(pattern, line)


@pytest.mark.slow
def test_demo(tmp_path: Path) -> None:
    pytest.importorskip("pyarrow")
    pytest.importorskip("PIL")
    output = run("demo.py", tmp_path)
    assert len(re.findall(r"with a plain reader: \d+\.\dx", output)) == 2
    assert "Resumed for 22 more, with the pixels of an unbroken run." in output


def test_every_example_is_listed() -> None:
    listed = re.findall(r"\]\((\w+\.py)\)", (EXAMPLES / "README.md").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(path.name for path in EXAMPLES.glob("*.py"))
