"""JPEGs that are sound but unusual, that have lost data, or that take much memory or time."""

import io
import os
import re
import signal
import struct
import subprocess
import sys
import textwrap

import numpy as np
import PIL.Image
import pytest

import fastload as fl

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
OPTIONS = [{}, {"progressive": True}, {"restart_marker_blocks": 2}]
WHOLE = fl.Image(channels_last=True)
# The direct decoder is found through ctypes, which finds none of its functions on Windows.
HIDE_LIBRARY = "import ctypes; ctypes.CDLL.__getitem__ = lambda *_: ctypes.missing\n"


def encode(pixels=PIXELS, **options):
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def strings(*records):
    return fl.Strings(b"".join(records), np.cumsum([0, *map(len, records)]))


def decoded(*records):
    return fl.open(strings(*records), convert=WHOLE)[:]


def pillows(data):
    return np.asarray(PIL.Image.open(io.BytesIO(data)))


@pytest.fixture(params=["direct", "pillow"])
def decoder(request, monkeypatch):
    if request.param == "pillow":
        decoded(encode())
        (module,) = [m for n, m in sys.modules.items() if re.match(r"fastload.*\.libraries$", n)]
        monkeypatch.setattr(module, "jpeg_library", lambda: None)


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def blocky_jpeg(means, across, down, ids):
    """Channels of flat blocks. The first has `across` x `down` of them for each of the others'."""
    rows, columns = means.shape[1:]
    frame = struct.pack(">BHHB", 8, 8 * rows, 8 * columns, 3)
    frame += bytes([ids[0], across << 4 | down, 0, ids[1], 0x11, 0, ids[2], 0x11, 0])
    # A difference's size is coded as itself in four bits, and the only other code ends a block.
    tables = bytes([0, 0, 0, 0, 12, *[0] * 12, *range(12), 0x10, 1, *[0] * 15, 0])
    bits, previous = "", [0, 0, 0]
    for top in range(0, rows, down):
        for left in range(0, columns, across):
            blocks = [(0, mean) for mean in means[0, top : top + down, left : left + across].flat]
            for channel, mean in [*blocks, (1, means[1, top, left]), (2, means[2, top, left])]:
                change = int(mean) - previous[channel]
                previous[channel] = int(mean)
                size = abs(change).bit_length()
                value = change if change > 0 else change + (1 << size) - 1
                bits += f"{size:04b}" + (f"{value:0{size}b}" if size else "") + "0"
    bits += "1" * (-len(bits) % 8)
    coded = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    scan = bytes([3, ids[0], 0, ids[1], 0, ids[2], 0, 0, 63, 0])
    headers = [(0xDB, bytes([0, *[8] * 64])), (0xC0, frame), (0xC4, tables), (0xDA, scan)]
    return b"\xff\xd8" + b"".join(segment(*each) for each in headers) + coded + b"\xff\xd9"


@pytest.mark.parametrize(
    ("across", "down", "ids"),
    [(4, 2, b"\1\2\3"), (2, 4, b"\1\2\3"), (4, 1, b"\1\2\3"), (2, 1, b"RGB")],
)
def test_unusual_sampling_is_cropped_and_reduced_as_its_whole_pixels_are(across, down, ids):
    data = blocky_jpeg(np.random.default_rng(0).integers(-100, 100, (3, 24, 24)), across, down, ids)
    crop = fl.Image(12, crop="random-resized")
    encoded, whole = (
        next(iter(fl.open(source, convert=crop).batches(20, seed=0))).astype(int)
        for source in (strings(*[data] * 20), np.stack([pillows(data)] * 20))
    )
    assert abs(encoded - whole).max() <= 2


@pytest.mark.usefixtures("decoder")
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(
    "trailer", [bytes(500), b"\xff" * 500, b"made by a camera", b"x\xff\xe1\xf0y"]
)
def test_whole_jpeg_with_a_trailer_needs_no_end_marker(options, trailer):
    data = encode(**options)
    assert np.array_equal(decoded(data[:-2] + trailer)[0], pillows(data))


@pytest.mark.usefixtures("decoder")
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_cut_jpeg_that_is_padded_with_zeros_is_still_cut_off(options):
    data = encode(**options)
    for size in [*range(700, len(data) - 40, 97), *range(len(data) - 40, len(data) - 4)]:
        with pytest.raises(fl.FormatError, match="cut off"):
            decoded(data[:size] + bytes(9000))


