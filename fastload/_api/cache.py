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
    folder = Cache(cache_dir).files
    sizes = [status.st_size for status in folder.entries().values()]
    limit = folder.limit(sum(sizes))
    return {"folder": folder.path, "entries": len(sizes), "bytes": sum(sizes), "limit": limit}


def clear_cache(cache_dir: types.Path | None = None) -> dict[str, int]:
    """Remove every entry, and return how many `entries` and `bytes` went.

    A running job makes again what it still needs.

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
    sizes = Cache(cache_dir).files.clear()
    return {"entries": len(sizes), "bytes": sum(sizes)}
