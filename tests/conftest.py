import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty index cache for each test, apart from `tmp_path` and from the user's own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FASTLOAD_CACHE", str(folder))
    return folder
