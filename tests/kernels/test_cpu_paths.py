"""The choice between processor paths, which is made once, on import."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from handmade import noise, write

import fastload as fl

REPORT = """if True:
    import sys
    from fastload._kernels import route, tfrecord
    data = memoryview(open(sys.argv[1], "rb").read())[1:]
    print(int(route.USES_AVX2), int(tfrecord.USES_HARDWARE_CRC))
    print(*(tfrecord.crc32c(data[:size]) for size in range(len(data) + 1)))
"""
DATA = noise((5001,)).tobytes()


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """For each value of FASTLOAD_SIMD: the paths in use, and the CRC of each prefix of DATA[1:]."""
    command = [sys.executable, "-c", REPORT, write(tmp_path_factory.mktemp("crc") / "data", DATA)]
    outputs = {
        choice: subprocess.check_output(command, env=os.environ | {"FASTLOAD_SIMD": choice})
        for choice in ("", "portable")
    }
    return {
        choice: [[*map(int, line.split())] for line in output.splitlines()]
        for choice, output in outputs.items()
    }


def test_portable_switches_both_fast_paths_off(reports):
    assert reports["portable"][0] == [0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_fast_paths_are_on_where_the_processor_has_them(reports):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert reports[""][0] == ["avx2" in flags, bool({"sse4_2", "crc32"} & flags)]


@pytest.mark.parametrize("choice", ["", "portable"])
def test_crc_is_right_for_every_length(reports, choice):
    crc, expected = 0xFFFFFFFF, [0]
    for byte in DATA[1:]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        expected.append(crc ^ 0xFFFFFFFF)
    assert reports[choice][1] == expected


@pytest.mark.parametrize("choice", ["", "portable"])
def test_positions_are_right_at_every_length_and_alignment(choice):
    code = """if True:
        import itertools, numpy as np
        from fastload._kernels.documents import count_up
        for place, count in itertools.product(range(17), [*range(1, 42), 1000]):
            target = np.full(1100, -1, "i4")
            count_up(target, np.array([count], "i8"), np.array([place], "i8"))
            assert target.tolist() == [-1] * place + [*range(count)] + [-1] * (1100 - place - count)
    """
    subprocess.check_call([sys.executable, "-c", code], env=os.environ | {"FASTLOAD_SIMD": choice})


def test_source_folder_that_was_never_built_says_so(tmp_path):
    unbuilt = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    shutil.copytree(Path(fl.__file__).parent, tmp_path / "fastload", ignore=unbuilt)
    # -S keeps an editable install's finder from supplying the kernels of the real folder.
    script = f"import sys; sys.path[:] = {[str(tmp_path), *sys.path]!r}; import fastload"
    result = subprocess.run([sys.executable, "-S", "-c", script], capture_output=True, text=True)
    assert result.returncode == 1
    assert "compiled kernels are missing" in result.stderr.splitlines()[-1]
    assert "pip install -e ." in result.stderr.splitlines()[-1]
