"""What every kind of store has in common: options, listings, and the tie to one version."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fastload._storage.remote.secrets import public_name
from fastload._values.errors import ChangedError, printable

# An object that has no version is recognised by this many of its first bytes.
_SAMPLE = 8 << 10


class Listed(NamedTuple):
    """An object, or a folder if `url` ends in a slash."""

    url: str
    size: int
    version: str | None

    def __repr__(self) -> str:
        return f"Listed({public_name(self.url)!r}, {self.size}, {self.version!r})"


Listing = list[Listed]


class RangesIgnored(OSError):
    """The server only sends whole objects, so `chunks` is the way to read this one."""


def check_options(scheme: str, options: Mapping[str, Any], kinds: Mapping[str, type]) -> None:
    """Refuse any option but `headers` and those in `kinds`, without quoting a value."""
    kinds = {**kinds, "headers": Mapping}
    for name, value in options.items():
        if name not in kinds:
            known = ", ".join(kinds)
            raise ValueError(f"storage_options for {scheme}:// takes {known}, not {name!r}")
        if value is not None and not isinstance(value, kinds[name]):
            raise TypeError(f"storage_options[{name!r}] must be a {kinds[name].__name__}")


class RemoteObject(ABC):
    """One version of one object. It is thread-safe.

    `size` and `version` are None until a listing or a reply gives them. If the server names no
    version, the size and the first bytes stand in for one, and are checked after each read.
    """

    def __init__(self, url: str, size: int | None, version: str | None) -> None:
        self._url = url
        self.name = public_name(url)
        self.ranged = True
        self._known: dict[str, Any] = {}
        self._observe(size, version)

    @property
    def size(self) -> int | None:
        return self._known.get("size")

    @property
    def version(self) -> str | None:
        return self._known.get("version")

    def head(self, n: int) -> bytes:
        """Return the first `n` bytes, or all of a shorter object, and learn size and version."""
        data = self._head(n)
        self._observe_start(data)
        return data

    def readinto(self, buffer: memoryview, offset: int) -> None:
        """Fill a contiguous buffer with the bytes from `offset` on."""
        self._check_range(offset, offset + buffer.nbytes)
        if not buffer.nbytes:
            return
        self._readinto(buffer.cast("B"), offset)
        if self.version is None:
            self.head(_SAMPLE)

    def chunks(self) -> Iterator[bytes]:
        """Yield the whole object, front to back."""
        for number, chunk in enumerate(self._chunks()):
            if number == 0:
                self._observe_start(chunk)
            yield chunk

    @abstractmethod
    def _head(self, n: int) -> bytes: ...

    @abstractmethod
    def _readinto(self, buffer: memoryview, offset: int) -> None: ...

    @abstractmethod
    def _chunks(self) -> Iterator[bytes]: ...

    def _observe(self, size: int | None, version: str | None) -> None:
        # setdefault is atomic, so of two first replies that disagree, one is refused.
        for fact, value in ("size", size), ("version", version):
            if value is not None and self._known.setdefault(fact, value) != value:
                raise self._changed()

    def _observe_start(self, data: bytes) -> None:
        if self.version is None:
            sample = self._known.setdefault("sample", data[:_SAMPLE])
            if not data.startswith(sample[: len(data)]):
                raise self._changed()

    def _changed(self) -> ChangedError:
        return ChangedError("the object was replaced while it was open. Open it again.", self.name)

    def _check_range(self, start: int, stop: int) -> None:
        if start < 0 or (self.size is not None and stop > self.size):
            raise OSError(printable(f"{self.name}: bytes {start:,} to {stop:,} lie outside it"))

    def __repr__(self) -> str:
        return f"<RemoteObject {self.name!r}>"


class ObjectStore(ABC):
    """The way to one scheme's objects. It is thread-safe, and survives a fork."""

    @abstractmethod
    def after_fork(self) -> None:
        """Forget the connections and locks, which a forked child can't share with its parent."""

    @abstractmethod
    def object(self, url: str, size: int | None = None, version: str | None = None) -> RemoteObject:
        """Return the object at `url`, without a request."""

    @abstractmethod
    def list(self, prefix: str, recursive: bool) -> Listing:
        """List the objects and folders that start with `prefix`, which may end within a name.

        With `recursive`, list the objects at every depth instead.
        """
