"""These tests use the services' real clients, against mocks that are all they can reach."""

import os
import socket

import numpy as np
import pytest
from faulty_server import FaultyServer, isolate_aws


@pytest.fixture
def server(tmp_path, monkeypatch):
    pytest.importorskip("urllib3")
    resolve, elsewhere = socket.getaddrinfo, []

    def only_this_machine(host, *args, **options):
        if host != "127.0.0.1":
            elsewhere.append(host)
            raise AssertionError(f"tests stay on 127.0.0.1, and {host} was asked for")
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_this_machine)
    (tmp_path / "b").mkdir()
    with FaultyServer(tmp_path) as server:
        isolate_aws(monkeypatch, server.url)
        yield server
    assert elsewhere == []


@pytest.fixture
def rows(server):
    """The contents of `b/x.npy`, 20 MB in rows of 4 KB."""
    rows = np.arange(5_000_000, dtype="i4").reshape(-1, 1000)
    np.save(server.folder / "b/x.npy", rows)
    return rows


@pytest.fixture
def replace(server):
    """Give `b/x.npy` other values of the same size."""

    def replace(rows):
        np.save(path := server.folder / "b/x.npy", rows)
        # A coarse clock may not have moved since the file was first written.
        os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))

    return replace
