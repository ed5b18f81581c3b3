"""Translate every kernel with all warnings on, and fail on any message.

`cython -Werror` alone lets performance hints pass, such as the one for a nogil function that takes
the GIL to check for exceptions.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as folder:
    kernels = sorted(map(str, Path("fastload/_kernels").glob("*.pyx")))
    options = ["-3", "-Wextra", "-Werror", "-X", "boundscheck=False,wraparound=False", "-o", folder]
    command = [sys.executable, "-m", "cython", *options, *kernels]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
sys.exit(result.stdout + result.stderr or result.returncode)
