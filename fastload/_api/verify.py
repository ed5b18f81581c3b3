"""`verify`: read everything, keep nothing, and list what is wrong."""

from collections.abc import Callable
from dataclasses import dataclass

from fastload._api.bad_images import bad_images
from fastload._core.damage import DamagePolicy, Losses
from fastload._core.source import ByteSource
from fastload._dataset.opening import Resolved, all_sources, first_source, formats_of, resolve
from fastload._formats.detect import files_of, format_for
from fastload._formats.empties import without_blanks
from fastload._formats.fields import Findings, Progress, end_to_end, problems_of
from fastload._storage.unpack import unpack
from fastload._values import types
from fastload._values.errors import FormatError

# When images are decoded, everything else is about this share of the work.
BEFORE_IMAGES = 0.1


@dataclass(frozen=True)
class Report:
    """What `verify` found.

    Parameters
    ----------
    records
        The number of good records.
    problems
        What is wrong, as `FormatError` objects.

    Examples
    --------
    >>> fl.verify(bytes(5), format=fl.Layout("<u2")).records
    2
    """

    records: int
    problems: list[FormatError]

    @property
    def ok(self) -> bool:
        """Whether there are no problems.

        Examples
        --------
        >>> fl.verify(bytes(5), format=fl.Layout("<u2")).ok
        False
        """
        return not self.problems


def verify(
    source: types.Source,
    *,
    format: types.Formats = None,
    images: bool = False,
    storage_options: types.StorageOptions = None,
) -> Report:
    """Check each file of `source` from end to end, in bounded memory.

    Bad data never raises: an unrecognised file is a problem like any other.

    Parameters
    ----------
    source, format, storage_options
        As for `load`.
    images
        Whether to decode every image too, in each field that holds JPEGs, PNGs or WebPs.

    Examples
    --------
    >>> fl.save("whole.npy", np.arange(10))
    >>> fl.verify("whole.npy")
    Report(records=10, problems=[])
    """
    problems: list[FormatError] = []
    resolved = resolve(source, format=format, storage_options=storage_options, problems=problems)
    if not isinstance(resolved, dict):
        found = _verify_all(resolved, format, images)
        return Report(found.records, problems + found.problems)
    counts = {}
    for name, own_format in formats_of(resolved, format).items():
        found = _verify_all(resolved[name], own_format, images)
        counts[name] = found.records
        problems += found.problems
    if not problems and len(set(counts.values())) > 1:
        problems.append(FormatError(f"the columns differ in length: {counts}."))
    return Report(min(counts.values()), problems)


def check(
    file: types.OneSource,
    *,
    format: types.OneFormat = None,
    progress: Callable[[float], object] | None = None,
    images: bool = False,
    storage_options: types.StorageOptions = None,
) -> Report:
    """As `verify`, for one file and with news of how far it has got.

    Parameters
    ----------
    file, format, storage_options
        As for `describe`.
    progress
        Hears what share of the file has been read, perhaps on another thread.
    images
        As for `verify`.

    Examples
    --------
    >>> fl.files.check(bytes(4), format=fl.Layout("<u2"), progress=print).ok
    1.0
    True
    """
    with first_source(file, format, storage_options) as source:
        return Report(*_verify_one(source, format, images, progress or _ignore))


def _ignore(share: float) -> None:
    pass


def _verify_all(sources: Resolved, format: object, images: bool) -> Findings:
    files = without_blanks(all_sources(sources), format_for(format))
    return end_to_end([_verify_one(each, format, images, _ignore) for each in files])


def _verify_one(source: ByteSource, format: object, images: bool, progress: Progress) -> Findings:
    split = BEFORE_IMAGES if images else 1
    try:
        if images and not source.repeatable:
            source = unpack(source, damaged=True)  # The images take a second pass.
        file = files_of([source], format_for(format))
        found = file.format.reader.verify(file, lambda share: progress(split * share))
        if images and found.records:
            return _with_images(
                found, source, format, lambda share: progress(split + (1 - split) * share)
            )
        return found
    except FormatError as error:
        return Findings(0, [error])
    finally:
        source.close()


def _with_images(
    found: Findings, source: ByteSource, format: object, progress: Progress
) -> Findings:
    losses, bad_records = Losses(DamagePolicy.SKIP), set()
    try:
        for error in bad_images(source, format, progress):
            losses.report(error, 0)
            bad_records.add((error.path, error.record, error.offset))
    except FormatError as error:
        # What keeps the records from being read has usually been reported already.
        if not found.problems:
            losses.report(error, 0)
    return Findings(found.records - len(bad_records), found.problems + problems_of(losses, source))
