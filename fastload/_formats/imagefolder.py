"""Image folders, as torchvision's `ImageFolder` reads them.

The classes are the subfolders, in code-point order. A class's images are found at any depth, and
are ordered by their folder's path, and then by name. The fields are "image", a file's bytes, and
"label", and "path" if it is asked for. Unlike in torchvision, hidden and system entries don't
count, and a picture of any extension does.
"""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from fastload._core.source import ByteSource
from fastload._formats.class_names import doubt_about
from fastload._formats.fields import Contents, fields_of
from fastload._formats.format import Files, Fit, Format, OpenRequest, Reader
from fastload._storage.disk import Disk, Folder
from fastload._storage.families import UNFINISHED
from fastload._storage.find import find_sources
from fastload._storage.names import PICTURE_SUFFIXES, SYSTEM_ENTRY
from fastload._tables.files import FileRows, path_column
from fastload._tables.listings import LocalListing
from fastload._values.arrays import Array
from fastload._values.errors import ChangedError, FormatError, printable
from fastload._values.pictures import SIGNATURE_SIZE, picture_format
from fastload._values.ragged import Ragged

NAME = "imagefolder"
# Files with these are common beside pictures, and aren't worth opening.
OTHER_SUFFIXES = (
    ".txt", ".json", ".xml", ".csv", ".md", ".cls", ".mat", ".npy", ".npz", ".pt", ".tar", ".gz",
    ".wav", ".flac", ".mp3", ".mp4", ".parquet", ".tfrecord",
)  # fmt: skip


class PictureScan:
    """The pictures in each subfolder of `location`, as paths from there that end in a null."""

    def __init__(self, location: str) -> None:
        self.location, self.top = location, os.path.realpath(location)
        self.unfinished: list[str] = []
        subfolders = sorted(self._classes())
        self.pictures = dict(zip(subfolders, Disk().map(self._below, subfolders), strict=True))

    def _classes(self) -> Iterator[str]:
        for name, kind, _ in Disk().entries(self.location):
            if SYSTEM_ENTRY.fullmatch(name):
                continue
            if kind == "folder":
                yield name
            elif kind == "broken" and not os.path.splitext(name)[1]:
                problem = "this link leads nowhere, so a class may be missing. Mend or remove it."
                raise FormatError(problem, os.path.join(self.location, name))

    def _below(self, subfolder: str) -> str:
        pieces = []
        for folder, names in sorted(self._walk(subfolder, (self.top,))):
            if names:
                prefix = folder + os.sep
                pieces.append(prefix + f"\0{prefix}".join(names) + "\0")
        return "".join(pieces)

    def _walk(self, folder: str, above: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
        """As `os.walk` that follows links, but one that leads back up is not followed for ever."""
        real = os.path.realpath(os.path.join(self.location, folder))
        if real in above:
            return
        _, folders, files = next(os.walk(real, onerror=_raise))
        folders, files = self._select(folder, folders, files)
        yield folder, sorted(files)
        for name in folders:
            yield from self._walk(os.path.join(folder, name), (*above, real))

    def _select(
        self, folder: str, folders: list[str], files: list[str]
    ) -> tuple[list[str], list[str]]:
        pictures = [
            name
            for name in files
            if name[0] != "."
            and (name.lower().endswith(PICTURE_SUFFIXES) or self._holds_picture(folder, name))
        ]
        return [name for name in folders if not SYSTEM_ENTRY.fullmatch(name)], pictures

    def _holds_picture(self, folder: str, name: str) -> bool:
        path = os.path.join(self.location, folder, name)
        if name.lower().endswith(OTHER_SUFFIXES) or SYSTEM_ENTRY.fullmatch(name):
            return False
        if (download := UNFINISHED.fullmatch(name)) and download[1].lower().endswith(
            PICTURE_SUFFIXES
        ):
            self.unfinished.append(os.path.join(folder, name))
            return False
        if Disk().kind(path) == "special":
            return False
        with open(path, "rb", buffering=0) as file:
            return picture_format(file.read(SIGNATURE_SIZE)) is not None


class FirstReleaseScan(PictureScan):
    """What release 0.2.0 took for the pictures, and so what the rows of its pickles are."""

    SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")

    def _classes(self) -> Iterator[str]:
        entries = Disk().entries(self.location)
        return (each.name for each in entries if each.kind == "folder" and each.name[0] != ".")

    def _select(
        self, folder: str, folders: list[str], files: list[str]
    ) -> tuple[list[str], list[str]]:
        return folders, [name for name in files if name.lower().endswith(self.SUFFIXES)]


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
        scan = self._scan(PictureScan) if fingerprint is None else self._scan_again(fingerprint)
        self.unfinished = sorted(scan.unfinished)
        counts = {name: paths.count("\0") for name, paths in scan.pictures.items()}
        self.classes = list(counts if classes is None else classes)
        labels = {name: label for label, name in enumerate(self.classes)}
        if classes is None and (doubt := doubt_about(location, path, counts)):
            raise self.error(doubt)
        for name, count in counts.items():
            if count and name not in labels:
                raise self.error(f"it has images in {name!r}, which is not one of classes.")
        self.labels = np.array([labels.get(name, -1) for name in counts], np.int64).repeat(
            np.array([*counts.values()], np.int64)
        )

    def _scan(self, kind: type[PictureScan]) -> PictureScan:
        scan = kind(self.location)
        self.listing = LocalListing(self.location, self.path, [*scan.pictures.values()])
        # With one separator and one encoding, a pickle opens on any system.
        self.fingerprint = 0
        for paths in scan.pictures.values():
            self.fingerprint = zlib.crc32(os.fsencode(paths.replace(os.sep, "/")), self.fingerprint)
        return scan

    def _scan_again(self, fingerprint: int) -> PictureScan:
        with suppress(PermissionError):
            scan = self._scan(FirstReleaseScan)
            # That release kept Windows' own separator and encoding.
            if fingerprint in (self.fingerprint, zlib.crc32(self.listing.names)):
                return scan
        scan = self._scan(PictureScan)
        if self.fingerprint != fingerprint:
            problem = "images were added, removed or renamed after it was opened. Open it again."
            raise self.error(problem, kind=ChangedError)
        return scan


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


def folder_tables(sources: list[ByteSource], request: OpenRequest) -> list[FileRows]:
    """The records of these folders. Those that aren't listed yet are replaced by ones that are."""
    settings = request.settings
    if settings.stack:
        raise ValueError("stack=True has no meaning for an image folder, where a file is a record")
    tables: list[FileRows] = []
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
        for name in folder.unfinished:
            error = folder.error(f"{name!r} is an unfinished download. Finish it, or remove it.")
            settings.damage.pass_over(error)
        sources[k] = folder
        others: dict[str, Array | Ragged] = {"label": folder.labels}
        if "path" in (request.wanted or ()):
            others["path"] = path_column(folder.listing)
        tables.append(FileRows(folder.listing, "image", others, settings, folder.classes))
    return tables


def _no_folder(source: ByteSource) -> ValueError:
    return ValueError(
        f'format="{NAME}" and classes= are for local folders of class folders, and '
        f"{printable(source.path or 'the source')} is not one"
    )


class _FolderReader(Reader):
    stacks = True  # `folder_tables` has the better refusal.

    def open(self, files: Files, request: OpenRequest) -> Contents:
        return Contents(fields_of(folder_tables(files.sources, request)), images=["image"])


FORMATS = [Format(NAME, "", lambda _: Fit.NO, _FolderReader(), owns_folder=lambda _: True)]
