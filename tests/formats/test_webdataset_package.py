import numpy as np
import pytest

import fastload as fl

# The package imports torch.
pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_each_reads_what_the_other_writes(tmp_path):
    wds = pytest.importorskip("webdataset")
    theirs, ours = str(tmp_path / "theirs.tar"), str(tmp_path / "ours.tar")
    samples = [
        {
            "__key__": f"v1.0/{'k' * 30 * k}-{k}",
            "cls": k - 2,
            "bin": bytes(k),
            "x.npy": np.arange(k),
        }
        for k in range(6)
    ]
    with wds.TarWriter(theirs, format="PAX") as writer:
        for sample in samples:
            writer.write(sample)
    loaded = fl.load(theirs)
    fl.save(ours, loaded)
    again = list(wds.WebDataset(ours, shardshuffle=False).decode())
    for k, (sample, other) in enumerate(zip(samples, again, strict=True)):
        assert sample["__key__"] == other["__key__"] == loaded["__key__"][k].decode()
        for name in ("cls", "bin", "x.npy"):
            assert np.array_equal(sample[name], other[name])
            assert np.array_equal(sample[name], loaded[name][k])
