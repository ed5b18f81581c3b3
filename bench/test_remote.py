"""An epoch from S3, with 30 ms added to each request, beside s3fs with np.load or webdataset.

The server is the tests' own, in a process of its own on this machine. Peers read through
s3fs's file objects, and also fetch whole shards on several threads.
"""

import io
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import faulty_server
import numpy as np
import pytest

import fastload as fl
from contest import Contenders, Contest, stopwatch
from inputs import Inputs
from report import Report

BATCH, SHARDS, PEER_THREADS = 256, 32, (8, 16)
SERVE = """
import ssl, sys
from faulty_server import FaultyServer
tls = None
for certificate in sys.argv[2:]:
    (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(certificate)
with FaultyServer(sys.argv[1], latency=0.03, tls=tls) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def s3(
    request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Any]:
    """An s3fs file system, with the empty bucket `b`. Its parameter may ask for "https"."""
    s3fs = pytest.importorskip("s3fs")
    (tmp_path / "b").mkdir()
    command, folder = [sys.executable, "-c", SERVE, tmp_path], Path(faulty_server.__file__).parent
    if secure := getattr(request, "param", "http") == "https":
        authority = pytest.importorskip("trustme").CA()
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        command.append(tmp_path / "server.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(command[-1])
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True) as server:  # type: ignore[arg-type]
        assert server.stdout
        url = server.stdout.readline().strip()
        faulty_server.isolate_aws(monkeypatch, url)
        if secure:
            monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))
        pool = {"max_pool_connections": max(PEER_THREADS)}
        yield s3fs.S3FileSystem(endpoint_url=url, config_kwargs=pool, skip_instance_cache=True)


def fetched(threads: int, s3: Any, pattern: str) -> Iterator[tuple[str, io.BytesIO]]:
    s3.invalidate_cache()
    names = sorted(s3.glob(pattern))
    with ThreadPoolExecutor(threads) as pool:
        yield from zip(names, map(io.BytesIO, pool.map(s3.cat_file, names)), strict=True)


def opened(s3: Any, pattern: str) -> Iterator[tuple[str, Any]]:
    s3.invalidate_cache()
    for name in sorted(s3.glob(pattern)):
        with s3.open(name) as file:
            yield name, file


Shards = Callable[[Any, str], Iterator[tuple[str, Any]]]


def peers(name: str, peer: Callable[[Shards], Any]) -> Contenders:
    ways = {f"s3fs on {n} threads": partial(fetched, n) for n in PEER_THREADS}
    return {
        f"{way} + {name}": partial(peer, read) for way, read in {"s3fs": opened, **ways}.items()
    }


@pytest.mark.parametrize("s3", ["http", "https"], indirect=True)
def test_epoch_of_npy_shards(contest: Contest, inputs: Inputs, s3: Any, tmp_path: Path) -> None:
    rng, rows = np.random.default_rng(0), inputs.size(4096)
    shards = 4 if inputs.shrink > 1 else SHARDS
    for k in range(shards):
        np.save(tmp_path / f"b/{k:03}.npy", rng.integers(0, 256, (rows, 3072), "u1"))

    def peer(read: Shards) -> Iterator[Any]:
        for _, file in read(s3, "b/*.npy"):
            array = np.load(file)
            yield from (array[at : at + BATCH] for at in range(0, len(array), BATCH))

    secure = s3.endpoint_url.startswith("https")
    contest.rounds = contest.rounds or 3
    contest.compare(
        f"An epoch of {shards} npy shards from S3{' over TLS' * secure}, 30 ms a request",
        lambda: iter(fl.open("s3://b/*.npy").batches(BATCH)),
        peers("np.load", peer),
        target=1 if secure else None,
    )


@pytest.mark.parametrize("s3", ["https"], indirect=True)
def test_native_clients(
    contest: Contest, report: Report, inputs: Inputs, s3: Any, tmp_path: Path
) -> None:
    """Whether another client than urllib3 would be quicker. These only fetch, 4 MiB at a time."""
    urllib3, pycurl, obstore = map(pytest.importorskip, ["urllib3", "pycurl", "obstore"])
    count, piece = inputs.size(100), 4 << 20
    (tmp_path / "b/x.bin").write_bytes(np.random.default_rng(0).bytes(piece) * count)
    authority, url = tmp_path / "authority.pem", f"{s3.endpoint_url}/b"
    options = {"root_certificate": authority.read_bytes()}
    store = obstore.store.HTTPStore(url, client_options=options)
    manager = urllib3.PoolManager(maxsize=max(PEER_THREADS), ca_certs=str(authority))
    handles: SimpleQueue[Any] = SimpleQueue()
    for _ in range(max(PEER_THREADS)):
        handles.put(pycurl.Curl())

    def by_urllib3(start: int) -> Any:
        headers = {"Range": f"bytes={start}-{start + piece - 1}"}
        return manager.request("GET", f"{url}/x.bin", headers=headers).data

    def by_curl(start: int) -> Any:
        curl = handles.get()
        curl.setopt(pycurl.URL, f"{url}/x.bin")
        curl.setopt(pycurl.CAINFO, str(authority))
        curl.setopt(pycurl.RANGE, f"{start}-{start + piece - 1}")
        curl.setopt(pycurl.BUFFERSIZE, 512 << 10)
        data = curl.perform_rb()
        handles.put(curl)
        return data

    def by_obstore(start: int) -> Any:
        return obstore.get_range(store, "x.bin", start=start, length=piece)

    def pieces(fetch: Callable[[int], Any]) -> Iterator[Any]:
        with ThreadPoolExecutor(max(PEER_THREADS)) as pool:
            for data in pool.map(fetch, range(0, count * piece, piece)):
                yield np.frombuffer(data, "u1")

    def ours() -> Iterator[Any]:
        return iter(fl.open("s3://b/x.bin", format=fl.Layout("u1")).batches(piece))

    fetchers = {"urllib3": by_urllib3, "pycurl": by_curl, "obstore": by_obstore}
    clients = {f"{name} alone": partial(pieces, fetch) for name, fetch in fetchers.items()}
    plain, *native = clients.items()
    contest.rounds = contest.rounds or 5
    workload = f"{count * piece / 1e6:,.0f} MB over TLS, 30 ms a request"
    contest.compare(workload, ours, dict([plain]), also=dict(native))
    for name, client in {"fastload": ours, **clients}.items():
        start = time.process_time()
        stopwatch(client)
        report.note(f"CPU time for {workload}: {name}", 1e3 * (time.process_time() - start), "ms")


def test_epoch_of_tar_shards(contest: Contest, inputs: Inputs, s3: Any, tmp_path: Path) -> None:
    tars = pytest.importorskip("webdataset.tariterators")
    rng, rows = np.random.default_rng(0), inputs.size(256)
    shards = 4 if inputs.shrink > 1 else SHARDS // 2
    for k in range(shards):
        with tarfile.open(tmp_path / f"b/{k:03}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for row in range(rows):
                for suffix, data in ("jpg", rng.bytes(30_000)), ("cls", b"%d" % (row % 10)):
                    member = tarfile.TarInfo(f"{k:03}{row:04}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))

    def peer(read: Shards) -> Iterator[Any]:
        streams = ({"url": name, "stream": file} for name, file in read(s3, "b/*.tar"))
        samples = tars.group_by_keys(tars.tar_file_expander(streams))
        while batch := [sample for _, sample in zip(range(BATCH), samples, strict=False)]:
            labels = np.array([int(sample["cls"]) for sample in batch])
            yield {"jpg": [sample["jpg"] for sample in batch], "cls": labels}

    contest.rounds = contest.rounds or 3
    contest.compare(
        f"An epoch of {shards} tar shards from S3, 30 ms a request",
        lambda: iter(fl.open("s3://b/*.tar", fields=["jpg", "cls"]).batches(BATCH)),
        peers("webdataset", peer),
    )
