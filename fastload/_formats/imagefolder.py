"""Image folders, as torchvision's `ImageFolder` reads them.

The classes are the subfolders, in code-point order. Unlike there, hidden ones don't count. A
class's images are found at any depth, by their extension in any letter case. They are ordered by
their folder's path, and then by name. The fields are "image", a file's bytes, and "label".
"""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from fastload._core.options import Settings
from fastload._core.source import ByteSource
from fastload._formats.fields import Contents, fields_of
from fastload._formats.format import Files, Fit, Format, OpenRequest, Reader
from fastload._storage.find import Folder, find_sources
from fastload._tables.files import FolderRows, Listing
from fastload._values.errors import ChangedError, printable
from fastload._values.warn import warn

NAME = "imagefolder"
EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


class ImageFolder(Folder):
    """A folder that has been listed. An earlier listing's `fingerprint` must match, if given."""

    def __init__(
        self,
        location: str,
        path: str,
        classes: Sequence[str] | None = None,
        fingerprint: int | None = None,
    ) -> None:
        super().__init__(location, path)
        with os.scandir(location) as entries:
            found = sorted(e.name for e in entries if e.is_dir() and not e.name.startswith("."))
        names = ["".join(self._images_in(name)) for name in found]
        counts = {name: each.count("\0") for name, each in zip(found, names, strict=True)}
        self.classes = found if classes is None else list(classes)
        self.listing = Listing(location, path, names)
        self.fingerprint = zlib.crc32(self.listing.names)
        if fingerprint not in (None, self.fingerprint):
            problem = "images were added, removed or renamed after it was opened. Open it again."
            raise self.error(problem, kind=ChangedError)
        labels = {name: label for label, name in enumerate(self.classes)}
        for name, count in counts.items() if any(counts.values()) else ():
            if count and name not in labels:
                raise self.error(f"it has images in {name!r}, which is not one of classes.")
            if not count and classes is None:
                raise self.error(
                    f"the class folder {name!r} has no images, and yet would take a label. "
                    "Remove it, or say which the classes are with classes=."
                )
        self.labels = np.array([labels.get(k, -1) for k in found], np.int64).repeat(
            np.array([*counts.values()], np.int64)
        )
        if classes is None and len(self.labels):
            self._warn_of_numbers()

    def _images_in(self, name: str) -> Iterator[str]:
        """The paths of each folder's images from `location`, each followed by a null."""
        for folder, names in sorted(self._walk(name, ())):
            if names:
                prefix = folder + os.sep
                yield prefix + f"\0{prefix}".join(names) + "\0"

    def _walk(self, folder: str, above: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
        """As `os.walk` that follows links, but one that leads back up is not followed for ever."""
        real = os.path.realpath(os.path.join(self.location, folder))
        if real not in above and real != os.path.realpath(self.location):
            _, folders, files = next(os.walk(real, onerror=_raise))
            yield folder, sorted([name for name in files if name.lower().endswith(EXTENSIONS)])
            for name in folders:
                yield from self._walk(os.path.join(folder, name), (*above, real))

    def _warn_of_numbers(self) -> None:
        if all(name.isdecimal() for name in self.classes):
            for label, name in enumerate(self.classes):
                if int(name) != label:
                    message = (
                        f"{self.path}: the class folders are numbers, but labels go by the order "
                        f"of their names as text, so folder {name} gets label {label}. To choose "
                        "the labels, list the folders' names in that order as classes=."
                    )
                    return warn(message)


def _raise(error: OSError) -> NoReturn:
    raise error


def image_folders(source: Any, classes: Iterable[str] | None) -> list[ByteSource]:
    """The folders that `source` names, whatever files lie beside their class folders."""
    if isinstance(source, list | tuple) and source:
        classes = _checked(classes)
        return [folder for each in source for folder in image_folders(each, classes)]
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        path = os.fsdecode(source)
        found: list[Any] = [Folder(os.path.join(os.getcwd(), path), path)]
    else:
        found = find_sources(source)
    if odd := [each for each in found if not isinstance(each, Folder)]:
        raise _no_folder(odd[0])
    return [ImageFolder(each.location, each.path, _checked(classes)) for each in found]


def _checked(classes: Any) -> list[str] | None:
    if classes is None:
        return None
    names = list(classes) if isinstance(classes, Sequence | np.ndarray) else []
    are_names = all(isinstance(name, str) for name in names) and not isinstance(classes, str)
    if not (names and are_names) or len(set(names)) < len(names):
        raise ValueError(f"classes must list the names of folders, each once, not {classes!r:.80}")
    return [*map(str, names)]


def folder_tables(sources: list[ByteSource], settings: Settings) -> list[FolderRows]:
    """The records of these folders. Those that aren't listed yet are replaced by ones that are."""
    if settings.stack:
        raise ValueError("stack=True has no meaning for an image folder, where a file is a record")
    tables: list[FolderRows] = []
    for k, each in enumerate(sources):
        if not isinstance(each, Folder):
            raise _no_folder(each)
        folder = each if isinstance(each, ImageFolder) else ImageFolder(each.location, each.path)
        if not len(folder.labels):
            if folder is not each:
                each.open()  # Nobody said that it holds images, so this gives the better advice.
            raise folder.error("it has no class folders with images in them.")
        if tables and folder.classes != tables[0].classes:
            problem = f"its classes are not those of {sources[0].path}. List them all as classes=."
            raise folder.error(problem)
        sources[k] = folder
        tables.append(FolderRows(folder.listing, folder.labels, folder.classes, settings))
    return tables


def _no_folder(source: ByteSource) -> ValueError:
    return ValueError(
        f'format="{NAME}" and classes= are for local folders of class folders, and '
        f"{printable(source.path or 'the source')} is not one"
    )


class _FolderReader(Reader):
    stacks = True  # `folder_tables` has the better refusal.

    def open(self, files: Files, request: OpenRequest) -> Contents:
        return Contents(fields_of(folder_tables(files.sources, request.settings)), images=["image"])


FORMATS = [Format(NAME, "", lambda _: Fit.NO, _FolderReader(), owns_folder=lambda _: True)]
