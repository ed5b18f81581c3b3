"""What every kind of store has in common: options, globs, and the tie to one version."""

import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from fastload._storage.remote.secrets import public_name
from fastload._values.errors import ChangedError, printable

_WILDCARD = re.compile(r"[*?[]")


class Listed(NamedTuple):
    """An object, or a folder if `url` ends in a slash."""

    url: str
    size: int
    version: str | None

    def __repr__(self) -> str:
        return f"Listed({public_name(self.url)!r}, {self.size}, {self.version!r})"


Listing = list[Listed]
Mapper = Callable[[Callable[[str], Listing], Sequence[str]], Iterable[Listing]]


class RangesIgnored(OSError):
    """The server only sends whole objects, so `chunks` is the way to read this one."""


def require(package: str, scheme: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError:
        package = package.partition(".")[0]
    raise ImportError(f"{scheme}:// needs {package}: pip install {package}")


class RemoteObject(ABC):
    """One version of one object. It is thread-safe.

    `size` and `version` are None until a listing or a reply gives them. If the server names no
    version, only a change of size can be noticed.
    """

    def __init__(
        self, store: "ObjectStore", url: str, size: int | None, version: str | None
    ) -> None:
        self._store, self._url, self.name, self.ranged = store, url, public_name(url), True
        given = {"size": size, "version": version}
        self._known: dict[str, Any] = {k: v for k, v in given.items() if v is not None}

    @property
    def size(self) -> int | None:
        return self._known.get("size")

    @property
    def version(self) -> str | None:
        return self._known.get("version")

    @abstractmethod
    def head(self, n: int) -> bytes:
        """Return the first `n` bytes, or all of a shorter object, and learn size and version."""

    @abstractmethod
    def readinto(self, buffer: memoryview, offset: int) -> None:
        """Fill a contiguous buffer with the bytes from `offset` on."""

    @abstractmethod
    def chunks(self) -> Iterator[bytes]:
        """Yield the whole object, front to back."""

    def _observe(self, size: int | None, version: str | None) -> None:
        # setdefault is atomic, so of two first replies that disagree, one is refused.
        for fact, value in ("size", size), ("version", version):
            if value is not None and self._known.setdefault(fact, value) != value:
                raise self._changed()

    def _changed(self) -> ChangedError:
        return ChangedError("the object was replaced while it was open. Open it again.", self.name)

    def _check_range(self, start: int, stop: int) -> None:
        if start < 0 or (self.size is not None and stop > self.size):
            raise OSError(printable(f"{self.name}: bytes {start:,} to {stop:,} lie outside it"))

    def __repr__(self) -> str:
        return f"<RemoteObject {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._store.object, (self._url, self.size, self.version), {"ranged": self.ranged}


class ObjectStore(ABC):
    """The way to one scheme's objects. It is thread-safe, and survives a fork and pickling."""

    def __init__(self, scheme: str, options: dict[str, Any]) -> None:
        self.scheme, self.options = scheme, options
        self.reset()

    def __repr__(self) -> str:
        return f"<ObjectStore {self.scheme}://>"

    def __reduce__(self) -> tuple[Any, ...]:
        from fastload._storage.remote import store_for

        return store_for, (f"{self.scheme}://", self.options)

    @abstractmethod
    def reset(self) -> None:
        """Forget the connections and locks, which a forked child can't share with its parent."""

    @abstractmethod
    def object(self, url: str, size: int | None = None, version: str | None = None) -> RemoteObject:
        """Return the object at `url`, without a request."""

    @abstractmethod
    def _starting_with(self, prefix: str, recursive: bool) -> Listing:
        """List what starts with `prefix`, which may end in the middle of a name."""

    def list(self, url_prefix: str, recursive: bool) -> Listing:
        """List a folder's objects and folders, or with `recursive` the objects at every depth."""
        return self._starting_with(url_prefix.removesuffix("/") + "/", recursive)

    def glob(self, pattern: str, map: Mapper = map) -> Listing:
        """Find the objects that match. A concurrent `map` lists each level's folders at once."""
        scheme, _, path = pattern.partition("://")
        bucket, *parts = path.split("/")
        parts = parts or [""]
        folders, found = [f"{scheme}://{bucket}/"], Listing()
        for depth, part in enumerate(parts):
            if depth == len(parts) - 1 or _WILDCARD.search(part):
                wanted = parts[depth:] if part == "**" else [part]
                found = [e for some in map(partial(self._matching, wanted), folders) for e in some]
                if part == "**":
                    break
                folders = [entry.url for entry in found if entry.url.endswith("/")]
            else:
                folders = [f"{folder}{part}/" for folder in folders]
        return [entry for entry in found if not entry.url.endswith("/")]

    def _matching(self, parts: Sequence[str], folder: str) -> Listing:
        entries = self._starting_with(folder + _WILDCARD.split(parts[0])[0], parts[0] == "**")
        return [
            entry
            for entry in entries
            if _matches(entry.url[len(folder) :].removesuffix("/").split("/"), parts)
        ]


def _matches(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    # As on a disk, a wildcard passes over hidden names.
    visible = parts[0].startswith(".") or not names[0].startswith(".")
    if parts[0] == "**":
        return _matches(names, parts[1:] or ["*"]) or (visible and _matches(names[1:], parts))
    return visible and fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])
