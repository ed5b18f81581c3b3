import gzip
import io
import os
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from handmade import (
    FORMATS,
    Trickle,
    assert_same,
    idx,
    join,
    noise,
    npy,
    npz,
    peak_memory,
    sample,
    take,
    write,
)

import fastload as fl

ARRAY = noise((6, 4), "f4")
CIFAR = sample("cifar10")


@contextmanager
def pipe(content):
    """The reading end of a pipe that is fed three bytes at a time and then closed."""
    reader, writer = os.pipe()

    def feed():
        with open(writer, "wb", buffering=0) as file, suppress(OSError):
            for start in range(0, len(content), 3):
                file.write(content[start : start + 3])

    thread = threading.Thread(target=feed)
    thread.start()
    try:
        with open(reader, "rb", buffering=0) as file:
            yield file
    finally:
        thread.join()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO, Trickle])
def test_buffers_and_streams_give_arrays_that_the_caller_owns(format, wrap):
    file = sample(format)
    got = fl.load(wrap(file.content), format=format)
    assert_same(got, file.data)
    for array in got.values() if isinstance(got, dict) else [got]:
        assert array.flags.writeable and array.flags.aligned and array.flags.c_contiguous


def test_result_does_not_alias_the_source_buffer():
    buffer = bytearray(npy(ARRAY))
    got = fl.load(buffer)
    buffer[:] = bytes(len(buffer))
    buffer.clear()  # BufferError if the load still holds it
    assert_same(got, ARRAY)


@pytest.mark.parametrize("name", ["a.npy", "größe 数据.npy"])
@pytest.mark.parametrize("spell", [str, lambda path: path, lambda path: [path]])
def test_path_may_be_a_string_a_path_or_a_list(tmp_path, name, spell):
    assert_same(fl.load(spell(write(tmp_path / name, npy(ARRAY)))), ARRAY)


def test_globs_are_in_natural_order_and_lists_in_the_given_one(tmp_path):
    for number in (10, 2, 1, 100):
        write(tmp_path / f"part-{number}.npy", npy([number]))
    assert fl.load(str(tmp_path / "part-*.npy")).tolist() == [1, 2, 10, 100]
    assert fl.load([tmp_path / "part-10.npy", tmp_path / "part-?.npy"]).tolist() == [10, 1, 2]


def test_existing_path_wins_over_a_pattern(tmp_path):
    write(tmp_path / "a1.npy", npy([1]))
    assert fl.load(str(write(tmp_path / "a[1].npy", npy([2])))).tolist() == [2]


@pytest.mark.parametrize("name", ["missing.npy", "missing-*.npy"])
def test_no_match_is_file_not_found(tmp_path, name):
    with pytest.raises(FileNotFoundError, match="missing"):
        fl.load(str(tmp_path / name))


@pytest.mark.parametrize("format", FORMATS)
def test_shards_are_joined_along_the_record_axis(tmp_path, format):
    shards = [sample(format, count, seed=count) for count in (5, 11, 8)]
    paths = [shard.write(tmp_path / str(i)) for i, shard in enumerate(shards)]
    assert_same(fl.load(paths), join([shard.data for shard in shards]))


def test_shards_may_differ_in_how_they_are_stored(tmp_path):
    contents = [
        npy(ARRAY),
        npy(ARRAY[:0]),
        npy(ARRAY.astype(">f4", "F")),
        gzip.compress(npy(ARRAY)),
    ]
    paths = [write(tmp_path / f"{i}.npy", content) for i, content in enumerate(contents)]
    assert_same(fl.load(paths), join([ARRAY] * 3))


def test_many_shards_fill_one_array_without_a_second_copy(tmp_path):
    want = noise((200, 100, 512), "i4")
    for number, shard in enumerate(want):
        write(tmp_path / f"{number}.npy", npy(shard))
    got, peak = peak_memory(lambda: fl.load(tmp_path / "*.npy", threads=2))
    assert_same(got, want.reshape(-1, 512))
    assert peak < 1.5 * want.nbytes


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        pytest.param(npy(ARRAY), npy(ARRAY.astype("f8")), id="dtype"),
        pytest.param(npy(ARRAY), npy(ARRAY[:, :3]), id="record shape"),
        pytest.param(npz({"x": ARRAY}), npz({"y": ARRAY}), id="fields"),
    ],
)
def test_shard_that_disagrees_is_named(tmp_path, usual, odd):
    paths = [write(tmp_path / f"part{i}", odd if i == 3 else usual) for i in range(5)]
    with pytest.raises(fl.FormatError) as caught:
        fl.load(paths)
    assert caught.value.path == str(paths[3])


