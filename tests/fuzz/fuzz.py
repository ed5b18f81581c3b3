"""Usage: fuzz.py TARGET CORPUS_FOLDER [libFuzzer's options]. run.sh sets up its environment."""

import os
import sys
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fastload"], enable_loader_override=False):
    import fastload._storage.archive  # or it would be imported later, without coverage

from fuzz_targets import TARGETS


def abort(unraisable):
    """A failed index check in a noexcept kernel can't raise, so it comes here."""
    traceback.print_exception(unraisable.exc_value)
    os.abort()


def main():
    kernel = Path(fastload._kernels.origin.__file__)
    if b"__sanitizer_cov" not in kernel.read_bytes():
        sys.exit(f"{kernel} was built without coverage")
    target, seeds = TARGETS[sys.argv.pop(1)]
    if Path(sys.argv[1]).is_dir():
        for number, seed in enumerate(seeds()):
            Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
    # zstd reserves the window that a frame claims, and libFuzzer counts even untouched memory.
    fastload._storage.compression.ZSTD_WINDOW_BITS = 27
    sys.unraisablehook = abort
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()


main()
