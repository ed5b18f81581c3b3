"""`Image` on WebDataset shards, and the example that trains from them."""

import io
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from pictures import encode, random_pixels

import fastload as fl
from fastload import _cli

EXAMPLE = Path(__file__).parents[2] / "examples/train_from_tar.py"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
PIXELS = random_pixels(20, 6, 8, 3)
OPTIONS = {"fields": ["jpg;png", "cls"], "convert": {"jpg;png": fl.Image(channels_last=True)}}


@pytest.fixture(params=["a.tar", "a.tar.gz"])
def shard(request, tmp_path):
    """Sample 13 is a JPEG that is cut off, and the others are PNGs."""
    path = tmp_path / request.param
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for k, pixels in enumerate(PIXELS):
            image = ("jpg", encode(pixels)[:-30]) if k == 13 else ("png", encode(pixels, "PNG"))
            for extension, data in image, ("cls", b"%d" % k):
                member = tarfile.TarInfo(f"cats/{k:03}.{extension}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return path


def test_cut_image_is_an_error_with_its_file_and_key(shard):
    with pytest.raises(fl.FormatError, match=r"key 'cats/013'.*cut off") as caught:
        fl.load(shard, **OPTIONS)
    assert (caught.value.path, caught.value.record) == (str(shard), 13)


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_skipping_loses_only_the_cut_image(shard, shuffle):
    with pytest.warns(fl.DataLossWarning, match="cats/013"):
        batches = list(fl.open(shard, on_error="skip", **OPTIONS).batches(6, shuffle=shuffle))
    images, labels = (np.concatenate([batch[k] for batch in batches]) for k in OPTIONS["fields"])
    assert sorted(labels) == [k for k in range(20) if k != 13]
    assert np.array_equal(images, PIXELS[labels])


def test_command_line_draws_a_shard_and_lists_its_bad_image(shard, tmp_path, capsys):
    assert _cli.main(["show", str(shard), "-n", "4", "--png", str(tmp_path / "grid.png")]) == 0
    assert PIL.Image.open(tmp_path / "grid.png").width > 4 * 96
    assert _cli.main(["verify", str(shard)]) == 0
    capsys.readouterr()
    assert _cli.main(["verify", str(shard), "--images"]) == 1
    problem, verdict = capsys.readouterr().out.splitlines()
    assert "key 'cats/013'" in problem
    assert verdict.endswith("FAILED, 19 good records")


@pytest.mark.slow
@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_example_learns_and_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    pytest.importorskip("torch")

    def run(*options):
        shards = (tmp_path / name for name in ("train-*.tar", "t10k-*.tar"))
        command = [sys.executable, EXAMPLE, *shards, *options]
        return subprocess.check_output(command, text=True, timeout=300).splitlines()

    unbroken = run("--write", tmp_path, "--most", "3000", "--epochs", "2")
    assert float(re.findall(r"([\d.]+)%", unbroken[-1])[0]) > 68
    assert run("--checkpoint", tmp_path / "saved.pt", "--epochs", "1") == unbroken[:1]
    resumed = run("--checkpoint", tmp_path / "saved.pt", "--epochs", "2")
    assert resumed == ["resumed after 1 epochs and 0 images", unbroken[1]]