def test_dict_of_sources_gives_named_columns(tmp_path):
    want = {"image": noise((6, 2, 2)), "label": noise(6)}
    image = write(tmp_path / "images-idx3-ubyte.gz", gzip.compress(idx(want["image"])))
    source = {"image": image, "label": npy(want["label"])}
    assert_same(fl.load(source), want)
    assert_same(fl.load(source, rows=[5, 0]), take(want, [5, 0]))
    assert_same(fl.load(source, fields="label", convert="i8"), want["label"].astype("i8"))


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, Trickle])
def test_dict_of_sources_must_be_of_equal_length(wrap):
    with pytest.raises(ValueError, match=r"(?s)61.*59|59.*61"):
        fl.load({"image": wrap(idx(noise((61, 2)))), "label": wrap(idx(noise(59)))})


def test_file_object_is_read_through_the_object_not_its_descriptor(tmp_path):
    with gzip.open(write(tmp_path / "a.npy.gz", gzip.compress(npy(ARRAY)))) as file:
        assert_same(fl.load(file), ARRAY)


def test_file_object_is_read_from_its_position_and_left_open(tmp_path):
    with write(tmp_path / "a.dat", b"prefix" + npy(ARRAY)).open("rb") as file:
        file.read(6)
        assert_same(fl.load(file), ARRAY)
        assert not file.closed


def test_fsspec_file_loads(tmp_path):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    memory.pipe(f"/{tmp_path.name}.npy", npy(ARRAY))
    with memory.open(f"/{tmp_path.name}.npy") as file:
        assert_same(fl.load(file), ARRAY)


@pytest.mark.parametrize("format", ["cifar10", "rsv", "idx", "npy", "fvecs", "fbin"])
def test_slow_pipe_loads_and_one_closed_mid_record_is_truncated(format):
    file = sample(format, 3)
    with pipe(file.content) as stream:
        assert_same(fl.load(stream, format=format), file.data)
    with pipe(file.content[:-5]) as stream, pytest.raises(fl.FormatError, match="truncated"):
        fl.load(stream, format=format)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="named pipes by path are POSIX only")
def test_path_of_a_named_pipe_loads(tmp_path):
    path = tmp_path / "fifo"
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=[npy(ARRAY)], daemon=True).start()
    assert_same(fl.load(path), ARRAY)


def test_one_field_is_a_column_and_a_list_is_a_dict():
    assert_same(fl.load(CIFAR.content, fields="label"), CIFAR.data["label"])
    assert_same(fl.load(CIFAR.content, fields=["label"]), {"label": CIFAR.data["label"]})


def test_unknown_field_lists_the_known_ones():
    with pytest.raises(ValueError, match="image"):
        fl.load(CIFAR.content, fields="pixels")


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, Trickle])
def test_max_bytes_caps_the_result(wrap):
    tokens = noise(1000, "<u2")

    def load(**options):
        return fl.load(wrap(tokens.tobytes()), format=fl.Layout("<u2"), **options)

    assert_same(load(max_bytes=2000), tokens)
    assert_same(load(max_bytes=20, rows=slice(10)), tokens[:10])
    with pytest.raises(fl.LimitError, match=r"(?s)open.*rows|rows.*open"):
        load(max_bytes=1999)
    with pytest.raises(fl.LimitError):
        load(max_bytes=2000, convert=np.int64)


def test_progress_draws_a_bar_only_when_asked(tmp_path, capsys):
    pytest.importorskip("tqdm")
    path = CIFAR.write(tmp_path)
    fl.load(path)
    assert capsys.readouterr() == ("", "")
    assert_same(fl.load(path, progress=True), CIFAR.data)
    assert "%" in capsys.readouterr().err
