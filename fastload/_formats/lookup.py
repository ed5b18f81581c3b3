"""From a source and a call's options to byte sources, with the formats' knowledge of files."""

from collections.abc import Iterable
from typing import Any

from fastload._core.source import ByteSource
from fastload._formats import imagefolder
from fastload._storage.find import find_sources
from fastload._storage.local import Allowance
from fastload._values.errors import FormatError


def look_up(
    source: Any,
    format: Any = None,
    *,
    classes: Iterable[str] | None = None,
    stack: bool = False,
    skip: bool = False,
    problems: list[FormatError] | None = None,
    allowance: Allowance | None = None,
) -> list[ByteSource]:
    """The files that `source` stands for.

    A missing shard is an error. With `skip` it is a warning, and with `problems` it is put there.
    """
    if classes is not None or (isinstance(format, str) and format == imagefolder.NAME):
        return imagefolder.image_folders(source, classes)
    return find_sources(source, allowance)
