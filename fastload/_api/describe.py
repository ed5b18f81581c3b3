"""Looking at one file without loading it."""

from fastload._core.options import Settings
from fastload._dataset.opening import first_source
from fastload._formats.detect import files_of, format_for
from fastload._formats.empties import without_blanks
from fastload._formats.fields import Facts
from fastload._formats.lookup import look_up
from fastload._formats.registry import FORMATS as KNOWN
from fastload._storage.remote.find import with_options
from fastload._storage.remote.source import Remote
from fastload._values import types

# Each format's name, and whether `save` can write it.
FORMATS = {name: each.write is not None for name, each in KNOWN.items()}


def find(
    pattern: types.Path,
    *,
    format: types.OneFormat = None,
    on_error: types.OnError = "raise",
    storage_options: types.StorageOptions = None,
) -> list[str]:
    """The files that a source names, in the order in which `load` joins them.

    Parameters
    ----------
    pattern
        A path or a pattern.
    format, on_error, storage_options
        As for `load`.

    Examples
    --------
    >>> fl.save("part-10.npy", [1]), fl.save("part-2.npy", [2])
    (None, None)
    >>> fl.files.find("part-*.npy")
    ['part-2.npy', 'part-10.npy']
    """
    damage = Settings.of(None, on_error).damage
    found = look_up(with_options(pattern, storage_options), format, damage=damage)
    found = without_blanks(found, format_for(format))
    return [each.url if isinstance(each, Remote) else str(each.path) for each in found]


def describe(
    file: types.OneSource,
    *,
    format: types.OneFormat = None,
    exact: bool = False,
    storage_options: types.StorageOptions = None,
) -> Facts:
    """A file's format, records and fields, as `fastload info --json` gives them.

    Parameters
    ----------
    file
        A path, bytes or a binary file object. Of a pattern, the first match.
    format, storage_options
        As for `load`.
    exact
        Whether to read through a large file that doesn't state its length, rather than sample it.

    Examples
    --------
    >>> fl.save("numbers.npy", np.arange(6))
    >>> fl.files.describe("numbers.npy")["records"]
    6
    """
    with first_source(file, format, storage_options) as source:
        files = files_of([source], format_for(format))
        found = files.format.reader.describe(files, exact)
    counts = {field["records"] for field in found["fields"] if field.get("rank", 0)}
    return {
        "path": source.path,
        "bytes": source.size,
        "format": files.format.name,
        "compression": files.codec,
        "records": next(iter(counts)) if len(counts) == 1 else None,
        "exact": None not in counts,
        **found,
    }
