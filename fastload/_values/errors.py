"""The exceptions and the warning that fastload raises."""

from traceback import clear_frames
from typing import Any


def printable(text: str) -> str:
    """Escape control characters, so that text from a file can't drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def let_go(error: Exception) -> None:
    """Free the buffers and open files that the frames of an error's traceback still hold."""
    clear_frames(error.__traceback__)


class FormatError(ValueError):
    """The bytes aren't what the format says.

    Parameters
    ----------
    problem
        What is wrong, and the likely cause.
    path, record, offset
        Where it is, as far as is known. They are attributes too.

    Examples
    --------
    >>> try:
    ...     fl.load(b"<!DOCTYPE html>", format="npy")
    ... except fl.FormatError as error:
    ...     print(error.offset, "HTML" in str(error))
    0 True
    """

    def __init__(
        self,
        problem: str,
        path: str | None = None,
        record: int | None = None,
        offset: int | None = None,
    ) -> None:
        self._problem, self.path, self.record, self.offset = problem, path, record, offset
        place = [] if record is None else [f"record {record}"]
        place += [] if offset is None else [f"at byte {offset:,}"]
        super().__init__(printable(": ".join(filter(None, [path, " ".join(place), problem]))))

    def __reduce__(self) -> tuple[Any, ...]:
        # The subclasses that only the engine tells apart have no public name.
        kind = FormatError if type(self) in (TruncationError, ChangedError) else type(self)
        return kind, (self._problem, self.path, self.record, self.offset), self.__dict__


class LimitError(FormatError):
    """The input passes `max_bytes`, or one of the limits in docs/errors.md.

    Parameters
    ----------
    problem, path, record, offset
        As for `FormatError`.

    Examples
    --------
    >>> fl.load(bytes(100), format=fl.Layout("u1"), max_bytes=10)
    Traceback (most recent call last):
    fastload.LimitError: the result needs at least 100 bytes, ...
    """


class TruncationError(FormatError):
    """A stream stops early. Unlike after other damage, what came before can be trusted."""


class ChangedError(FormatError):
    """A file changed while it was open. It is never skipped, since no record is to blame."""


class CheckError(AssertionError):
    """A value failed a check.

    Parameters
    ----------
    index, value
        Its flat position in C order, and the value. They are attributes too.
    message
        What was being checked.

    Examples
    --------
    >>> try:
    ...     fl.assert_all(np.array([1, 1, 0]))
    ... except fl.CheckError as error:
    ...     print(error.index, error.value)
    2 0
    """

    _field: str | None = None

    def __init__(self, index: int, value: float, message: str = "") -> None:
        self.index, self.value, self._message = index, value, message
        text = f"Assert failed for element {index} in tensor, value: {value}"
        super().__init__(f"{text}\nError message: {message}" if message else text)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.index, self.value, self._message), self.__dict__
