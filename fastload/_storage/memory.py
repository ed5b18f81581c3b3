"""Bytes that are already in memory."""

from typing import Any

from fastload._core.source import Seekable
from fastload._kernels.origin import Origin


class Memory(Seekable):
    """Contiguous bytes, or an array with no negative stride."""

    def __init__(self, buffer: Any, path: str | None = None) -> None:
        self.path, self.buffer, self.origin = path, buffer, Origin(buffer)
        self.size = self.origin.size

    def provenance(self) -> object:
        return getattr(self.buffer, "__array_interface__", None) or id(self.buffer)
