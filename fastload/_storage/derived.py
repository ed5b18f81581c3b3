"""Byte sources that are made of another: a part of it, or what it inflates to."""

from fastload._core.source import ByteSource, Seekable


class Derived(ByteSource):
    """Bytes that come from another source. `label` tells them from others that do."""

    def __init__(self, source: ByteSource, label: str) -> None:
        self.source, self.label = source, label
        self.path, self.inode, self.in_flight = source.path, source.inode, source.in_flight

    @property
    def stored_size(self) -> int | None:
        return self.source.stored_size if self.size is None else self.size

    def keep_fetched(self, keeps: bool) -> bool:
        return self.source.keep_fetched(keeps)

    def identity(self) -> tuple[str, str] | None:
        whole = self.source.identity()
        return whole and (f"{whole[0]}\0{self.label}", whole[1])

    def provenance(self) -> object:
        return self.source.provenance(), self.label

    def forget(self) -> None:
        self.source.forget()

    def close(self) -> None:
        super().close()
        self.source.close()


class Region(Derived, Seekable):
    source: Seekable

    def __init__(self, source: Seekable, start: int, size: int) -> None:
        super().__init__(source, f"{start}+{size}")
        self.start, self.size = start, size
        self.origin = source.origin and source.origin.region(start, size)
        self.widest_gap, self.largest_read = source.widest_gap, source.largest_read

    def whole(self) -> tuple[Seekable, int]:
        whole, start = self.source.whole()
        return whole, start + self.start

    def read_at(self, buffer: memoryview, offset: int) -> None:
        self.source.read_at(buffer, self.start + offset)
