"""`verify`: read everything, keep nothing, and list what is wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fastload._api.bad_images import bad_images, read_through
from fastload._core.damage import Losses
from fastload._core.options import Settings
from fastload._core.source import ByteSource
from fastload._dataset.opening import (
    Resolved,
    all_sources,
    first_source,
    formats_of,
    open_source,
    resolve,
)
from fastload._formats.detect import describe, format_for
from fastload._formats.empties import without_blanks
from fastload._storage.find import Folder
from fastload._storage.unpack import unpack
from fastload._tables.documents import Documents, Grouped
from fastload._tables.fixed import FixedTable
from fastload._tables.framed import VariableTable
from fastload._tables.shards import Description, Unreadable, Variable
from fastload._values import types
from fastload._values.errors import FormatError

ENTRIES_AT_ONCE = 1 << 17
Progress = Callable[[float], object]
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
    resolved = resolve(source, format=format, storage_options=storage_options)
    if isinstance(resolved, dict):
        formats = formats_of(resolved, format)
        parts = [_joined(part, formats[name], images) for name, part in resolved.items()]
        problems = [problem for part in parts for problem in part.problems]
        counts = {name: part.records for name, part in zip(resolved, parts, strict=True)}
        if not problems and len(set(counts.values())) > 1:
            problems.append(FormatError(f"the columns differ in length: {counts}."))
        return Report(min(counts.values()), problems)
    return _joined(resolved, format, images)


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
        return _verify_source(source, format, progress, images)


def _joined(sources: Resolved, format: object, images: bool) -> Report:
    files = without_blanks(all_sources(sources), format_for(format))
    reports = [_verify_source(each, format, None, images) for each in files]
    return Report(sum(r.records for r in reports), [p for r in reports for p in r.problems])


def _verify_source(
    source: ByteSource, format: object, progress: Progress | None = None, images: bool = False
) -> Report:
    """`progress` hears what share of the source has been read, perhaps on another thread."""

    def tell(start: float, stop: float, share: float) -> None:
        if progress:
            progress(start + (stop - start) * share)

    split = BEFORE_IMAGES if images else 1
    try:
        if isinstance(source, Folder):
            report = _verify_folder(source, format, partial(tell, 0, split))
        else:
            # The images take a second pass, which a pipe doesn't allow.
            source = unpack(source, damaged=True) if images and not source.repeatable else source
            report = _verify_file(source, format, partial(tell, 0, split))
        if images and report.records:
            return _with_images(report, source, format, partial(tell, split, 1))
        return report
    except FormatError as error:
        return Report(0, [error])
    finally:
        source.close()


def _verify_folder(folder: Folder, format: object, progress: Progress) -> Report:
    """A folder has no structure to check, so it is enough that each file can be read."""
    source = open_source([folder], format, "auto", Settings()).plan().joined()
    for done, _ in read_through(source):
        progress(done)
    return Report(source.index(), [])


def _with_images(report: Report, source: ByteSource, format: object, progress: Progress) -> Report:
    losses, bad_records = Losses(skip=True), set()
    try:
        for error in bad_images(source, format, progress):
            losses.report(error, 0)
            bad_records.add((error.path, error.offset))
    except FormatError as error:
        # What keeps the records from being read has usually been reported already.
        if report.ok:
            losses.report(error, 0)
    return Report(report.records - len(bad_records), report.problems + _listed(losses, source))


def _verify_file(source: ByteSource, format: object, progress: Progress) -> Report:
    def tell(part: int, share: float) -> None:
        progress((part + share) / len(parts))

    _, _, parts = describe(source, format_for(format), "auto", None)
    # Each member of a container is checked alone, so that one's damage doesn't hide another's.
    reports = [
        _verify_part(part, Settings(skip=True, verifying=True, progress=partial(tell, k)))
        for k, part in enumerate(parts)
    ]
    records = max((report.records for report in reports), default=0)
    return Report(records, [problem for report in reports for problem in report.problems])


def _verify_part(part: Description, settings: Settings) -> Report:
    if isinstance(part, Unreadable):
        return Report(0, [part.error])
    try:
        if isinstance(part, Variable):
            return _variable(part, settings)
        if isinstance(part, Documents):
            return _documents(part, settings)
        table = FixedTable([part], settings)
        return Report(table.index(), _listed(table.losses[0], part.source))
    except FormatError as error:
        return Report(0, [error])


def _documents(part: Documents, settings: Settings) -> Report:
    """Tokens have no checksum, so it is the index that can be checked."""
    corpus = Grouped.of([part], Settings())
    for start in range(0, corpus.index(), ENTRIES_AT_ONCE):
        corpus.runs.runs(range(start, stop := min(start + ENTRIES_AT_ONCE, corpus.index())))
        if settings.progress:
            settings.progress(stop / corpus.index())
    return Report(corpus.index(), [])


def _variable(part: Variable, settings: Settings) -> Report:
    table = VariableTable([part.source], [part].__getitem__, settings)
    try:
        if part.infer and isinstance(part.infer(table, None, False), str):
            # Payloads aren't decoded, so a second scan would find nothing new.
            table.surveyed_clean = True
    except FormatError as error:
        if not table.scans:
            raise
        # The features disagree, but what the scan found out about the records still holds.
        return Report(table.scans[0].count, [*_listed(table.scans[0].losses, part.source), error])
    return Report(table.index(), _listed(table.losses[0], part.source))


def _listed(losses: Losses, source: ByteSource) -> list[FormatError]:
    problems = sorted(losses.problems, key=lambda problem: problem.offset or 0)
    if more := losses.places - len(problems):
        problems.append(source.error(f"{more:,} more problems are not listed."))
    return problems
