"""TFRecord framing: find records, verify both checksums, and write frames."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from fastload._kernels.cursor cimport Cursor, cut, left, over, take
from fastload._kernels.native cimport fl_get_u32, fl_get_u64, fl_prefetch, fl_put_u32, fl_put_u64

cdef extern from "c/crc32c.h" nogil:
    bint fl_choose_crc()
    uint32_t fl_crc32c(uint32_t crc, const uint8_t* data, int64_t size)
    uint32_t fl_masked_crc32c(const uint8_t* data, int64_t size)

cdef enum:
    HEADER = 12
    FOOTER = 4
cdef uint64_t LONGEST = <uint64_t>1 << 31

USES_HARDWARE_CRC = fl_choose_crc()
LONGEST_PAYLOAD = LONGEST


def crc32c(const uint8_t[::1] data, uint32_t crc=0):
    cdef Cursor whole = over(data)
    with nogil:
        crc = fl_crc32c(crc, whole.at, left(&whole))
    return crc


def masked_crc32c(const uint8_t[::1] data):
    cdef Cursor whole = over(data)
    return fl_masked_crc32c(whole.at, left(&whole))


cdef inline int64_t frame_size(Cursor cursor) noexcept nogil:
    """The bytes that the record at `cursor` needs, as far as is known; 0 for a bad header."""
    cdef Cursor header
    if not take(&cursor, HEADER, &header):
        return HEADER
    if (fl_get_u64(header.at, 0) > LONGEST
            or fl_masked_crc32c(header.at, 8) != fl_get_u32(header.at, 2)):
        return 0
    return HEADER + fl_get_u64(header.at, 0) + FOOTER


def find_records(const uint8_t[::1] data, int64_t[::1] ends):
    """Fill `ends` for the whole records that `data` starts with.

    Return their number, and the bytes that the next one needs, which is 0 if it is damaged.
    """
    cdef Cursor frame, rest = over(data)
    cdef int64_t count = 0, size
    with nogil:
        size = frame_size(rest)
        while size and count < ends.shape[0] and take(&rest, size, &frame):
            ends[count] = data.shape[0] - left(&rest)
            count += 1
            # Each header is far from the last, but records tend to be alike in size.
            fl_prefetch(rest.at + min(4 * size, left(&rest)))
            size = frame_size(rest)
    return count, size


def find_header(const uint8_t[::1] data):
    """Return the first offset that holds a valid header, or that is too near the end to tell."""
    cdef Cursor skipped, rest = over(data)
    with nogil:
        while not frame_size(rest):
            take(&rest, 1, &skipped)
    return data.shape[0] - left(&rest)


def mend_header(const uint8_t[::1] data):
    """Return the size of a record whose header has one damaged byte, or 0 if it has more."""
    cdef uint8_t[12] trial
    cdef uint32_t difference
    cdef int place, byte
    cdef Cursor header, rest = over(data)
    if not take(&rest, HEADER, &header):
        return 0
    for place in range(8):
        memcpy(trial, header.at, HEADER)
        for byte in range(256 if place < 4 else 1):
            trial[place] = byte
            if frame_size(Cursor(&trial[0], &trial[0] + HEADER)):
                return HEADER + fl_get_u64(trial, 0) + FOOTER
    difference = fl_masked_crc32c(header.at, 8) ^ fl_get_u32(header.at, 2)
    for place in range(4):
        if not difference & ~(<uint32_t>0xff << 8 * place) and fl_get_u64(header.at, 0) <= LONGEST:
            return HEADER + fl_get_u64(header.at, 0) + FOOTER
    return 0


def open_frames(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends,
                int64_t[::1] payload_ends):
    """Fill in where each payload ends, or -1 where a checksum is wrong. Return how many are."""
    cdef Cursor frame, whole = over(data)
    cdef int64_t i, size, damaged = 0
    with nogil:
        for i in range(starts.shape[0]):
            size = frame_size(frame) if cut(whole, starts[i], ends[i], &frame) else 0
            if (size and size <= left(&frame)
                    and fl_masked_crc32c(frame.at + HEADER, size - HEADER - FOOTER)
                    == fl_get_u32(frame.at + size - FOOTER, 0)):
                payload_ends[i] = starts[i] + size - FOOTER
            else:
                payload_ends[i] = -1
                damaged += 1
    return damaged


def write_frames(const uint8_t[::1] payloads, const int64_t[::1] offsets, uint8_t[::1] out):
    """Frame each payloads[offsets[i]:offsets[i + 1]] into `out`, which has exactly the room."""
    cdef Cursor payload, frame, whole = over(payloads), room = over(out)
    cdef int64_t i, size
    cdef uint8_t* at
    with nogil:
        for i in range(offsets.shape[0] - 1):
            size = offsets[i + 1] - offsets[i]
            if not (cut(whole, offsets[i], offsets[i + 1], &payload)
                    and take(&room, HEADER + size + FOOTER, &frame)):
                raise ValueError("the offsets don't fit the payloads")
            at = <uint8_t*>frame.at
            fl_put_u64(at, 0, size)
            fl_put_u32(at, 2, fl_masked_crc32c(at, 8))
            memcpy(at + HEADER, payload.at, size)
            fl_put_u32(at + HEADER + size, 0, fl_masked_crc32c(payload.at, size))
