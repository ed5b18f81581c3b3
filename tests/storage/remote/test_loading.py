"""URLs in `load`, `verify` and the command line: the same data as from disk, at a small cost."""

import gzip
import json
import sys
import threading
import traceback

import numpy as np
import pytest
from tfrecords import as_lists, flipped, numbered, numbered_columns, tfrecord

import fastload as fl
from fastload._cli import main
from fastload._storage.find import find_sources

pytest.importorskip("botocore")
pytestmark = pytest.mark.slow
ROWS = np.random.default_rng(0).integers(0, 256, (6000, 1000), "u1")


@pytest.fixture
def bucket(server):
    return server.folder / "b"


@pytest.fixture
def rows(bucket):
    np.save(bucket / "rows.npy", ROWS)
    return "s3://b/rows.npy"


def save_numbers(bucket, *names):
    for number, name in enumerate(names):
        (bucket / name).parent.mkdir(parents=True, exist_ok=True)
        with (bucket / name).open("wb") as file:
            np.save(file, [number])


def meeting(count):
    """A fault that answers only once `count` requests wait together."""
    barrier, left = threading.Barrier(count), iter(range(count))

    def wait(request):
        if "list-type" not in request.target and next(left, None) is not None:
            barrier.wait(20)

    return wait, barrier


@pytest.mark.parametrize("always", [None, "ignore ranges", "chunked", "no etag"])
@pytest.mark.parametrize(
    "name", ["a.npy", "a.npy.gz", "a.npz", "a.bvecs", "a.tfrecord", "a.tfrecord.gz"]
)
def test_each_kind_of_file_reads_as_from_disk(server, bucket, name, always):
    data = ROWS[:300, :100]
    fl.save(bucket / name, {"x": data} if "npz" in name or "tfrecord" in name else data)
    server.always, url = always, f"{server.url}/b/{name}?v=1"
    for rows in None, [299, 0, 150], slice(7, 200, 3):
        np.testing.assert_equal(fl.load(url, rows=rows), fl.load(bucket / name, rows=rows))
    assert fl.verify(url) == fl.Report(300, [])
    for shuffle in False, True, "blocks":
        far, near = (fl.open(at).batches(64, shuffle=shuffle) for at in (url, bucket / name))
        np.testing.assert_equal(list(far), list(near))


def test_rows_fetch_little_more_than_their_bytes(server, rows):
    assert np.array_equal(fl.load(rows, rows=[5000, 2000, 2001]), ROWS[[5000, 2000, 2001]])
    assert (len(server.requests), server.bytes_sent) == (3, 8192 + 3000)


def test_whole_load_fetches_each_byte_once_and_writes_nothing(server, rows, cache):
    assert np.array_equal(fl.load(rows), ROWS)
    assert server.bytes_sent < ROWS.nbytes + 10_000
    assert len(server.requests) < 12
    assert list(cache.iterdir()) == []


def test_fields_leave_the_other_arrays_where_they_are(server, bucket):
    np.savez(bucket / "a.npz", big=ROWS, label=np.arange(6000))
    assert fl.load("s3://b/a.npz", fields="label").tolist() == list(range(6000))
    assert server.bytes_sent < ROWS.nbytes / 10


@pytest.mark.parametrize("source", ["s3://b/*.npy", "s3://b", "s3://b/{0..99}.npy", list])
def test_opening_takes_one_request_a_shard_and_many_at_once(server, bucket, source):
    for k in range(100):
        np.save(bucket / f"{k}.npy", ROWS[k * 20 : k * 20 + 20])
    wait, barrier = meeting(24)
    server.always = lambda request: (
        wait(request) if request.target.endswith(".npy") and "%" not in request.target else None
    )
    source = [f"s3://b/{k}.npy" for k in range(100)] if source is list else source
    ds = fl.open(source, threads=1)
    assert (len(ds), barrier.broken) == (2000, False)
    assert len(server.requests) <= 102
    assert np.array_equal(ds[:], ROWS[:2000])


