import numpy as np
from numpy.typing import NDArray

from fastload._kernels.origin import Origin

_Int64s = NDArray[np.int64]

BODY_PEEK: int
MOST_EXTENSIONS: int

def find_samples(data: object, ends: _Int64s) -> tuple[int, int]: ...
def diagnose(data: object) -> tuple[int, int, int, bool, bytes]: ...
def first_member(data: object) -> tuple[int, int, bytes]: ...
def find_header(data: object) -> int: ...
def read_headers(origin: Origin, buffer: object, offset: int) -> bool: ...
def list_members(
    data: object, starts: _Int64s, ends: _Int64s
) -> tuple[NDArray[np.uint8], _Int64s, _Int64s, _Int64s, list[bytes]] | None: ...
def choose(
    members: _Int64s, firsts: _Int64s, fields: _Int64s, choices: _Int64s, chosen: _Int64s
) -> _Int64s: ...
def first_bad_key(keys: object, offsets: _Int64s, before: object) -> int: ...
def write_members(
    out: NDArray[np.uint8] | None,
    places: _Int64s,
    keys: object,
    key_offsets: _Int64s,
    suffix: object,
    heads: NDArray[np.uint8],
    values: object,
    offsets: _Int64s,
) -> None: ...