def damaged_jpegs():
    plain, progressive, restarting = (encode(**options) for options in OPTIONS)
    scans = [found.start() for found in re.finditer(b"\xff\xda", progressive)]
    tables = [progressive.index(b"\xff\xc4", at) for at in scans[:2]]
    restarts = [found.start() for found in re.finditer(b"\xff[\xd0-\xd7]", restarting)]
    return {
        "end of the scan": plain[:-500] + plain[-2:],
        "first scan": progressive[: scans[0]] + progressive[tables[0] :],
        "second scan": progressive[: scans[1]] + progressive[tables[1] :],
        "end of the second scan": progressive[: tables[1] - 20] + progressive[tables[1] :],
        "a restart interval": restarting[: restarts[1]] + restarting[restarts[2] :],
        "end of a restart interval": restarting[: restarts[1] - 99] + restarting[restarts[1] :],
    }


@pytest.mark.usefixtures("decoder")
@pytest.mark.parametrize("lost", damaged_jpegs())
def test_jpeg_that_has_lost_data_is_an_error_and_verify_finds_it(tmp_path, lost):
    fl.save(path := tmp_path / "a.tar", {"jpg": [encode(), damaged_jpegs()[lost]]})
    with pytest.raises(fl.FormatError, match=r"record 1 .*can't be decoded"):
        fl.load(path, fields="jpg", convert=WHOLE)
    assert [problem.record for problem in fl.verify(path, images=True).problems] == [1]


@pytest.mark.usefixtures("decoder")
def test_jpeg_that_is_really_grey_is_accepted():
    records = [encode(np.full((20, 30, 3), 128, np.uint8), **options) for options in OPTIONS]
    assert (decoded(*records) == 128).all()


def empty_scans(side, count):
    """A grey progressive JPEG whose scans take few bytes, and a pass over the image each."""
    blocks = (side // 8) ** 2
    head = segment(0xDB, bytes([0, *[1] * 64]))
    head += segment(0xC2, struct.pack(">BHHBBBB", 8, side, side, 1, 1, 0x11, 0))
    head += segment(0xC4, bytes([0, 1, *[0] * 15, 0, 0x10, 1, *[0] * 15, 0xE0]))
    means = segment(0xDA, bytes([1, 1, 0, 0, 0, 0])) + bytes(blocks // 8)
    # Each 15 zero bits say that 16,384 blocks hold nothing.
    runs = bytes(-(-15 * (blocks >> 14) // 8))
    first, finer = (segment(0xDA, bytes([1, 1, 0, 1, 63, bits])) + runs for bits in (0x01, 0x10))
    return b"\xff\xd8" + head + means + (first + finer) * (count // 2) + b"\xff\xd9"


def run(code, path, hidden):
    code = "import sys, fastload as fl\n" + HIDE_LIBRARY * hidden + textwrap.dedent(code)
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.skipif(
    sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""), reason="limits memory"
)
@pytest.mark.parametrize("hidden", [False, True], ids=["direct", "pillow"])
def test_lack_of_memory_is_no_reason_to_skip_an_image(tmp_path, hidden):
    fl.save(path := tmp_path / "a.tar", {"jpg": [encode(), empty_scans(16_384, 2)]})
    code = """
        import resource
        options = dict(fields="jpg", convert=fl.Image(8), on_error="skip", threads=1)
        ds = fl.open(sys.argv[1], **options)
        ds[0]
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
        try:
            print(len(next(iter(ds.batches(2, prefetch=0)))))
        except MemoryError:
            print("no memory")
    """
    assert run(code, path, hidden) == "no memory"


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
@pytest.mark.parametrize("hidden", [False, True], ids=["direct", "pillow"])
def test_signal_handlers_run_all_through_a_slow_jpeg(tmp_path, hidden):
    """A handler runs once for all the signals that came while it couldn't, so its calls count."""
    fl.save(path := tmp_path / "a.tar", {"jpg": [encode(), empty_scans(8192, 498)]})
    code = """
        import signal
        ds = fl.open(sys.argv[1], fields="jpg", convert=fl.Image(8), threads=1)
        ds[0]
        calls = []
        def handler(*_):
            calls.append(1)
            if len(calls) == 10:
                raise KeyboardInterrupt
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
        try:
            ds[1]
        except KeyboardInterrupt:
            print("stopped")
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    """
    assert run(code, path, hidden) == "stopped"
