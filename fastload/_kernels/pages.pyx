"""Parquet's pages: where their strings lie. `_formats/parquet/in_place.py` has the layout."""

from numpy import empty, uint8

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from fastload._kernels.cursor cimport Cursor, cut, left, over, take, varint
from fastload._kernels.snappy cimport BLOCK, SLACK, Tag, inflate, read_number, read_tag
from fastload._kernels.thrift cimport Struct, read_member, read_struct

cdef enum:
    DATA_PAGE = 0
    DICTIONARY_PAGE = 2
    DATA_PAGE_V2 = 3
cdef enum:
    PLAIN = 0
    PLAIN_DICTIONARY = 2
    RLE = 3
    RLE_DICTIONARY = 8
cdef enum:
    # A copy of three bytes gives up to 64.
    GREATEST_RATIO = 22
    NOT_COMPRESSED = -1

# A row of the index.
cdef struct Value:
    int64_t position, length, stored_size, skip


cdef class Page:
    """The header at the start of `data`. `size` is 0 if it is cut off or makes no sense."""

    cdef readonly int64_t header_size, size, inflated_size, count
    cdef readonly object crc
    cdef readonly bint is_dictionary
    cdef int64_t kind, encoding, levels_size
    cdef bint compressed, usual_levels

    def __cinit__(self, const uint8_t[::1] data):
        cdef Cursor rest = over(data)
        cdef Struct page, detail
        if not read_struct(&rest, &page):
            return
        self.kind = page.numbers[1]
        self.is_dictionary = self.kind == DICTIONARY_PAGE
        self.compressed = self.usual_levels = True
        if self.kind == DATA_PAGE and read_member(&page, 5, &detail):
            self.encoding = detail.numbers[2]
            self.usual_levels = detail.numbers[3] == RLE
        elif self.kind == DICTIONARY_PAGE and read_member(&page, 7, &detail):
            self.encoding = PLAIN if detail.numbers[2] == PLAIN_DICTIONARY else detail.numbers[2]
        elif self.kind == DATA_PAGE_V2 and read_member(&page, 8, &detail):
            self.encoding = detail.numbers[4]
            self.levels_size = detail.numbers[5]
            self.usual_levels = detail.numbers[6] == 0
            self.compressed = detail.numbers[7] != 0
        else:
            return
        self.count = detail.numbers[1]
        self.inflated_size = page.numbers[2]
        if left(&page.bodies[4]):
            self.crc = page.numbers[4] & 0xFFFFFFFFU
        if (0 <= self.count < 1LL << 31 and 0 <= page.numbers[3] < 1LL << 31
                and 0 <= self.levels_size <= self.inflated_size < 1LL << 31):
            self.header_size = data.shape[0] - left(&rest)
            self.size = self.header_size + page.numbers[3]

    def index(self, const uint8_t[::1] body, int64_t position, bint snappy, int64_t greatest_level,
              const int64_t[:, ::1] dictionary, int64_t[:, ::1] index):
        """Fill in a row of `index` for each value, and return whether the page is proved sound.

        `body` lies at `position` of its file. A null's length is its level less the greatest.
        """
        cdef Cursor levels, values, tags, stored = over(body)
        cdef uint64_t claimed = 0
        cdef int64_t size = self.inflated_size - self.levels_size
        cdef uint8_t[::1] inflated = None
        cdef bint sound
        if index.shape[0] != self.count or index.shape[1] != 4 or dictionary.shape[1] != 4:
            raise ValueError("the index doesn't fit the page")
        if not self.count:
            return True
        if self.is_dictionary:
            greatest_level = 0
        if not take(&stored, self.levels_size, &levels) or greatest_level and not self.usual_levels:
            return False
        values = stored
        snappy = snappy and self.compressed and left(&stored)
        if snappy:
            if not varint(&stored, &claimed) or claimed != <uint64_t>size:
                return False
            if size > GREATEST_RATIO * left(&stored):
                return False
            inflated = empty(size + SLACK, uint8)
            values = Cursor(&inflated[0], &inflated[0] + size)
        elif size != left(&stored):
            return False
        position += body.shape[0] - left(&stored)
        cdef Value* rows = <Value*>&index[0, 0]
        cdef const Value* known = <const Value*>&dictionary[0, 0] if dictionary.shape[0] else NULL
        cdef const uint8_t* start = values.at
        with nogil:
            tags = stored
            sound = not snappy or inflate(&tags, &inflated[0], size) and ends_exactly(stored, size)
            if sound and greatest_level and self.kind == DATA_PAGE:
                sound = read_number(&values, 4, &size) and take(&values, size, &levels)
            sound = sound and mark_nulls(levels, greatest_level, rows, self.count)
            if sound and self.encoding == PLAIN:
                sound = find_plain(values, start, rows, self.count)
                if sound and snappy:
                    find_in_tags(stored, rows, self.count)
                move(rows, self.count, position)
            elif sound and self.encoding in (PLAIN_DICTIONARY, RLE_DICTIONARY):
                sound = look_up(values, known, dictionary.shape[0], rows, self.count)
            else:
                sound = False
        return sound


# Numbers of `width` bits, in runs that each either repeat one number or pack several.
cdef struct Hybrid:
    Cursor rest, packed
    int64_t width, repeated, remaining, bit
    bint is_packed


cdef inline Hybrid hybrid(Cursor data, int64_t width) noexcept nogil:
    return Hybrid(data, data, width, 0, 0, 0, False)


