"""`fastload show`."""

import os
import shutil
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from typing import Any

import numpy as np

import fastload as fl
from fastload import FormatError, Ragged, files
from fastload._cli.images import find_images
from fastload._cli.recipes import View, views_of
from fastload._cli.sources import field_names, imported, name_of, named_by
from fastload._cli.terminal import FINE, UsageError, counted, say, say_table, shortened
from fastload._values.errors import printable
from fastload._values.pictures import picture_format

HELP = """\
Print the first records as a table, or draw them as a grid of images.

Only the start of the file is read. --png takes HW, CHW and HWC arrays, flattened
square images, and PNG, JPEG or WebP bytes; it needs pillow. With --recipe it draws
the first batch that a `convert` makes, with its masks and boxes.

examples:
  fastload show train.tfrecord -n 5 --fields label,text
  fastload show test_batch.bin --png grid.png
  fastload show images-idx3-ubyte.gz --labels labels-idx1-ubyte.gz --png grid.png
  fastload show train.tar --recipe recipes:segmentation --png grid.png"""

ROWS, IMAGES = 10, 40
# A column gets its share of the terminal's width, but no less than this.
NARROWEST = 24
LABEL_NAMES = ("label", "labels", "target", "targets", "class", "cls", "y")
Columns = dict[str | None, Any]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a path, or a glob whose first match is shown")
    add("-n", "--count", type=_count, metavar="N", help=f"records ({ROWS}, or {IMAGES} with --png)")
    add("--fields", type=field_names, action="extend", metavar="A,B", help="show only these")
    add("--labels", metavar="FILE", help="a file that holds the records' labels")
    add("--png", metavar="OUT", help="write a labelled grid of images instead of the table")
    add("--recipe", metavar="MODULE:NAME", help="a value for `convert`, whose batch --png draws")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def run(arguments: Namespace) -> int:
    out = arguments.png
    if out and os.path.lexists(out) and not out.lower().endswith(".png"):
        raise UsageError(f"{out} exists, and isn't named as a PNG file, so it won't be replaced")
    count = arguments.count or (IMAGES if out else ROWS)
    file = named_by(arguments.file, arguments.format)[0]
    views = None
    if arguments.recipe:
        columns, views = _first_batch(file, count, arguments)
    else:
        columns = _head(file, count, arguments)
    if arguments.labels:
        shown = views[-1].record + 1 if views else _length(columns)
        columns["label"] = _labels_in(arguments.labels, shown)
    if out:
        _draw(columns, views, name_of(file), out)
    else:
        _tabulate(columns)
    return FINE


def _head(file: Any, count: int, arguments: Namespace) -> Columns:
    read = partial(files.head, file, count, format=arguments.format, fields=arguments.fields)
    try:
        return read()
    except FormatError as error:
        # If a fill mends it, it was a null.
        try:
            columns = read(fill=0)
        except ValueError:
            raise error from None
    say("Some values are null, and are shown as 0 or as empty.")
    return columns


def _first_batch(file: Any, count: int, arguments: Namespace) -> tuple[Columns, list[View]]:
    """The fields that the recipe leaves as they are, and what it makes of the others."""
    if not arguments.png:
        raise UsageError("--recipe needs --png")
    recipe = imported("--recipe", arguments.recipe)
    with fl.open(file, format=arguments.format, fields=arguments.fields, convert=recipe) as ds:
        if not len(ds):
            raise UsageError("the file has no records to draw")
        batch = next(iter(ds.batches(count, world_size=1, prefetch=0)))
    views = views_of(batch, recipe)
    if not isinstance(recipe, dict) or not isinstance(batch, dict):
        return {}, views
    drawn = {k for k, each in recipe.items() if isinstance(each, fl.Image | fl.Mask | fl.Boxes)}
    return {name: column for name, column in batch.items() if name not in drawn}, views


def _length(columns: Columns) -> int:
    return max(map(len, columns.values()), default=0)


def _labels_in(argument: str, count: int) -> Any:
    file = named_by(argument)[0]
    columns = files.head(file, max(1, count))
    labels = next(iter(columns.values())) if len(columns) == 1 else _labels_among(columns)
    if labels is None:
        raise UsageError(f"{name_of(file)} has no field called label")
    if len(labels) < count:
        raise UsageError(
            f"{name_of(file)} has {counted(len(labels), 'label')}, too few for {count:,}"
        )
    return labels[:count]


def _labels_among(columns: Columns) -> Any:
    names = [name for name in LABEL_NAMES if name in columns]
    # As in image/class/label, train_labels and y_train.
    names += [name for name in columns if name and ("label" in name or name.startswith("y_"))]
    return columns[names[0]] if names else None


def _draw(columns: Columns, views: list[View] | None, path: str | None, out: str) -> None:
    try:
        from fastload._cli import grid
    except ImportError:
        raise UsageError("--png needs pillow: pip install pillow") from None
    if views is None:
        name, images = find_images(columns)
        views = [View(record, image) for record, image in enumerate(images)]
        columns = {key: column for key, column in columns.items() if key != name}
    labels = _labels_among(columns)
    captions = [] if labels is None else [_cell(label, 40, quote=False) for label in labels]
    grid.write(out, views, captions, path)
    say(f"{out}: wrote {counted(len(views), 'image')}")


def _tabulate(columns: Columns) -> None:
    width = max(NARROWEST, (shutil.get_terminal_size().columns - 8) // max(1, len(columns)))
    rows = [["#", *("(array)" if name is None else name for name in columns)]]
    for k in range(_length(columns)):
        # The members of an npz may differ in length.
        rows.append([str(k), *(_cell(c[k], width) if k < len(c) else "" for c in columns.values())])
    say_table(rows)


def _cell(value: Any, width: int, quote: bool = True) -> str:
    if type(value) is str:
        return _bytes_cell(value.encode(), width, quote)
    if isinstance(value, bytes):
        return _bytes_cell(value, width, quote)
    if isinstance(value, np.ndarray) and value.ndim > 1:
        span = (
            f" {_cell(value.min(), width)}..{_cell(value.max(), width)}" if _ranged(value) else ""
        )
        return f"{'x'.join(map(str, value.shape))} {value.dtype}{span}"
    if isinstance(value, np.ndarray | Ragged):
        text = f"[{' '.join(_cell(item, width, quote) for item in value[: width // 2])}]"
        count = f" ({len(value):,})"
        return text if len(text) <= width else shortened(text, width - len(count)) + count
    text = f"{value:.6g}" if isinstance(value, np.floating) else str(value)
    return shortened(printable(text), width)


def _ranged(array: Any) -> bool:
    return bool(array.size) and array.dtype.kind in "iuf"


def _bytes_cell(value: bytes, width: int, quote: bool) -> str:
    if encoding := picture_format(value):
        return f"<{encoding}, {counted(len(value), 'byte')}>"
    try:
        text = printable(value.decode()[: width + 1])
    except UnicodeDecodeError:
        return f"<{counted(len(value), 'byte')}>"
    return shortened(f'"{text}"' if quote else text, width)
