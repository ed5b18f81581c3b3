"""A folder on the disk or in a mock bucket, so that one test serves both."""

import ast
import re
import shutil

import pytest
from faulty_server import FaultyServer, isolate_aws


class Place:
    def __init__(self, root, base, server=None):
        self.root, self.base, self.server = root, base, server

    def make(self, files, folder="d"):
        """Write files, given by name, and return the source that names their folder."""
        for name, content in files.items():
            path = self.root / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return f"{self.base}/{folder}"


@pytest.fixture
def disk(tmp_path):
    return Place(tmp_path, tmp_path.as_posix())


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """Each new endpoint costs a new AWS client, so a module's tests share one."""
    pytest.importorskip("botocore")
    pytest.importorskip("urllib3")
    with FaultyServer(tmp_path_factory.mktemp("buckets")) as server:
        yield server


@pytest.fixture
def bucket(shared_server, monkeypatch):
    isolate_aws(monkeypatch, shared_server.url)
    root = shared_server.folder / "b"
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    shared_server.requests.clear()
    return Place(root, "s3://b", shared_server)


@pytest.fixture(params=["disk", "bucket"])
def place(request):
    return request.getfixturevalue(request.param)


def choices(call, *args, **options):
    """The sources that a refusal offers, as a user would copy them, by their last part."""
    with pytest.raises((ValueError, IsADirectoryError), match="one of") as caught:
        call(*args, **options)
    offered = ast.literal_eval(
        "[" + re.search(r"one of (('[^']*'(, )?)+)", str(caught.value))[1] + "]"
    )
    return {re.split(r"[/\\]", each)[-1]: each for each in offered}