cdef inline bint next_number(Hybrid* runs, int64_t* number) noexcept nogil:
    cdef uint64_t header = 0
    cdef int64_t i
    if not runs.remaining:
        if not varint(&runs.rest, &header) or not 1 < header < 1ULL << 32:
            return False
        runs.remaining = header >> 1
        runs.is_packed = header & 1
        if runs.is_packed:
            # A last run may lack its padding.
            take(&runs.rest, min(runs.remaining * runs.width, left(&runs.rest)), &runs.packed)
            runs.remaining *= 8
            runs.bit = 0
        elif not read_number(&runs.rest, (runs.width + 7) // 8, &runs.repeated):
            return False
    runs.remaining -= 1
    if not runs.is_packed:
        number[0] = runs.repeated
        return True
    if runs.bit + runs.width > 8 * left(&runs.packed):
        return False
    number[0] = 0
    for i in range(runs.width):
        number[0] |= <int64_t>(runs.packed.at[runs.bit >> 3] >> (runs.bit & 7) & 1) << i
        runs.bit += 1
    return True


cdef bint mark_nulls(Cursor levels, int64_t greatest, Value* rows, int64_t count) noexcept nogil:
    cdef int64_t i, level = 0, width = 0
    while greatest >> width:
        width += 1
    cdef Hybrid runs = hybrid(levels, width)
    for i in range(count):
        if greatest and not (next_number(&runs, &level) and level <= greatest):
            return False
        rows[i] = Value(0, level - greatest, 0, NOT_COMPRESSED)
    return True


cdef bint find_plain(Cursor values, const uint8_t* start, Value* rows,
                     int64_t count) noexcept nogil:
    cdef Cursor text
    cdef int64_t i, length = 0
    for i in range(count):
        if rows[i].length < 0:
            continue
        if not (read_number(&values, 4, &length) and take(&values, length, &text)):
            return False
        rows[i] = Value(text.at - start, length, length, NOT_COMPRESSED)
    return True


cdef bint look_up(Cursor values, const Value* dictionary, int64_t known, Value* rows,
                  int64_t count) noexcept nogil:
    cdef int64_t i, number = 0, width = 0
    # A page of nulls may have nothing here.
    if read_number(&values, 1, &width) and width > 32:
        return False
    cdef Hybrid runs = hybrid(values, width)
    for i in range(count):
        if rows[i].length < 0:
            continue
        if not next_number(&runs, &number) or number >= known:
            return False
        rows[i] = dictionary[number]
    return True


cdef bint ends_exactly(Cursor tags, int64_t size) noexcept nogil:
    cdef Cursor literal
    cdef Tag tag
    while left(&tags):
        if not read_tag(&tags, &tag) or not (tag.distance or take(&tags, tag.size, &literal)):
            return False
        size -= tag.size
    return size == 0


cdef void find_in_tags(Cursor stored, Value* rows, int64_t count) noexcept nogil:
    """Turn positions in the inflated page into ranges of its tags, which are known to be sound."""
    cdef Cursor literal = stored, tags = stored
    cdef Tag tag = Tag(0, 0)
    # The tag gives the inflated bytes from `first` to `stop`.
    cdef int64_t i, start, end, first = 0, stop = 0, block = 0, own_block = 0, stored_end
    for i in range(count):
        if rows[i].length <= 0:
            continue
        start = rows[i].position
        end = start + rows[i].length
        own_block = block
        while stop < end:
            first = stop
            if first % BLOCK == 0:
                block = tags.at - stored.at
                if first <= start:
                    own_block = block
            read_tag(&tags, &tag)
            if not tag.distance:
                take(&tags, tag.size, &literal)
            stop += tag.size
        stored_end = tags.at - stored.at
        if not tag.distance:
            stored_end -= stop - end
        if not tag.distance and first <= start:
            rows[i].position = stored_end - rows[i].length
        else:
            rows[i] = Value(own_block, rows[i].length, stored_end - own_block, start % BLOCK)


cdef void move(Value* rows, int64_t count, int64_t distance) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        rows[i].position = rows[i].position + distance if rows[i].length > 0 else 0


def inflate_values(const uint8_t[::1] stored, const int64_t[::1] starts,
                   const int64_t[:, ::1] index, uint8_t[::1] out, const int64_t[::1] places):
    """Put the value whose tags are at each of `starts` at its place. Return a bad one, or -1."""
    cdef Cursor tags, target, whole = over(stored), room = over(out)
    cdef int64_t i, longest = 0, wrong = -1
    cdef Value value
    if not starts.shape[0] == index.shape[0] == places.shape[0] or index.shape[1] != 4:
        raise ValueError("the arrays differ in length")
    for i in range(index.shape[0]):
        longest = max(longest, min(index[i, 1], out.shape[0]))
    cdef uint8_t[::1] scratch = empty(BLOCK + longest + SLACK, uint8)
    with nogil:
        for i in range(index.shape[0]):
            value = (<const Value*>&index[i, 0])[0]
            if not (cut(whole, starts[i], <uint64_t>starts[i] + value.stored_size, &tags)
                    and cut(room, places[i], <uint64_t>places[i] + value.length, &target)
                    and 0 <= value.length and 0 <= value.skip < BLOCK
                    and inflate(&tags, &scratch[0], value.skip + value.length)):
                wrong = i
                break
            memcpy(<uint8_t*>target.at, &scratch[value.skip], value.length)
    return wrong
