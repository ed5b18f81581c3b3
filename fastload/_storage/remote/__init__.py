"""Objects behind URLs: list them, and read ranges of them into the caller's memory."""

import importlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fastload._storage.remote.secrets import public_name
from fastload._storage.remote.store import Listed, ObjectStore, RangesIgnored, RemoteObject

__all__ = [
    "Listed",
    "ObjectStore",
    "RangesIgnored",
    "RemoteObject",
    "is_url",
    "public_name",
    "store_for",
]

# A scheme has two letters or more, so that a Windows drive is not one.
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_SETTING = re.compile(r"AWS_.*|HF_.*|SSL_CERT_.*|.*_PROXY", re.IGNORECASE)
_stores: dict[str, ObjectStore] = {}


def is_url(text: object) -> bool:
    return isinstance(text, str) and _URL.match(text) is not None


def store_for(url: str, storage_options: Mapping[str, Any] | None = None) -> ObjectStore:
    """Return the store for this URL's scheme. Callers with the same settings share one."""
    if not is_url(url):
        raise ValueError("a URL starts with a scheme, such as s3:// or https://")
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}")
    scheme = url.partition("://")[0].lower()
    options = dict(storage_options or {})
    environment = [(name, os.environ.get(name)) for name in os.environ if _SETTING.fullmatch(name)]
    key = repr((scheme, sorted(options.items()), sorted(environment)))
    if key not in _stores:
        _stores.setdefault(key, _new_store(scheme, options))
    return _stores[key]


def _new_store(scheme: str, options: dict[str, Any]) -> ObjectStore:
    # Each kind brings in packages that a program which reads only files shouldn't load, or need.
    if scheme in ("http", "https"):
        _require(scheme, "urllib3")
        from fastload._storage.remote.http import HttpStore

        return HttpStore(scheme, options)
    if scheme == "s3":
        _require(scheme, "urllib3", "botocore.session")
        from fastload._storage.remote.s3 import S3Store

        return S3Store(scheme, options)
    if scheme == "hf":
        _require(scheme, "urllib3", "huggingface_hub")
        from fastload._storage.remote.hub import HubStore

        return HubStore(scheme, options)
    _require(scheme, "fsspec")
    from fastload._storage.remote.filesystems import FsspecStore, GoogleStore

    kind = GoogleStore if scheme in ("gs", "gcs") else FsspecStore
    return kind(scheme, options)


def _require(scheme: str, *modules: str) -> None:
    for module in modules:
        with suppress(ImportError):
            importlib.import_module(module)
            continue
        package = module.partition(".")[0]
        raise ImportError(f"{scheme}:// needs {package}: pip install {package}")


def _after_fork() -> None:
    for store in _stores.values():
        store.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
