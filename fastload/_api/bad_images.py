"""Decoding every image of a file or a folder, to find those that a training run would fail on."""

from collections.abc import Callable, Iterator

from fastload._batching.sequential import read_in_order
from fastload._core.damage import DamagePolicy
from fastload._core.fill import Fill
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, Cursors, RowSource, take
from fastload._core.schema import Name
from fastload._core.source import ByteSource
from fastload._core.stage import LostRecord, StageContext
from fastload._dataset.opening import open_source
from fastload._dataset.planning import Opened
from fastload._formats.detect import files_of, format_for
from fastload._stages.image import libraries
from fastload._storage.names import PICTURE_SUFFIXES
from fastload._values.errors import FormatError
from fastload._values.image import Image
from fastload._values.pictures import NEED_PLUGIN, picture_format

# Damage shows only where decoding reaches it, and stretching needs every part of an image.
WHOLE = Image(16, crop=None, upright=False)
# A field holds images if one of its first records is one. This many are looked at.
SAMPLES = 16
STEP_SIZE, LONGEST_STEP = 32 << 20, 4096


def jpeg_decoder() -> str:
    """Say which decoder an `Image` uses for JPEGs in this environment.

    Examples
    --------
    >>> import fastload.files
    >>> fastload.files.jpeg_decoder().startswith(("libjpeg-turbo", "Pillow"))
    True
    """
    try:
        is_direct = libraries.jpeg_library() is not None
    except ImportError:
        return "none; install pillow"
    return "libjpeg-turbo, called directly" if is_direct else "Pillow, which is slower"


def bad_images(
    source: ByteSource, format: object, progress: Callable[[float], object]
) -> Iterator[FormatError]:
    """An error for each image that can't be decoded. Records that are damaged are passed over."""
    settings = Settings(damage=DamagePolicy.SKIP)
    file, fields = files_of([source], format_for(format)), None
    if file.format.reader.has_nulls:
        # The other fields may have types that can't be read. A null is then an empty image.
        described = file.format.reader.describe(file, False)["fields"]
        fields = [each["name"] for each in described if each.get("dtype") == "bytes"]
        settings.fill = Fill(0)
    opened = open_source([source], format, "auto", settings, fields)
    names = [name for name in opened.fields if _holds_images(opened, name)]
    for k, name in enumerate(names):
        images = opened.plan([name], WHOLE, None, settings).joined()
        for done, lost in read_through(images):
            yield from (record.error for record in lost)
            progress((k + done) / len(names))
    progress(1)


def _holds_images(opened: Opened, name: Name) -> bool:
    tables, field = opened.fields[name]
    column = tables[0].columns[field]
    if not column.is_bytes or column.is_text or column.depth > 1:
        return False
    if name in opened.images or f".{name}".lower().endswith(PICTURE_SUFFIXES):
        return True
    source = opened.plan([name]).joined()
    context = Context(Budget(Settings().limit), cursors=Cursors())
    samples = take(source, range(min(SAMPLES, source.index())), context)[name]
    return any(picture_format(each) not in (None, *NEED_PLUGIN) for each in samples)


def read_through(source: RowSource) -> Iterator[tuple[float, list[LostRecord]]]:
    """Read each record and keep none. After each step, give the share done and its bad images."""
    count = source.index()
    shared = StageContext(may_shrink=True)
    step = min(LONGEST_STEP, 1 + STEP_SIZE // max(1, source.record_size()))
    for number, _ in enumerate(read_in_order(source, step, shared), 1):
        lost = shared.lost
        shared.lost = []
        yield min(1, number * step / max(1, count)), lost