def test_shards_of_records_are_streamed_together_and_once(server, bucket):
    for k in range(12):
        (bucket / f"{k}.tfrecord").write_bytes(tfrecord(numbered(range(300 * k, 300 * k + 300))))
    wait, barrier = meeting(8)
    server.always = lambda request: (
        wait(request)
        if request.headers["range"][6] != "0" and "/0." not in request.target
        else None
    )
    assert as_lists(fl.load(server.url + "/b/{0..11}.tfrecord")) == numbered_columns(range(3600))
    assert not barrier.broken
    assert server.bytes_sent < 1.1 * sum(file.stat().st_size for file in bucket.iterdir())


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("d", [1, 0]),
        ("d/", [1, 0]),
        ("d/*", [1, 0]),
        ("d/**/*.npy", [1, 0, 3]),
        ("d/{10,2}.npy", [0, 1]),
        ("{d/sub,d}", [3, 1, 0]),
        ("t@2.npy", [4, 5]),
        ("odd[1]{a,b}.npy", [6]),
    ],
)
def test_names_mean_what_they_do_on_disk(bucket, pattern, expected):
    shards = [f"t-0000{k}-of-00002.npy" for k in range(2)]
    odd = "odd[1]{a,b}.npy"
    save_numbers(bucket, "d/10.npy", "d/2.npy", "d/README.md", "d/sub/1.npy", *shards, odd)
    assert fl.load(f"s3://b/{pattern}").tolist() == expected
    assert fl.load(f"{bucket}/{pattern}").tolist() == expected


@pytest.mark.skipif(sys.platform == "win32", reason="the server's files can't have such names")
def test_key_with_a_star_wins_over_the_pattern(bucket):
    save_numbers(bucket, "ab.npy", "a*.npy")
    assert fl.load("s3://b/a*.npy").tolist() == [1]


def test_on_a_web_server_only_braces_expand_and_the_query_stays(server, bucket):
    save_numbers(bucket, "a@2.npy", "b@2.npy")
    assert fl.load(server.url + "/b/{b,a}@2.npy?k={1,2}").tolist() == [1, 0]
    assert {each.target[-8:] for each in server.requests} == {"?k={1,2}"}


@pytest.mark.parametrize("name", ["gone.npy", "*.gone", "{0..1}.npy", "gone/"])
def test_what_is_missing_is_named(bucket, name):
    save_numbers(bucket, "0.npy")
    with pytest.raises(FileNotFoundError, match=r"s3://b/(gone|\*\.gone|1\.npy)"):
        fl.load(f"s3://b/{name}")


def test_gap_in_numbered_shards_is_an_error_and_subfolders_suggest_a_glob(bucket):
    save_numbers(bucket, "d/t-0-of-3.npy", "d/t-2-of-3.npy")
    for source in "s3://b/d", "s3://b/d/t-*":
        with pytest.raises(fl.FormatError, match=r"s3://b/d/t-.* lacks 1 .* t-1-of-3\.npy"):
            fl.load(source)
    with pytest.raises(IsADirectoryError, match=r"s3://b/\*\*/\*"):
        fl.load("s3://b/")


def test_local_and_remote_files_mix(rows, bucket):
    ds = fl.open({"x": [bucket / "rows.npy", rows], "y": np.arange(12_000)})
    batch = next(iter(ds.batches(50, shuffle=True)))
    assert np.array_equal(batch["x"], ROWS[batch["y"] % 6000])


def test_beside_finds_a_neighbour(server, bucket):
    save_numbers(bucket, "d/a.npy", "d/b c.npy")
    for url in "s3://b/d/a.npy", f"{server.url}/b/d/a.npy?x=a/b":
        [source] = find_sources(url)
        assert source.beside("b c.npy").read(999, 0) == (bucket / "d/b c.npy").read_bytes()
        with pytest.raises(FileNotFoundError):
            source.beside("c.npy")


def test_storage_options_reach_every_function(server, rows, tmp_path):
    server.always = lambda request: None if request.headers.get("x-pass") == "yes" else 403
    options = {"storage_options": {"headers": {"X-Pass": "yes"}, "endpoint_url": server.url}}
    with pytest.raises(PermissionError):
        fl.load(rows)
    assert np.array_equal(fl.load({"x": [rows]}, rows=[9], **options)["x"], ROWS[[9]])
    assert len(fl.open("s3://b/*", **options)) == 6000
    assert fl.verify(rows, **options).ok and fl.files.check(rows, **options).ok
    assert fl.files.find("s3://b/*", **options) == [rows]
    assert fl.files.describe(rows, **options)["records"] == 6000
    assert np.array_equal(fl.files.head(rows, 2, **options)[None], ROWS[:2])
    assert fl.files.convert(rows, tmp_path / "copy.npy", **options) == ("npy", [6000])


