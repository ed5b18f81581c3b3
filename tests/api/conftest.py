import sys

import pytest

from fastload._values import floats


@pytest.fixture
def fetched(monkeypatch):
    """Makes a source that has no native handle out of bytes, and lets `load` take it."""
    from checkpoints import Fetched

    monkeypatch.setattr("fastload._dataset.opening.look_up", lambda source, *_, **__: [source])
    return Fetched


@pytest.fixture
def without_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    floats.float_dtype.cache_clear()
    yield
    floats.float_dtype.cache_clear()
