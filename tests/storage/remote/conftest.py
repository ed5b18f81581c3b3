import random
import traceback

import pytest
from faulty_server import FaultyServer, isolate_aws

from fastload._storage import remote
from fastload._storage.remote import waiting


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server with the empty bucket `b`, which S3 URLs lead to. Retries are quick."""
    pytest.importorskip("urllib3")
    (tmp_path / "b").mkdir()
    monkeypatch.setattr(waiting, "BACKOFF", 0.0005)
    monkeypatch.setattr(waiting, "TICK", 0.02)
    monkeypatch.setattr(remote, "_stores", {})
    with FaultyServer(tmp_path) as server:
        isolate_aws(monkeypatch, server.url)
        yield server


@pytest.fixture
def data(server):
    """The contents of `b/x`."""
    data = random.Random(0).randbytes(1_500_000)
    (server.folder / "b/x").write_bytes(data)
    return data


@pytest.fixture
def fails():
    """Expect exactly this error, with no trace of the secret "hush" in it or behind it."""

    def check(kind, match, call, *args):
        with pytest.raises(kind, match=match) as caught:
            call(*args)
        error = caught.value
        assert type(error) is kind
        assert error.__cause__ is None and error.__context__ is None
        assert "hush" not in repr(error) + "".join(traceback.format_exception_only(error))

    return check
