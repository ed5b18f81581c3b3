# Reading one tar member's headers: ustar, GNU or PAX. _formats/webdataset/tar.py describes them.

from libc.stdint cimport int8_t, int64_t, uint8_t
from libc.string cimport memchr, memcmp, memcpy

from fastload._kernels.cursor cimport Cursor, cut, left, take


cdef enum:
    BLOCK = 512
    # Where a header's fields start.
    SIZE_AT = 124
    CHECKSUM_AT = 148
    TYPE_AT = 156
    MAGIC_AT = 257
    PREFIX_AT = 345
    LONGEST_NAME = 100
    LONGEST_PREFIX = 155
    MOST_EXTENDED = 8
    LONGEST_EXTENDED = 16 << 20

# What `read_entry` found. Those from BAD_CHECKSUM on are damage.
cdef enum:
    FOUND, INCOMPLETE, MARKER, BAD_CHECKSUM, BAD_SIZE, BAD_EXTENDED, BLANK

cdef struct Entry:
    Cursor key, extension  # the key is empty if the member belongs to no sample
    int64_t header         # where the last header that was reached starts
    int64_t size           # of the body, which follows that header
    int64_t span           # the whole member with its padding, or what an incomplete one needs
    bint is_hollow         # a link or a sparse file, whose body is not its content
    bint is_extended       # the last header says something about the next
    uint8_t[256] joined    # a ustar path, whose two parts lie apart in the header


cdef inline int64_t padded(int64_t size) noexcept nogil:
    return (size + BLOCK - 1) // BLOCK * BLOCK


cdef inline bint same(Cursor a, Cursor b) noexcept nogil:
    return left(&a) == left(&b) and not memcmp(a.at, b.at, left(&a))


cdef inline bint starts_with(Cursor text, const char* start, int64_t size) noexcept nogil:
    return left(&text) >= size and not memcmp(text.at, start, size)


cdef inline Cursor up_to(const uint8_t* at, int64_t most, uint8_t stop) noexcept nogil:
    cdef const uint8_t* end = <const uint8_t*>memchr(at, stop, most)
    if not end:
        end = at + most
    return Cursor(at, end)


cdef inline int64_t digits(Cursor* text, int base) noexcept nogil:
    """Read a number. It is -1 if there is none, or if no file could be that large."""
    cdef int64_t value = -1
    while left(text) and c"0" <= text.at[0] < c"0" + base:
        if value >> 56 > 0:
            return -1
        value = max(value, 0) * base + (text.at[0] - c"0")
        text.at += 1
    return value


cdef inline int64_t number_at(const uint8_t* at, int64_t width) noexcept nogil:
    """A header's number, in octal or in base 256; -1 if it is neither."""
    cdef Cursor text = up_to(at, width, 0)
    cdef int64_t k, value = 0
    if at[0] == 0x80:
        for k in range(1, width):
            if value >> 52:
                return -1
            value = value << 8 | at[k]
        return value
    while left(&text) and text.at[0] == c" ":
        text.at += 1
    value = digits(&text, 8) if left(&text) else 0
    while left(&text) and text.at[0] == c" ":
        text.at += 1
    return -1 if left(&text) else value


cdef inline int checksum(const uint8_t* header) noexcept nogil:
    """The sum of a header's bytes, with those of the checksum itself counted as spaces."""
    cdef int k, total = 8 * c" "
    for k in range(BLOCK):
        total += header[k]
    for k in range(CHECKSUM_AT, CHECKSUM_AT + 8):
        total -= header[k]
    return total


cdef inline bint is_header(const uint8_t* header) noexcept nogil:
    cdef int64_t k, stored = number_at(header + CHECKSUM_AT, 8), total
    if stored <= 0:
        return False
    total = checksum(header)
    if total == stored:
        return True
    # Some old writers add up signed bytes.
    for k in range(BLOCK):
        total -= 256 * (<int8_t>header[k] < 0)
    return total == stored


cdef inline bint is_blank(const uint8_t* block) noexcept nogil:
    return not block[0] and not memcmp(block, block + 1, BLOCK - 1)


