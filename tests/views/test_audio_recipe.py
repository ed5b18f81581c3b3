"""The manual's recipe for audio: FLAC, decoded in `map`, and padded in batches by length."""

import io

import numpy as np
import pytest
from image_shards import tar

import fastload as fl

soundfile = pytest.importorskip("soundfile")


def flac(samples):
    soundfile.write(file := io.BytesIO(), samples, 16000, format="FLAC")
    return file.getvalue()


def written(kind, clips, folder):
    """A shard that fastload had no part in, with the fields "audio" and "label"."""
    path = folder / f"speech.{kind}"
    if kind == "tar":
        pairs = [[(f"{k}.flac", flac(c)), (f"{k}.cls", b"%d" % k)] for k, c in enumerate(clips)]
        path.write_bytes(tar([member for pair in pairs for member in pair]))
        return fl.open(path).rename({"flac": "audio", "cls": "label"})
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    audio = [{"bytes": flac(clip), "path": f"{k}.flac"} for k, clip in enumerate(clips)]
    parquet.write_table(pyarrow.table({"audio": audio, "label": range(len(clips))}), path, 50)
    return fl.open(path)


def decode(record):
    samples, _ = soundfile.read(io.BytesIO(record["audio"]), dtype="int16")
    return {"audio": samples, "label": record["label"]}


@pytest.mark.parametrize("kind", ["tar", "parquet"])
@pytest.mark.parametrize("from_headers", [False, True])
def test_every_clip_comes_once_and_whole_with_little_padding(kind, from_headers, tmp_path):
    rng = np.random.default_rng(0)
    clips = [rng.integers(-999, 999, n, np.int16) for n in rng.integers(100, 2000, 120)]
    speech = written(kind, clips, tmp_path)
    lengths = "audio"
    if from_headers:
        headers = speech.select_fields("audio").map(lambda d: soundfile.info(io.BytesIO(d)).frames)
        lengths = headers[:]
    padded = speech.map(decode, ragged=["audio"]).convert({"audio": fl.Pad(mask="is_sound")})
    labels, size = [], 0
    for batch in padded.batches(4, shuffle=True, by_length=lengths):
        for audio, is_sound, label in zip(
            *map(batch.get, ("audio", "is_sound", "label")), strict=True
        ):
            np.testing.assert_array_equal(audio[is_sound], clips[label])
            assert not audio[~is_sound].any()
            labels.append(label)
        size += batch["audio"].size
    assert sorted(labels) == list(range(120))
    assert sum(map(len, clips)) > 0.95 * size
