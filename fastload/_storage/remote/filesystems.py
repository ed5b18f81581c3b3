"""Objects behind an fsspec file system, such as Google's or Azure's."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import fsspec

from fastload._storage.remote.secrets import describe, public_name
from fastload._storage.remote.statuses import status_error
from fastload._storage.remote.store import Listed, Listing, ObjectStore, RemoteObject
from fastload._storage.remote.waiting import RequestError, Retries, interruptibly

T = TypeVar("T")
Info = dict[str, Any]

CHUNK = 1 << 23
# Each file system has its own word for a version. The most exact come first.
_VERSIONS = ("generation", "ETag", "etag", "mtime", "last_modified", "created")


class FsspecStore(ObjectStore):
    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        # fsspec's errors here name the unknown scheme, or the package to install for it.
        self._kind = fsspec.get_filesystem_class(scheme)
        self._options = options
        self._systems: dict[str, Any] = {}

    def after_fork(self) -> None:
        self._systems = {}

    def object(self, url: str, size: int | None = None, version: str | None = None) -> RemoteObject:
        return FsspecObject(self, url, size, version)

    def call(self, url: str, action: Callable[[Any], T]) -> T:
        """Run `action` on the file system, with retries and with errors that hold no secret."""
        return Retries(public_name(url)).run(lambda: self.attempt(url, action))

    def attempt(self, url: str, action: Callable[[Any], T]) -> T:
        def run() -> T:
            try:
                return action(self._system_for(url))
            except Exception as error:
                raise _translated(error) from None

        return interruptibly(run)

    def _system_for(self, url: str) -> Any:
        # A URL may name its own host or account, and each needs its own file system.
        options = self._kind._get_kwargs_from_urls(url) | self._options
        if (key := repr(options)) not in self._systems:
            self._systems.setdefault(key, self._kind(skip_instance_cache=True, **options))
        return self._systems[key]

    def list(self, prefix: str, recursive: bool) -> Listing:
        folder = prefix[: prefix.rindex("/") + 1]
        found = self.call(folder, lambda system: self._contents(system, folder, recursive))
        entries = Listing()
        for name, info in found.items():
            if info["type"] == "directory":
                entries.append(Listed(f"{folder}{name}/", 0, None))
            else:
                entries.append(Listed(folder + name, info["size"], self._listed_version(info)))
        return [entry for entry in entries if entry.url.startswith(prefix)]

    def _contents(self, system: Any, folder: str, recursive: bool) -> dict[str, Info]:
        system.invalidate_cache()
        return contents(system, system._strip_protocol(folder), recursive)

    def _listed_version(self, info: Info) -> str | None:
        # A listing often describes versions in other words than `info` does.
        return None


def contents(system: Any, path: str, recursive: bool, **options: Any) -> dict[str, Info]:
    """What a folder holds, by name within it. A missing folder holds nothing."""
    path = path.rstrip("/")
    try:
        if recursive:
            found = system.find(path, detail=True, **options).values()
        else:
            found = system.ls(path, detail=True, **options)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return {name: info for info in found if (name := info["name"][len(path) :].strip("/"))}


def _translated(error: Exception) -> RequestError:
    # huggingface_hub's errors carry the reply, gcsfs's its code, and Azure's its status.
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None) or getattr(error, "code", None)
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):
        status = 403
    if isinstance(status, int) and status >= 400:
        return status_error(status, getattr(response, "headers", {}))
    problem = f"fsspec failed: {describe(error)}"
    for kind in FileNotFoundError, PermissionError:
        if isinstance(error, kind):
            return RequestError(problem, kind, retry=False)
    return RequestError(problem, retry=isinstance(error, ConnectionError | TimeoutError))


class FsspecObject(RemoteObject):
    def __init__(self, store: FsspecStore, url: str, size: int | None, version: str | None) -> None:
        super().__init__(url, size, version)
        self._store = store

    def _head(self, n: int) -> bytes:
        return self._read(0, min(n, self._size()))

    def _readinto(self, buffer: memoryview, offset: int) -> None:
        self._size()
        self._check_range(offset, offset + len(buffer))
        buffer[:] = self._read(offset, offset + len(buffer))

    def _chunks(self) -> Iterator[bytes]:
        size = self._size()
        for start in range(0, size, CHUNK):
            yield self._read(start, min(start + CHUNK, size))

    def _size(self) -> int:
        if self.size is None or self.version is None:
            return self._stat()
        return self.size

    def _stat(self) -> int:
        """Check the size and version that the object has now, and return the size."""

        def stat(system: Any) -> Info:
            # The answer would otherwise come from an earlier listing.
            system.invalidate_cache(system._parent(self._url))
            system.invalidate_cache(self._url)
            info: Info = system.info(self._url)
            if info["type"] == "directory":
                raise FileNotFoundError
            return info

        info = self._store.call(self._url, stat)
        version = next((str(info[key]) for key in _VERSIONS if info.get(key)), None)
        self._observe(int(info["size"]), version)
        return int(info["size"])

    def _read(self, start: int, stop: int) -> bytes:
        def attempt() -> bytes:
            data = self._read_this_version(start, stop)
            if len(data) != stop - start:
                raise RequestError(f"fsspec returned {len(data):,} bytes, not {stop - start:,}")
            return data

        return Retries(self.name).run(attempt) if stop > start else b""

    def _read_this_version(self, start: int, stop: int) -> bytes:
        data = self._cat(self._url, start, stop)
        # fsspec can't tie a read to a version, so the version is checked afterwards.
        self._stat()
        return data

    def _cat(self, url: str, start: int, stop: int) -> bytes:
        def cat(system: Any) -> bytes:
            # fsspec's own `cat_file` opens a file, which by default reads 5 MiB ahead.
            inherited = type(system).cat_file is fsspec.AbstractFileSystem.cat_file
            options = {"cache_type": "none"} if inherited and not system.async_impl else {}
            return bytes(system.cat_file(url, start=start, end=stop, **options))

        return self._store.call(url, cat)


class GoogleStore(FsspecStore):
    """Google Cloud Storage, whose listings give generations, and whose reads can name one."""

    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        super().__init__(scheme, {"use_listings_cache": False, **options})

    def object(self, url: str, size: int | None = None, version: str | None = None) -> RemoteObject:
        return GoogleObject(self, url, size, version)

    def _listed_version(self, info: Info) -> str | None:
        return str(info["generation"]) if info.get("generation") else None


class GoogleObject(FsspecObject):
    def _read_this_version(self, start: int, stop: int) -> bytes:
        # gcsfs takes what follows a `#` or a `?` for a generation, so such a key can't name one.
        if not (self.version or "").isdecimal() or "#" in self._url or "?" in self._url:
            return super()._read_this_version(start, stop)
        with suppress(FileNotFoundError):
            return self._cat(f"{self._url}#{self.version}", start, stop)
        raise self._changed()
