"""sanitize.sh runs these first, since a clean run proves nothing if the checks aren't there."""

import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from fastload import _kernels

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "build/sanitize/lib/fastload/_kernels"


def run(code):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules([str(BUILT)])])
def test_kernel_is_the_instrumented_one(name):
    path = Path(importlib.import_module(f"{_kernels.__name__}.{name}").__file__)
    assert path.parent == BUILT
    assert b"__asan_report" in path.read_bytes()
    assert b"__ubsan_handle" in path.read_bytes()


def test_subprocess_imports_the_same_kernels():
    assert run("import fastload._kernels as k; print(*k.__path__)").stdout.strip() == str(BUILT)


def test_read_past_a_buffer_ends_the_process():
    done = run(
        "import numpy as np; from fastload._kernels.tfrecord import crc32c\n"
        "crc32c(np.lib.stride_tricks.as_strided(np.zeros(64, 'u1'), (72,), (1,)))"
    )
    assert done.returncode
    assert "heap-buffer-overflow" in done.stderr


def test_index_is_checked():
    done = run(
        "import numpy as np; from fastload._kernels.survey import survey\n"
        "survey(b'', np.zeros(2, 'i8'), np.zeros(2, 'i8')[:1])"
    )
    assert "Out of bounds on buffer access" in done.stderr
