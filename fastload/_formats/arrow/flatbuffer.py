"""Just enough of FlatBuffers to learn what pyarrow doesn't tell: where a message's buffers lie."""

import struct
from typing import Any


class Flat:
    """A table. Bytes that aren't one raise `struct.error`."""

    __slots__ = ("at", "data", "slots")

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self.data = data
        self.at = self._followed(pointer)
        vtable = self.at - self._unpack("<i", self.at)
        count = max(0, self._unpack("<H", vtable) - 4) // 2
        self.slots = struct.unpack_from(f"<{count}H", data, vtable + 4)

    def _unpack(self, code: str, at: int) -> Any:
        if at < 0:
            raise struct.error("an offset points before the start")
        return struct.unpack_from(code, self.data, at)[0]

    def _followed(self, pointer: int) -> int:
        return pointer + int(self._unpack("<I", pointer))

    def _place(self, slot: int) -> int | None:
        return self.at + self.slots[slot] if slot < len(self.slots) and self.slots[slot] else None

    def number(self, slot: int, code: str) -> int:
        place = self._place(slot)
        return 0 if place is None else int(self._unpack(code, place))

    def has(self, slot: int) -> bool:
        return self._place(slot) is not None

    def table(self, slot: int) -> "Flat":
        place = self._place(slot)
        if place is None:
            raise struct.error("a table is missing")
        return Flat(self.data, place)

    def _span(self, slot: int, size: int) -> range:
        place = self._place(slot)
        if place is None:
            return range(0, 0, size)
        start = self._followed(place) + 4
        stop = start + size * self._unpack("<I", start - 4)
        if stop > len(self.data):
            raise struct.error("a vector reaches past the end")
        return range(start, stop, size)

    def vector(self, slot: int, size: int) -> bytes:
        """The bytes of a vector whose items have this size."""
        span = self._span(slot, size)
        return self.data[span.start : span.stop]

    def tables(self, slot: int) -> list["Flat"]:
        return [Flat(self.data, pointer) for pointer in self._span(slot, 4)]
