"""Every other scheme, through fsspec."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from fastload._storage.remote.secrets import describe, public_name
from fastload._storage.remote.store import Listed, Listing, ObjectStore, RemoteObject, require
from fastload._storage.remote.waiting import Attempts, Setback, aside

T = TypeVar("T")

CHUNK = 1 << 23
# Each file system has its own word for a version. The most exact come first.
_VERSIONS = ("generation", "ETag", "etag", "blob_id", "mtime", "last_modified", "created")


class FsspecStore(ObjectStore):
    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        # fsspec's errors here name the unknown scheme, or the package to install for it.
        self._kind = require("fsspec", scheme).get_filesystem_class(scheme)
        super().__init__(scheme, options)

    def reset(self) -> None:
        self._systems: dict[str, Any] = {}

    def object(self, url: str, size: int | None = None, version: str | None = None) -> RemoteObject:
        return FsspecObject(self, url, size, version)

    def call(self, url: str, action: Callable[[Any], T]) -> T:
        """Run `action` on the file system, with retries and with errors that hold no secret."""

        def attempt() -> T:
            try:
                # A URL may name its own host or account, and each needs its own file system.
                options = self._kind._get_kwargs_from_urls(url) | self.options
                if (key := repr(options)) not in self._systems:
                    self._systems.setdefault(key, self._kind(skip_instance_cache=True, **options))
                return action(self._systems[key])
            except Exception as error:
                known = [k for k in (FileNotFoundError, PermissionError) if isinstance(error, k)]
                retry = isinstance(error, ConnectionError | TimeoutError)
                problem = f"fsspec failed: {describe(error)}"
                raise Setback(problem, known[0] if known else OSError, retry=retry) from None

        return Attempts(public_name(url)).run(lambda: aside(attempt))

    def _starting_with(self, prefix: str, recursive: bool) -> Listing:
        folder = prefix[: prefix.rindex("/") + 1]

        def entries(system: Any) -> Listing:
            path = system._strip_protocol(folder).rstrip("/")
            system.invalidate_cache()
            depth = None if recursive else 1
            found = system.find(folder, maxdepth=depth, withdirs=not recursive, detail=True)
            # A listing often describes versions in other words than `info`, so it gives none.
            return [
                Listed(folder + rest + "/", 0, None)
                if info["type"] == "directory"
                else Listed(folder + rest, info["size"], None)
                for name, info in found.items()
                if (rest := name[len(path) :].strip("/"))
            ]

        return [entry for entry in self.call(folder, entries) if entry.url.startswith(prefix)]


class FsspecObject(RemoteObject):
    _store: FsspecStore

    def head(self, n: int) -> bytes:
        return self._read(0, min(n, self._look()))

    def readinto(self, buffer: memoryview, offset: int) -> None:
        if self.version is None:
            self._look()
        self._check_range(offset, offset + buffer.nbytes)
        if buffer.nbytes:
            buffer.cast("B")[:] = self._read(offset, offset + buffer.nbytes)

    def chunks(self) -> Iterator[bytes]:
        size = self._look()
        for start in range(0, size, CHUNK):
            yield self._read(start, min(start + CHUNK, size))

    def _look(self) -> int:
        """Check the size and version that the object has now, and return the size."""

        def info(system: Any) -> tuple[int, str | None]:
            system.invalidate_cache()
            found = system.info(self._url)
            if found["type"] == "directory":
                raise FileNotFoundError
            return int(found["size"]), next((str(found[k]) for k in _VERSIONS if k in found), None)

        size, version = self._store.call(self._url, info)
        self._observe(size, version)
        return size

    def _read(self, start: int, stop: int) -> bytes:
        def read(system: Any) -> bytes:
            return bytes(system.cat_file(self._url, start=start, end=stop))

        def attempt() -> bytes:
            data = self._store.call(self._url, read)
            # fsspec can't tie a read to a version, so the version is checked afterwards.
            self._look()
            if len(data) != stop - start:
                raise Setback(f"fsspec returned {len(data):,} bytes instead of {stop - start:,}")
            return data

        return Attempts(self.name).run(attempt) if stop > start else b""
