"""numpy's archive: a ZIP file whose members are npy files, stored or compressed.

A member `name.npy` becomes the field `name`. Members may differ in length, which matters only to
`rows=` and `open`. Each member's checksum is verified when it is read. Members that are no
arrays, such as notes in JSON, are left out.
"""

from collections.abc import Iterable
from typing import BinaryIO

from fastload._core.source import ByteSource
from fastload._formats import npy
from fastload._formats.format import Batch, Fit, Format
from fastload._formats.readers.fixed import FixedReader
from fastload._formats.transposing import by_column
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard, Unreadable
from fastload._values.errors import FormatError


def _sniff(probe: Probe) -> Fit:
    return Fit.CERTAIN if probe.head[:4] in (b"PK\3\4", b"PK\5\6") else Fit.NO


def _describe(probe: Probe) -> list[FixedShard | Unreadable]:
    from fastload._storage.archive import members

    descriptions: list[FixedShard | Unreadable] = []
    others = []
    for name, member in members(probe.seekable()).items():
        # macOS adds these to what it zips or copies.
        if name.startswith("__MACOSX/") or _is_apple_double(name, member):
            continue
        inner = Probe(member)
        if not (name.endswith(".npy") or inner.head.startswith(npy.MAGIC) or inner.failure):
            others.append(name)
            continue
        name = name.removesuffix(".npy")
        try:
            descriptions += npy.describe(inner, name)
        except FormatError as error:
            descriptions.append(Unreadable(name, inner.failure or error))
    if any(name.endswith("/data.pkl") for name in others):
        raise probe.source.error("this is a PyTorch file (.pt). torch.load reads it.")
    if others and not descriptions:
        more = " and more" if len(others) > 1 else ""
        raise probe.source.error(
            f"this is a ZIP archive of {others[0]!r:.80}{more}, with no npy member. "
            "Unpack it first with `unzip`."
        )
    return descriptions


def _is_apple_double(name: str, member: ByteSource) -> bool:
    return "/._" in f"/{name}" and member.peek(4)[0] == b"\0\5\x16\7"


def _write(file: BinaryIO, batches: Iterable[Batch]) -> None:
    import zipfile

    with by_column(batches) as columns, zipfile.ZipFile(file, "w") as archive:
        for name, (dtype, shape, pieces) in columns.items():
            if name is not None and ("\0" in name or "\\" in name):
                raise ValueError(f"a ZIP member can't be called {name!r}")
            name = "arr_0" if name is None else name
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(npy.header(dtype, shape))
                member.writelines(pieces)


FORMATS = [
    Format(
        "npz",
        r"\.npz$",
        _sniff,
        FixedReader(_describe),
        _write,
        has_signature=True,
        holds_any_arrays=True,
    )
]
