"""Telling a file that is something else than it was taken for, and saying what reads it.

Any bytes make valid tokens, so a format without a signature would read a wrapper as data. Each
signature here is therefore long enough that records don't spell it by chance.
"""

import re
import zlib

from fastload._storage.probe import HEAD, Probe

UNPACK = "Unpack it first with `{}`."
# Each is a pattern for the start of a file, what such a file is, and what to do with it.
SIGNATURES = [
    (rb"FEA1\0\0\0\0", "a file in Feather's first version", "pyarrow.feather reads it."),
    (
        rb"TNTIDX\0\0\x01\0{7}",
        "an index in fairseq's older format, TNTIDX",
        "Write the corpus again with `fairseq-preprocess --dataset-impl mmap`.",
    ),
    (rb"MATLAB 5\.0 MAT-file", "a MATLAB file", "scipy.io.loadmat reads it."),
    (rb"(?:.{512})?\x89HDF\r\n\x1a\n", "an HDF5 file", "h5py reads it."),
    (rb"SQLite format 3\0", "an SQLite database", "Python's sqlite3 reads it."),
    (rb"GGUF[\x01-\x03]\0\0\0", "a GGUF model", "The gguf package reads it."),
    (rb"Obj\x01.{1,4}avro\.", "an Avro file", "fastavro reads it."),
    (
        rb"PK\x03\x04.{22}.\0..[^\0]{0,255}/data\.pkl"
        rb"|\x80[\x02-\x05].{0,9}\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19",
        "a PyTorch file (.pt)",
        "torch.load reads it.",
    ),
    (
        rb"\x80[\x04\x05]\x95.{3}\0{5}[\x8c\]}(]"
        rb"|\x80[\x02\x03](?:[\]}]q\0\(?)?c(?:numpy|pandas|torch)\b",
        "a pickle",
        "pickle.load reads it, but runs any code in it.",
    ),
    (
        rb"\x93NUMPY[\x01-\x03]\0.{2,4}\{ ?['\"](?:descr|fortran_order|shape)",
        "an npy file",
        "Leave out format=, and its own header is used.",
    ),
    (
        rb"PK\x03\x04[\n-?].{3}[\0\x08\x09\x0c\x0e\]]\0.{16}[^\0]\0.[\0-\x03][^\0-\x1f]",
        "a ZIP archive",
        "If it is an npz, leave out format=. Otherwise unpack it first with `unzip`.",
    ),
    (rb".{257}ustar(?:\x0000|  \0)", "a tar archive", UNPACK.format("tar -xf")),
    (
        rb"\0\x05\x16\x07\0\x02\0\0Mac OS X",
        "a side file that macOS wrote",
        "The data is in the file whose name lacks the ._ in front.",
    ),
    (
        rb"\xef\xbf\xbdNUMPY[\x01-\x03]\0",
        "an npy file that was decoded as text",
        "Its data is lost; copy it again in binary mode.",
    ),
    (rb"7z\xbc\xaf'\x1c\0", "a 7-Zip archive", UNPACK.format("7z x")),
    (rb"Rar!\x1a\x07[\0\x01]", "a RAR archive", UNPACK.format("unrar x")),
    (rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0", "compressed with snappy", "python-snappy unpacks it."),
    (rb'\x04"M\x18[\x40-\x7d][\x40\x50\x60\x70]', "compressed with LZ4", UNPACK.format("lz4 -d")),
    (rb"\]\0\0..\xff{8}\0", "compressed with LZMA", UNPACK.format("unlzma")),
    (
        rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff[\xe0\xe1]..(?:JFIF|Exif)\0|RIFF.{4}WEBPVP8",
        "one encoded image",
        "Pillow reads it.",
    ),
]
SIGNED = re.compile(b"|".join(b"(%s)" % each[0] for each in SIGNATURES), re.DOTALL)
# Only the name gives these away.
SUFFIXES = {
    "snappy": "compressed with snappy. python-snappy unpacks it, or TensorFlow its own kind.",
    "br": f"compressed with Brotli. {UNPACK.format('brotli -d')}",
}
# What a failed download leaves behind.
FAILED_DOWNLOADS = re.compile(
    rb"(?P<lfs>version https://(git-lfs|hawser)\.github\.com/spec/)"
    rb"|(\xef\xbb\xbf)?\s*<(!doctype html|html[ >]|head>|\?xml )"
    rb"|(?P<reply>([45]\d\d:? (- )?[a-z]{3}|(entry |file |page |repository |revision )?not found"
    rb"|forbidden\s*$|unauthorized\s*$|access (denied|to (model|dataset) )|invalid username or"
    rb"|found\. redirecting|too many requests|bad gateway|internal server error"
    rb'|\{\s*"(error|message|detail)"\s*:(?![\s\S]*\}\s*\n\s*\{))[ -~\s]{0,500}\Z)',
    re.IGNORECASE,
)
TEXT = re.compile(rb"(?:[ -~\t\r\n]|[\xc2-\xf4][\x80-\xbf]{0,3}){4,}|\xff\xfe(?:[ -~\t\r\n]\0)+")


def failed_download(head: bytes) -> str | None:
    match = FAILED_DOWNLOADS.match(head)
    if not match:
        return None
    if match["lfs"]:
        return "this is a Git LFS pointer, not the data. Run `git lfs pull` to fetch that."
    if match["reply"]:
        text = head.decode().strip()[:80]
        return f"this is a server's reply in text, {text!r}, not data. The download failed."
    return "this is an HTML or XML page, not data. The download got an error or a login page."


def by_signature(head: bytes) -> str | None:
    match = SIGNED.match(head)
    if not match or not match.lastindex:
        return None
    _, what, advice = SIGNATURES[match.lastindex - 1]
    return f"this is {what}. {advice}"


def by_name(probe: Probe) -> str | None:
    what = SUFFIXES.get((probe.source.path or "").rpartition(".")[2].lower())
    return what and f"by its name, this is {what}"


def by_looks(probe: Probe) -> str | None:
    """Evidence that is too weak to refuse a file, but explains one that no format fits."""
    # TensorFlow and Hadoop frame snappy with big-endian sizes, and no signature.
    starts = (at for at in (0, 4) if at + 4 < (probe.size or 0))
    if any(at + 4 + int.from_bytes(probe.head[at : at + 4]) == probe.size for at in starts):
        return f"it seems to be {SUFFIXES['snappy']} If not, say what it is with format=."
    if len(probe.head) >= HEAD and not any(probe.head):
        return (
            "it starts with nothing but zeros, as an unfinished download or copy does. If they are "
            "data, say what it is with format=Layout(...)."
        )
    if not TEXT.fullmatch(probe.head):
        return None
    if re.match(rb"\xff\xfe(\s\0)*[{\[]\0", probe.head):
        return "this is JSON in UTF-16. Save it as UTF-8."
    if re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", probe.head):
        return (
            "this text is JSON, but it holds no records: those are an object on each line, or one "
            'array of objects. json.load reads it; format="jsonl" reads one line as one record.'
        )
    return (
        "this is text, and not JSON Lines. numpy.loadtxt or pandas reads CSV; "
        'format=Layout("u1") gives the bytes.'
    )


def only_starts_compressed(probe: Probe, inflated: Probe, codec: str) -> bool:
    """Whether a file that has a codec's magic is plain data, and not a damaged stream."""
    if inflated.head or not inflated.failure:
        return False
    head = probe.head[:HEAD]
    # gzip's level and system are few of the possible bytes, and have no effect on inflating.
    if codec == "gzip" and len(head) >= 10:
        level, system = head[8:10]
        if level not in (0, 2, 4) or 20 <= system < 255:
            return True
    # What has been compressed doesn't shrink again.
    return len(head) >= 128 and len(zlib.compress(head)) < 0.9 * len(head)