def test_other_schemes_go_through_fsspec(bucket, rows):
    pytest.importorskip("fsspec")
    assert np.array_equal(fl.load(f"file://{bucket.as_posix()}/*.npy", rows=[77]), ROWS[[77]])


def test_server_that_stops_honouring_ranges_is_asked_for_the_whole(server, rows):
    ds = fl.open(rows)
    server.always = "ignore ranges"
    assert np.array_equal(ds[[5000, 100]], ROWS[[5000, 100]])
    before = len(server.requests)
    assert np.array_equal(ds[3000:3003], ROWS[3000:3003])
    assert len(server.requests) == before


def test_command_line_takes_urls(bucket, rows, capsys, tmp_path):
    assert main(["info", "s3://b/*.npy", "--json"]) == 0
    [facts] = json.loads(capsys.readouterr().out)
    assert (facts["path"], facts["records"]) == (rows, 6000)
    assert main(["verify", rows]) == main(["show", rows]) == 0
    assert main(["convert", f"x={rows}", str(tmp_path / "x.npz")]) == 0
    assert np.array_equal(np.load(tmp_path / "x.npz")["x"], ROWS)
    assert main(["info", "s3://b/gone.npy"]) == 2


def test_no_secret_reaches_any_output_or_the_cache(server, bucket, cache, capsys, tmp_path):
    data = tfrecord(numbered(range(500)))
    (bucket / "good.tfrecord.gz").write_bytes(gzip.compress(data))
    (bucket / "bad.tfrecord").write_bytes(flipped(data, len(data) - 9))
    host = server.url.replace("//", "//me:hush@")
    good, bad, gone = (
        f"{host}/b/{name}?token=hush" for name in ("good.tfrecord.gz", "bad.tfrecord", "gone")
    )
    ds = fl.open(good, storage_options={"headers": {"Authorization": "hush"}})
    batches = ds.batches(9, shuffle=True)
    seen = [ds, next(iter(batches)), batches.state_dict(), fl.files.find(good), fl.verify(bad)]
    for url in bad, gone:
        with pytest.raises((fl.FormatError, FileNotFoundError)) as caught:
            fl.load(url)
        seen += traceback.format_exception(caught.value)
    for url in good, bad, gone:
        for command in ["info", "--json"], ["info"], ["verify"], ["show"]:
            main([*command, url])
        main(["convert", "-f", url, str(tmp_path / "out.tfrecord")])
    seen += [*capsys.readouterr(), *(f.read_bytes() for f in cache.rglob("*") if f.is_file())]
    assert "bad.tfrecord" in repr(seen)
    assert [each for each in seen if "hush" in repr(each)] == []


@pytest.mark.parametrize("name", ["corpus", "corpus.idx", "corpus.bin", "", "*"])
def test_megatron_pair_goes_by_any_of_its_names(server, bucket, name):
    documents = fl.Ragged(np.arange(30_000, dtype="u2"), np.arange(0, 30_001, 300))
    fl.save(bucket / "corpus", documents, format="megatron")
    far, near = (fl.open(f"{at}/{name}").pack(64) for at in ("s3://b", bucket))
    np.testing.assert_equal(*(list(ds.batches(200, shuffle=True)) for ds in (far, near)))


def test_views_and_stacks_of_remote_files_are_those_from_disk(bucket):
    for k in range(4):
        np.save(bucket / f"{k}.npy", ROWS[k * 20 : k * 20 + 20])

    def batches(pattern):
        train, test = fl.open(pattern).numbered().shuffled().split([0.75, 0.25])
        views = fl.mix([train, test], [1, 1]), fl.open(pattern, stack=True)
        return [list(ds.batches(30, shuffle=way)) for ds in views for way in (False, True)]

    np.testing.assert_equal(batches("s3://b/*"), batches(bucket / "*"))