cdef inline bint read_pax(Cursor body, Cursor* path, int64_t* size, bint* sparse) noexcept nogil:
    """Read lines of the form "LENGTH NAME=VALUE", where the length counts the whole line."""
    cdef Cursor line
    cdef int64_t length
    while left(&body) and body.at[0]:
        line = body
        length = digits(&line, 10)
        if length < line.at - body.at + 3 or not take(&body, length, &line):
            return False
        digits(&line, 10)
        line.end -= 1
        if line.at[0] != c" " or line.end[0] != c"\n" or not memchr(line.at, c"=", left(&line)):
            return False
        if starts_with(line, " path=", 6):
            path[0] = Cursor(line.at + 6, line.end)
        elif starts_with(line, " size=", 6):
            line.at += 6
            size[0] = digits(&line, 10)
            if size[0] < 0 or left(&line):
                return False
        elif starts_with(line, " GNU.sparse.", 12):
            sparse[0] = True
    return True


cdef inline bint is_metadata(Cursor path) noexcept nogil:
    """Whether a path starts with a name such as `__meta__`, which webdataset keeps for itself."""
    if starts_with(path, "./", 2):
        path.at += 2
    if not starts_with(path, "__", 2):
        return False
    path = up_to(path.at, left(&path), c"/")
    return left(&path) >= 4 and not memcmp(path.end - 2, "__", 2)


cdef inline void name_entry(Entry* entry, const uint8_t* header, Cursor path) noexcept nogil:
    """Split `path`, or if that is empty the header's own, at the first dot of its base name."""
    cdef Cursor base, stem, prefix = Cursor(header, header)
    if not left(&path):
        path = up_to(header, LONGEST_NAME, 0)
        # GNU's magic differs in its last byte, and its headers hold times in place of a prefix.
        if not memcmp(header + MAGIC_AT, "ustar", 6):
            prefix = up_to(header + PREFIX_AT, LONGEST_PREFIX, 0)
    if is_metadata(prefix if left(&prefix) else path):
        return
    base = Cursor(path.end, path.end)
    while base.at > path.at and (base.at - 1)[0] != c"/":
        base.at -= 1
    stem = up_to(base.at, left(&base), c".")
    if not 0 < left(&stem) < left(&base):
        return
    entry.key, entry.extension = Cursor(path.at, stem.end), Cursor(stem.end + 1, path.end)
    if left(&prefix):
        memcpy(entry.joined, prefix.at, left(&prefix))
        entry.joined[left(&prefix)] = c"/"
        memcpy(&entry.joined[left(&prefix) + 1], path.at, left(&entry.key))
        entry.key = Cursor(
            &entry.joined[0], &entry.joined[0] + left(&prefix) + 1 + left(&entry.key))


cdef inline int read_entry(Cursor data, Entry* entry) noexcept nogil:
    """Read the member that `data` starts with. Its body needn't be there."""
    cdef Cursor block, body, path = Cursor(data.at, data.at)
    cdef int64_t extended = 0, pax_size = -1
    cdef uint8_t kind = 0
    entry.key, entry.span, entry.is_hollow, entry.is_extended = path, 0, False, False
    while True:
        entry.header, entry.span = entry.span, entry.span + BLOCK
        if not cut(data, entry.header, entry.span, &block):
            return INCOMPLETE
        kind, entry.size = block.at[TYPE_AT], number_at(block.at + SIZE_AT, 12)
        entry.is_extended = kind in b"xXLK"
        if is_blank(block.at):
            entry.span += BLOCK
            if not cut(data, entry.header + BLOCK, entry.span, &block):
                return INCOMPLETE
            return MARKER if is_blank(block.at) and not extended else BLANK
        if not is_header(block.at):
            # The name may be right all the same, and then it says which sample is hurt.
            if not entry.is_extended:
                name_entry(entry, block.at, path)
            return BAD_CHECKSUM
        if not entry.is_extended:
            break
        extended += 1
        if not 0 <= entry.size <= LONGEST_EXTENDED or extended > MOST_EXTENDED:
            return BAD_EXTENDED
        entry.span += padded(entry.size)
        if not cut(data, entry.header + BLOCK, entry.span, &body):
            return INCOMPLETE
        body.end = body.at + entry.size
        if kind == c"L":
            path = up_to(body.at, entry.size, 0)
        elif kind != c"K" and not read_pax(body, &path, &pax_size, &entry.is_hollow):
            return BAD_EXTENDED

    entry.is_hollow |= kind in b"12SM"
    if entry.is_hollow or kind in b"\x0007":
        name_entry(entry, block.at, path)
    if pax_size >= 0:
        entry.size = pax_size
    if entry.size < 0:
        return BAD_SIZE
    # Links, devices and folders have no body, whatever their size says.
    if c"1" <= kind <= c"6":
        entry.size = 0
    entry.span += padded(entry.size)
    return FOUND
