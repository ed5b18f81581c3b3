"""Looking at the cache, and emptying it."""

from typing import Any

from fastload._storage.cache.cache import Cache
from fastload._values import types


def cache_info(cache_dir: types.Path | None = None) -> dict[str, Any]:
    """The cache's `folder`, its number of `entries`, their `bytes`, and its `limit` in bytes.

    Parameters
    ----------
    cache_dir
        As for `open`.

    Examples
    --------
    >>> fl.files.cache_info("my-cache")["entries"]
    0
    """
    cache = Cache(cache_dir)
    entries, size, limit = cache.entries.usage()
    return {"folder": cache.folder, "entries": entries, "bytes": size, "limit": limit}


def clear_cache(cache_dir: types.Path | None = None) -> dict[str, int]:
    """Remove each entry that no process is using. Return how many `entries` and `bytes` went.

    Parameters
    ----------
    cache_dir
        As for `open`.

    Examples
    --------
    >>> fl.save("train.tfrecord", {"label": np.array([1, 2])})
    >>> fl.open("train.tfrecord", cache_dir="my-cache").close()
    >>> fl.files.clear_cache("my-cache")["entries"]
    1
    """
    entries, size, _ = Cache(cache_dir).entries.clear()
    return {"entries": entries, "bytes": size}
