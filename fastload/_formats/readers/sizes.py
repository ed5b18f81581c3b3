"""Which files `describe` reads through, though nobody has asked for an exact count."""

from fastload._formats.format import Files

# Reading files of these sizes takes about as long as starting Python.
SMALL, SMALL_COMPRESSED = 64 << 20, 4 << 20


def is_small(file: Files) -> bool:
    """A pipe counts as small, since it can't be asked again."""
    return (file.sources[0].size or 0) <= (SMALL_COMPRESSED if file.codec else SMALL)
