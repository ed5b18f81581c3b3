"""The token shards of llm.c and modded-nanogpt.

A header of 256 little-endian int32s starts with a magic number, a version and the number of tokens.
The tokens follow: uint16 for GPT-2's magic, and uint32 for Llama 3's.
"""

import struct

import numpy as np

from fastload._formats.format import Fit, Format
from fastload._formats.npy import array_record
from fastload._formats.readers.fixed import FixedReader
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard

HEADER_SIZE = 1024
DTYPES = {struct.pack("<ii", 20240520, 1): "<u2", struct.pack("<ii", 20240801, 7): "<u4"}


def _sniff(probe: Probe) -> Fit:
    return Fit.CERTAIN if probe.head[:8] in DTYPES else Fit.NO


def _describe(probe: Probe) -> list[FixedShard]:
    header = probe.header(HEADER_SIZE, "the header")
    magic, version, count = struct.unpack_from("<iiI", header)
    if header[:8] not in DTYPES:
        raise probe.source.error(
            f"an llm.c shard starts with 20240520 and 1, or 20240801 and 7, not {magic} and "
            f"{version}. It is damaged, or another format.",
            offset=0,
        )
    record = array_record(None, np.dtype(DTYPES[header[:8]]), (), False)
    return [FixedShard(probe.source, record, HEADER_SIZE, count)]


FORMATS = [Format("llmc", "", _sniff, FixedReader(_describe), has_signature=True)]
