"""Parquet's row groups: their entries in the footer, and their columns as records."""

from numpy import empty, int64

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from fastload._kernels.cursor cimport Cursor, left, over
from fastload._kernels.thrift cimport STRUCT, Struct, list_header, read_member, read_struct

cdef extern from "c/transpose.h" nogil:
    void fl_spread_four(char* records, int64_t stride, const char** columns, int64_t count)

cdef enum:
    # So many bytes of records stay in the first-level cache while each column is added to them.
    TILE = 16 << 10

# What the footer says of one column of one row group. An unknown number is -1.
cdef struct ColumnChunk:
    int64_t start, size, inflated_size, values, nulls, codec

CHUNK = [(name, int64) for name in ("start", "size", "inflated_size", "values", "nulls", "codec")]


def find_groups(const uint8_t[::1] footer):
    """Where the list of row groups starts, where its entries do, their number and their end.

    Last comes the number of rows that the file claims. The result is None for a damaged footer.
    """
    cdef Cursor groups, whole = over(footer), rest = whole
    cdef Struct file
    cdef uint64_t count = 0
    cdef int kind = 0
    cdef bint sound
    with nogil:
        sound = read_struct(&rest, &file)
    groups = file.bodies[4]
    if not (sound and list_header(&groups, &count, &kind)) or count > <uint64_t>left(&groups):
        return None
    if count and kind != STRUCT:
        return None
    start = file.bodies[4].at - whole.at
    return start, groups.at - whole.at, count, groups.end - whole.at, file.numbers[3]


def read_groups(const uint8_t[::1] entries, int64_t count, int64_t columns):
    """Each entry's end, rows and chunks, or None if one is damaged or has other columns."""
    cdef Cursor rest = over(entries)
    cdef Struct group
    cdef int64_t k
    cdef bint sound = True
    if count * max(1, columns) > entries.shape[0]:
        return None
    facts, chunks = empty((2, count), int64), empty((count, columns), CHUNK)
    cdef int64_t[:, ::1] found = facts
    cdef int64_t[::1] numbers = chunks.reshape(-1).view(int64)
    cdef ColumnChunk* out = <ColumnChunk*>&numbers[0] if numbers.shape[0] else NULL
    with nogil:
        for k in range(count):
            sound = read_struct(&rest, &group) and read_chunks(group.bodies[1], out, k, columns)
            if not sound:
                break
            found[0, k] = entries.shape[0] - left(&rest)
            found[1, k] = group.numbers[3]
    return (facts[0], facts[1], chunks) if sound else None


cdef bint read_chunks(Cursor chunks, ColumnChunk* out, int64_t group,
                      int64_t columns) noexcept nogil:
    cdef Struct chunk, facts, statistics
    cdef uint64_t count = 0
    cdef int64_t k, start
    cdef int kind = 0
    if not list_header(&chunks, &count, &kind) or count != <uint64_t>columns:
        return False
    for k in range(group * columns, (group + 1) * columns):
        if not (read_struct(&chunks, &chunk) and read_member(&chunk, 3, &facts)):
            return False
        read_member(&facts, 12, &statistics)
        # Some writers leave the dictionary's offset unset or 0, and start the data with that page.
        start = facts.numbers[11] if 0 < facts.numbers[11] < facts.numbers[9] else facts.numbers[9]
        out[k] = ColumnChunk(start, facts.numbers[7], facts.numbers[6], facts.numbers[5],
                             statistics.numbers[3], facts.numbers[4])
    return True


def interleave(list columns, uint8_t[:, ::1] records):
    """Make each record of a row from each column. A column is contiguous bytes, by row."""
    cdef const uint8_t[:, ::1] column
    # Each column's address, and the size of its rows.
    cdef int64_t[:, ::1] parts = empty((len(columns), 2), int64)
    cdef int64_t k, size, offset = 0, first = 0
    cdef int64_t count = records.shape[0], stride = records.shape[1]
    for k in range(len(columns)):
        column = columns[k]
        offset += column.shape[1]
        if column.shape[0] != count or offset > stride:
            raise ValueError("the columns don't fit the records")
        parts[k, 0] = <int64_t><size_t>&column[0, 0] if count and column.shape[1] else 0
        parts[k, 1] = column.shape[1]
    with nogil:
        while stride and first < count:
            size = min(count - first, TILE // stride + 1)
            fill_tile(<char*>&records[first, 0], stride, parts, first, size)
            first += size


cdef inline void fill_tile(char* records, int64_t stride, int64_t[:, ::1] parts, int64_t first,
                           int64_t count) noexcept nogil:
    cdef const char* columns[4]
    cdef int64_t j, size, k = 0
    while k < parts.shape[0]:
        j = 0
        while j < 4 and k + j < parts.shape[0] and parts[k + j, 1] == 4:
            columns[j] = <const char*><size_t>parts[k + j, 0] + 4 * first
            j += 1
        if j == 4:
            fl_spread_four(records, stride, columns, count)
            records += 16
            k += 4
            continue
        size = parts[k, 1]
        if size:
            spread(<const char*><size_t>parts[k, 0] + first * size, size, records, stride, count)
        records += size
        k += 1


cdef inline void spread(const char* items, int64_t size, char* out, int64_t stride,
                        int64_t count) noexcept nogil:
    cdef int64_t i
    if size == 4:
        for i in range(count):
            memcpy(out + i * stride, items + 4 * i, 4)
    elif size == 8:
        for i in range(count):
            memcpy(out + i * stride, items + 8 * i, 8)
    else:
        for i in range(count):
            memcpy(out + i * stride, items + size * i, size)
