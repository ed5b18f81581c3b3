"""The Hugging Face Hub. huggingface_hub lists files and finds the token. The bytes are plain HTTP.

The Hub allows few API calls, so a folder is listed once for all its files. Each download names the
hash of what it serves, and only a hash that the listing lacks leads to a new listing.
"""

import errno
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from huggingface_hub import hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined, unused-ignore]

from fastload._storage.remote.client import Client
from fastload._storage.remote.connections import Reply
from fastload._storage.remote.filesystems import FsspecStore, Info, contents
from fastload._storage.remote.http import HttpObject
from fastload._storage.remote.store import RemoteObject

T = TypeVar("T")
Address = tuple[str, Mapping[str, str]]


class _Folder(NamedTuple):
    listed_at: float
    files: dict[str, Info]


class HubClient(Client):
    def __init__(self, store: FsspecStore) -> None:
        super().__init__()
        self._store = store
        self.addresses: dict[str, Address] = {}

    def _address(self, url: str) -> Address:
        address = self.addresses.get(url)
        if address is None:
            address = self.addresses[url] = self._store.attempt(url, partial(_address, url))
        return address


def _address(url: str, system: Any) -> Address:
    file = system.resolve_path(url)
    if hasattr(file, "bucket_id"):
        location = f"{system.endpoint}/buckets/{file.bucket_id}/resolve/{quote(file.path)}"
    else:
        location = hf_hub_url(
            file.repo_id,
            file.path_in_repo,
            repo_type=file.repo_type,
            revision=file.revision,
            endpoint=system.endpoint,
        )
    headers = build_hf_headers(token=system.token, library_name="fastload")
    return location, {name.title(): value for name, value in headers.items()}


class HubStore(FsspecStore):
    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        # With more workers, a deep listing makes API calls for each subfolder.
        super().__init__(scheme, {"max_workers": 1, **options})
        self._client = HubClient(self)
        self._folders: dict[str, _Folder] = {}
        self._lock = threading.Lock()

    def after_fork(self) -> None:
        super().after_fork()
        self._client.after_fork()
        self._lock = threading.Lock()

    def object(self, url: str, size: int | None = None, version: str | None = None) -> RemoteObject:
        # The user may have logged in since this file was last opened.
        self._client.addresses.pop(url, None)
        return HubObject(self, self._client, url, size, version)

    def attempt(self, url: str, action: Callable[[Any], T]) -> T:
        # The file system's caches aren't thread-safe, and threads should share one listing.
        def locked(system: Any) -> T:
            with self._lock:
                return action(system)

        return super().attempt(url, locked)

    def describe(self, url: str, tag: str) -> Info | None:
        """What the Hub says of a file, for which a download has just given the ETag `tag`."""
        folder, name = _split(url)
        now = time.monotonic()

        def look_up(system: Any) -> Info | None:
            listed_at, files = self._folders.get(folder, (-1.0, {}))
            if listed_at <= now and tag not in _hashes(files.get(name, {})):
                files = self._contents(system, folder, False)
            return files.get(name)

        return self.call(url, look_up)

    def _contents(self, system: Any, folder: str, recursive: bool) -> dict[str, Info]:
        now = time.monotonic()
        try:
            path = system.resolve_path(folder.rstrip("/")).unresolve()
        except FileNotFoundError:
            # The file system would remember for ever that the repository is missing.
            system.invalidate_cache()
            raise
        found = contents(system, path, recursive, refresh=True)
        for name, info in found.items():
            parent, file = _split(folder + name)
            if parent not in self._folders or self._folders[parent].listed_at < now:
                self._folders[parent] = _Folder(now, {})
            self._folders[parent].files[file] = info
        return found

    def _listed_version(self, info: Info) -> str | None:
        return _version(info)


def _split(url: str) -> tuple[str, str]:
    folder, _, name = url.rpartition("/")
    return f"{folder}/", name


def _version(info: Info) -> str | None:
    return info.get("blob_id") or info.get("xet_hash")


def _hashes(info: Info) -> set[str | None]:
    return {info.get("blob_id"), info.get("xet_hash"), getattr(info.get("lfs"), "sha256", None)}


class HubObject(HttpObject):
    """A file whose version is the listing's. A download's ETag only has to agree with that."""

    def __init__(
        self, store: HubStore, client: Client, url: str, size: int | None, version: str | None
    ) -> None:
        super().__init__(client, url, size, version)
        self._store = store
        self._tags: set[str] = set()  # The ETags that are known to stand for this version.

    def _version_in(self, reply: Reply) -> str | None:
        linked = reply.redirect_headers.get("x-linked-etag", "")
        tag = reply.headers.get("etag") or linked
        if tag not in self._tags:
            # The redirect's hash vouches only for the first reply, since a redirect is remembered.
            named = tag if self._tags else linked or tag
            info = self._store.describe(self._url, named.removeprefix("W/").strip('"'))
            if info is None or info["type"] == "directory":
                raise FileNotFoundError(errno.ENOENT, "The Hub lists no such file", self.name)
            if "mtime" in info and self.version == str(info["mtime"]):
                # A pickle from release 0.2 has the time of a bucket's file for its version.
                del self._known["version"]
            self._observe(info["size"], _version(info))
            if tag:
                self._tags.add(tag)
        return self.version
