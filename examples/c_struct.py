"""Read a file that a C program wrote: a header, then structs that each precede an array.

struct header { char magic[4]; uint32_t count; };
struct track { uint8_t kind; double time; uint32_t n; };

fwrite(&track, sizeof track, 1, file);
fwrite(points, sizeof(float[3]), track.n, file);
"""

import struct
import tempfile
from pathlib import Path

import numpy as np

import fastload as fl

# The array follows the whole struct, end padding included, so the padding is spelled out.
# align=True would start the points at offset 20, not 24.
TRACKS = fl.Layout(
    [
        ("kind", "u1"),
        ("gap", "V7"),
        ("time", "<f8"),
        ("n", "<u4"),
        ("tail", "V4"),
        ("points", "<f4", ("n", 3)),
    ],
    header=[("magic", "S4"), ("count", "<u4")],
    count="count",
)


def write_file(path: Path, tracks: list[np.ndarray]) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("<4sI", b"TRAK", len(tracks)))
        for k, points in enumerate(tracks):
            file.write(struct.pack("<B7xdI4x", k, k / 2, len(points)))
            file.write(points.astype("<f4").tobytes())


def main() -> None:
    rng = np.random.default_rng(0)
    tracks = [rng.random((n, 3), "float32") for n in (2, 0, 5, 1)]
    with tempfile.TemporaryDirectory() as name:
        path = Path(name) / "tracks.bin"
        write_file(path, tracks)
        data = fl.load(path, format=TRACKS, fields=["kind", "time", "points"])

    points = data["points"]  # A Ragged: points[k] is an (n, 3) array.
    assert data["kind"].tolist() == [0, 1, 2, 3]
    assert points.tolist() == [track.tolist() for track in tracks]
    print(f"times: {data['time'].tolist()}")
    print(f"points in each track: {points.lengths.tolist()}")
    print(f"padded to one array: {points.padded(fill=0).shape}")


if __name__ == "__main__":
    main()
