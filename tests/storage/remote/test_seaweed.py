"""A real S3 server checks the signatures. Run these through seaweed.sh."""

import os
import runpy
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from faulty_server import isolate_aws
from pictures import encode

import fastload as fl
from fastload._storage.remote import store_for
from fastload._values.errors import ChangedError

ENDPOINT = os.environ.get("FASTLOAD_TEST_S3")
EXAMPLES = Path(__file__).parents[3] / "examples"
pytestmark = pytest.mark.skipif(not ENDPOINT, reason="needs tests/storage/remote/seaweed.sh")


@pytest.fixture
def s3(monkeypatch):
    from botocore.config import Config
    from botocore.session import Session

    isolate_aws(monkeypatch, ENDPOINT)
    config = Config(signature_version="s3v4")
    return Session().create_client("s3", "us-east-1", endpoint_url=ENDPOINT, config=config)


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.create_bucket(Bucket=name)
    yield name
    # Each bucket holds some of the server's few volumes.
    s3.delete_bucket(Bucket=name)


def test_awkward_keys_are_signed_listed_and_read(s3, bucket):
    keys = ["a b+c", "100%25", "é/中", "q?x#y", "~!$&'()*,;=:@", "d d/e+e/f"]
    for key in keys:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
    s3.put_object(Bucket=bucket, Key="marker/")
    root = f"s3://{bucket}/"
    store = store_for(root, {"headers": {"X-Amz-Mine": "signed too"}})
    found = {entry.url: store.object(*entry).head(100) for entry in store.list(root, True)}
    assert found == {root + key: key.encode() for key in keys}
    assert [entry.url for entry in store.list(root + "d d/e+", True)] == [root + keys[-1]]


def test_listing_of_more_than_1000_keys_is_complete(s3, bucket):
    keys = [f"shards/{i:04}" for i in range(1050)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: s3.put_object(Bucket=bucket, Key=key, Body=key[-4:]), keys))
    for prefix, recursive in ("shards/", False), ("", True):
        found = store_for("s3://").list(f"s3://{bucket}/{prefix}", recursive)
        assert sorted(entry.url for entry in found) == [f"s3://{bucket}/{key}" for key in keys]
    numbers = fl.load(f"s3://{bucket}/shards", format=fl.Layout("S4"))
    assert [*map(int, numbers)] == [*range(1050)]


def test_ranges_versions_and_refusals(s3, bucket, fails):
    data, url, store = os.urandom(1_000_000), f"s3://{bucket}/x", store_for("s3://")
    s3.put_object(Bucket=bucket, Key="x", Body=data)
    signed = s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "x"})
    buffer = memoryview(bytearray(600_000))
    objects = store.object(url), store_for(signed).object(signed)
    for x in objects:
        x.readinto(buffer, 123)
        assert (buffer, x.size, b"".join(x.chunks())) == (data[123:600_123], len(data), data)
    assert objects[1].name == f"{ENDPOINT}/{bucket}/x"
    s3.put_object(Bucket=bucket, Key="x", Body=b"")
    for x in objects:
        fails(ChangedError, "replaced", x.readinto, buffer, 0)
    empty = store.object(url)
    assert (empty.head(10), empty.size) == (b"", 0)
    fails(FileNotFoundError, "NoSuchKey", store.object(url + "y").head, 1)
    wrong = store_for(url, {"key": "test", "secret": "hush"})
    fails(PermissionError, "SignatureDoesNotMatch", wrong.object(url).head, 1)
    fails(PermissionError, "403", store_for(url, {"anon": True}).list, url, True)


def upload(s3, bucket, folder):
    for file in folder.iterdir():
        s3.put_object(Bucket=bucket, Key=f"data/{file.name}", Body=file.read_bytes())


# A rank reads an example's dataset. It prints a digest of each batch with the state after it, and
# kills itself after the number of steps that it is given.
RANK = """
import itertools, json, os, runpy, sys, zlib
example, folder, rank, state, steps = sys.argv[1:]
script = runpy.run_path(example)
if "open_shards" in script:
    ds = script["open_shards"](f"{folder}/train-{{0..1}}.tar", script["AUGMENT"])
else:
    ds = script["mixture"]([f"{folder}/web.idx", f"{folder}/code.idx"])
batches = ds.batches(4, shuffle=True, rank=int(rank), world_size=2, drop_last=True)
if state:
    batches.load_state_dict(json.loads(state))
for batch in itertools.islice(batches, int(steps)):
    digest = zlib.crc32(b"".join(array.tobytes() for array in batch.values()))
    print(digest, json.dumps(batches.state_dict()), flush=True)
os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("name", ["train_from_tar.py", "train_on_mixed_tokens.py"])
def test_example_on_two_ranks_resumes_with_the_batches_from_disk(s3, bucket, tmp_path, name):
    pytest.importorskip("torch")
    runpy.run_path(str(EXAMPLES / "train_on_mixed_tokens.py"))["made_up_corpora"](tmp_path)
    for k, images in enumerate(np.random.default_rng(0).integers(0, 256, (2, 40, 28, 28), "u1")):
        samples = {"jpg": [*map(encode, images)], "cls": np.arange(40) % 10}
        fl.save(tmp_path / f"train-{k}.tar", samples)
    upload(s3, bucket, tmp_path)

    def run(folder, steps, state=""):
        command = [sys.executable, "-c", RANK, EXAMPLES / name, folder]
        ranks = [
            subprocess.Popen([*command, rank, state, str(steps)], stdout=subprocess.PIPE, text=True)
            for rank in "01"
        ]
        return [rank.communicate()[0].splitlines() for rank in ranks]

    expected, before = run(tmp_path, 8), run(f"s3://{bucket}/data", 3)
    after = run(f"s3://{bucket}/data", 5, before[0][-1].partition(" ")[2])
    assert [len({line.split()[0] for line in lines}) for lines in expected] == [8, 8]
    assert [a + b for a, b in zip(before, after, strict=True)] == expected


def test_dask_workers_read_a_remote_dataset(s3, bucket, tmp_path):
    distributed = pytest.importorskip("distributed")
    from fastload.dask import to_array

    rows = np.arange(400_000).reshape(-1, 100)
    for k, part in enumerate(np.split(rows, 4)):
        np.save(tmp_path / f"{k}.npy", part)
    upload(s3, bucket, tmp_path)
    options = {"endpoint_url": ENDPOINT, "key": "test", "secret": "test"}
    array = to_array(fl.open(f"s3://{bucket}/data/", storage_options=options), chunks=700)
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, **local) as cluster, distributed.Client(cluster):
        assert np.array_equal(array.sum(axis=1).compute(), rows.sum(axis=1))
