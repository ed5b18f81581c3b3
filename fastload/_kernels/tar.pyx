"""Tar files of samples: finding them, listing their members, and writing members."""

from os import urandom

from numpy import empty, frombuffer, int64, uint8

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcpy, memset

from fastload._kernels.cursor cimport Cursor, cut, left, over, take
from fastload._kernels.keys cimport MOST_KEYS, TOO_MANY, Keys, find, release
from fastload._kernels.origin cimport Descriptor, Origin, hint_for
from fastload._kernels.system cimport fl_read_at
from fastload._kernels.tar_header cimport (
    BAD_CHECKSUM, BLOCK, CHECKSUM_AT, FOUND, INCOMPLETE, LONGEST_NAME, MAGIC_AT, MARKER, SIZE_AT,
    TYPE_AT, Entry, checksum, is_header, is_metadata, padded, read_entry, same)
from fastload._kernels.vector cimport Vector, push, reserve

cdef enum:
    # `read_headers` brings this much of each body too, which is enough to check a number or npy.
    PEEK = 1024
    # Its reads grow from the first of these sizes to the second while they pass over little.
    SHORTEST_READ = 8 << 10
    LONGEST_READ = 256 << 10

BODY_PEEK = PEEK
MOST_EXTENSIONS = MOST_KEYS
cdef int64_t SEED = int.from_bytes(urandom(7), "little")


cdef struct Sample:
    Entry first  # its first member that has a key
    Entry next   # the member at which the walk stopped,
    int64_t at   # and where that starts
    int64_t end  # of the last member so far that has the key; 0 before the first


cdef inline void begin(Sample* sample) noexcept nogil:
    sample.at = sample.end = sample.next.span = 0


cdef inline bint advance(Cursor data, Sample* sample, int* status) noexcept nogil:
    """Make `next` the sample's next member. If there is none, `status` says what is there."""
    cdef Cursor rest
    while True:
        sample.at += sample.next.span
        rest = Cursor(data.at + sample.at, data.end)
        status[0] = read_entry(rest, &sample.next)
        if status[0] != FOUND or is_another(sample):
            return False
        if sample.next.span > left(&rest):
            status[0] = INCOMPLETE
            return False
        if left(&sample.next.key):
            if not sample.end:
                sample.first = sample.next
                if sample.next.key.at == &sample.next.joined[0]:
                    sample.first.key.at = &sample.first.joined[0]
                    sample.first.key.end = sample.first.key.at + left(&sample.next.key)
            sample.end = sample.at + sample.next.span
            return True


cdef inline bint is_another(const Sample* sample) noexcept nogil:
    return sample.end and left(&sample.next.key) and not same(sample.next.key, sample.first.key)


cdef inline bint is_hurt(const Sample* sample, int status) noexcept nogil:
    """Whether the walk stopped at a damaged header that still bears the sample's key."""
    return status >= BAD_CHECKSUM and same(sample.next.key, sample.first.key)


cdef inline int walk(Cursor data, Sample* sample) noexcept nogil:
    cdef int status = FOUND
    begin(sample)
    while advance(data, sample, &status):
        pass
    return status


cdef bytes copied(Cursor text):
    return PyBytes_FromStringAndSize(<const char*>text.at, left(&text))


def find_samples(const uint8_t[::1] data, int64_t[::1] ends):
    """As `Framing.find`. A sample is whole only once the header after it has been seen."""
    cdef Cursor rest = over(data)
    cdef Sample sample
    cdef int64_t count = 0, needed = 1
    cdef int status
    with nogil:
        while count < ends.shape[0]:
            status = walk(rest, &sample)
            if status == INCOMPLETE or not sample.end or is_hurt(&sample, status):
                needed = -1 if status == MARKER else 0
                if status == INCOMPLETE:
                    needed = sample.at + sample.next.span
                break
            rest.at += sample.end
            ends[count] = data.shape[0] - left(&rest)
            count += 1
    return count, needed


def diagnose(const uint8_t[::1] data):
    """Walk the sample that `data` starts with, and describe the header that stops the walk.

    Return its status, its place, its body's size, whether it is an extended one, and the key.
    """
    cdef Sample sample
    cdef int status = walk(over(data), &sample)
    cdef Entry* last = &sample.next
    key = copied(sample.first.key if sample.end else last.key)
    return status, sample.at + last.header, last.size, last.is_extended, key


def first_member(const uint8_t[::1] data):
    """Return the status, the bytes taken or needed, and the key of the first member."""
    cdef Entry entry
    cdef int status = read_entry(over(data), &entry)
    return status, entry.span, copied(entry.key)


def find_header(const uint8_t[::1] data):
    """Return the offset of the first block that is a header, or that isn't all there."""
    cdef Cursor block, rest = over(data)
    with nogil:
        while left(&rest) >= BLOCK and not is_header(rest.at):
            take(&rest, BLOCK, &block)
    return data.shape[0] - left(&rest)


def read_headers(Origin origin, uint8_t[::1] buffer, int64_t offset):
    """Fill only the headers' places in `buffer`, and return whether the next call may do so too.

    From damage or the end marker on, every byte is read.
    """
    cdef Descriptor file = origin.inode.opened(hint_for(False))
    cdef Entry entry
    cdef int64_t size = buffer.shape[0], at = 0, have = 0, wanted, step = SHORTEST_READ
    cdef int status = FOUND
    cdef bint intact = True
    with nogil:
        while at < size and intact:
            if at - have > SHORTEST_READ:
                step = SHORTEST_READ
            have = max(have, at)
            status = read_entry(Cursor(&buffer[0] + at, &buffer[0] + have), &entry)
            wanted = entry.header + BLOCK + min(entry.size, PEEK) if status == FOUND else entry.span
            wanted = min(at + wanted, size) if status in (FOUND, INCOMPLETE) else size
            if wanted > have:
                wanted = min(max(wanted, have + step), size) - have
                intact = fl_read_at(
                    file.handle, <char*>&buffer[have], wanted, origin.base + offset + have
                ) == wanted
                have, step = have + wanted, min(2 * step, LONGEST_READ)
            elif status == FOUND:
                at += entry.span
            else:
                break
        intact = intact and origin.inode.unchanged(file.handle)
    if not intact:
        # The usual read knows what to say about a file that has failed or changed.
        origin.readinto(buffer, offset)
    return intact and status in (FOUND, INCOMPLETE)


cdef object taken(Vector* vector, dtype):
    if not vector.size:
        return empty(0, dtype)
    return frombuffer(copied(Cursor(vector.data, vector.data + vector.size)), dtype)


def list_members(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends):
    """Return the fields of a `Listing`, or None if there are too many extensions."""
    counts = empty((2, starts.shape[0] + 1), int64)
    cdef int64_t[:, ::1] offsets = counts
    cdef Cursor frame, whole = over(data)
    cdef Sample sample
    cdef Vector keys = Vector(NULL, 0, 0), members = Vector(NULL, 0, 0)
    cdef Keys table
    cdef int64_t i, position, extension = 0
    cdef int status = FOUND
    cdef bint room = True
    memset(&table, 0, sizeof(table))
    table.seed = SEED
    try:
        with nogil:
            offsets[0, 0] = offsets[1, 0] = 0
            for i in range(starts.shape[0]):
                begin(&sample)
                if not cut(whole, starts[i], ends[i], &frame):
                    frame = Cursor(whole.at, whole.at)
                while room and advance(frame, &sample, &status):
                    extension = find(&table, sample.next.extension, False, 0)
                    position = starts[i] + sample.at + sample.next.header + BLOCK
                    room = (extension >= 0 and push(&members, extension)
                            and push(&members, -1 if sample.next.is_hollow else position)
                            and push(&members, sample.next.size))
                if sample.end and room:
                    room = reserve(&keys, left(&sample.first.key))
                    if room:
                        memcpy(keys.data + keys.size, sample.first.key.at, left(&sample.first.key))
                        keys.size += left(&sample.first.key)
                    if is_hurt(&sample, status):
                        members.size = 24 * offsets[1, i]
                offsets[0, i + 1], offsets[1, i + 1] = keys.size, members.size // 24
        if extension == TOO_MANY:
            return None
        if not room:
            raise MemoryError
        extensions = [copied(table.keys[i].name) for i in range(table.count)]
        return (taken(&keys, uint8), counts[0], taken(&members, int64).reshape(-1, 3), counts[1],
                extensions)
    finally:
        free(keys.data)
        free(members.data)
        release(&table)


def choose(const int64_t[:, ::1] members, const int64_t[::1] firsts, const int64_t[::1] fields,
           const int64_t[:, ::1] choices, int64_t[:, ::1] chosen):
    """Fill in the member that each column takes from each sample, or -1 if there is none.

    `fields` gives each extension the number of one that stands for its field. A column has a row of
    `choices`, with such numbers or -1. Return for each sample a member that repeats a field, or -1.
    """
    repeats, latest = empty(chosen.shape[1], int64), empty(fields.shape[0], int64)
    latest.fill(-1)
    cdef int64_t[::1] repeated = repeats, last = latest
    cdef int64_t i, k, column, field
    with nogil:
        for i in range(chosen.shape[1]):
            repeated[i] = -1
            for k in range(firsts[i], firsts[i + 1]):
                field = fields[members[k, 0]]
                if last[field] >= firsts[i]:
                    repeated[i] = k
                last[field] = k
            for column in range(chosen.shape[0]):
                chosen[column, i] = -1
                for k in range(choices.shape[1]):
                    field = choices[column, k]
                    if field >= 0 and last[field] >= firsts[i]:
                        chosen[column, i] = last[field]
                        break
    return repeats


def first_bad_key(const uint8_t[::1] keys, const int64_t[::1] offsets, const uint8_t[::1] before):
    """Return the first key that wouldn't be read back as that of a new sample, or -1."""
    cdef Cursor key, previous = over(before), whole = over(keys)
    cdef const uint8_t* base
    cdef int64_t i, bad = -1
    with nogil:
        for i in range(offsets.shape[0] - 1):
            if not cut(whole, offsets[i], offsets[i + 1], &key):
                key = previous
            base = key.end
            while base > key.at and (base - 1)[0] != c"/":
                base -= 1
            if (base == key.end or memchr(base, c".", key.end - base)
                    or memchr(key.at, 0, left(&key)) or same(key, previous)
                    or is_metadata(Cursor(key.at, base))):
                bad = i
                break
            previous = key
    return bad


cdef inline void put_digits(uint8_t* at, int count, int64_t value, int bits) noexcept nogil:
    while count:
        count -= 1
        at[count] = (value & ((1 << bits) - 1)) + (c"0" if bits == 3 else 0)
        value >>= bits


cdef inline void finish_header(uint8_t* header, uint8_t kind, int64_t size) noexcept nogil:
    """Fill in all but the name. The owner and the time are 0, so equal data gives equal files."""
    memcpy(header + LONGEST_NAME, b"0000644\x000000000\x000000000", 24)
    if size >> 33:
        header[SIZE_AT] = 0x80
        put_digits(header + SIZE_AT + 1, 11, size, 8)
    else:
        put_digits(header + SIZE_AT, 11, size, 3)
    put_digits(header + SIZE_AT + 12, 11, 0, 3)
    header[TYPE_AT] = kind
    memcpy(header + MAGIC_AT, "ustar  ", 8)
    put_digits(header + CHECKSUM_AT, 6, checksum(header), 3)
    header[CHECKSUM_AT + 7] = c" "


cdef inline void put_name(uint8_t* at, Cursor key, Cursor suffix, int64_t room) noexcept nogil:
    memcpy(at, key.at, min(room, left(&key)))
    if room > left(&key):
        memcpy(at + left(&key), suffix.at, min(room - left(&key), left(&suffix)))


def write_members(uint8_t[::1] out, int64_t[::1] places, const uint8_t[::1] keys,
                  const int64_t[::1] key_offsets, const uint8_t[::1] suffix,
                  const uint8_t[:, ::1] heads, const uint8_t[::1] values,
                  const int64_t[::1] offsets):
    """Write one member of each sample at its place in `out`, and move that place past it.

    Its name is the key and `suffix`, and its body is a row of `heads` and a run of `values`. `out`
    must hold zeros. With None for it, only the places move, which measures the samples.
    """
    cdef Cursor key, run, ending = over(suffix), all_keys = over(keys), all_values = over(values)
    cdef int64_t i, name, size, before, start, head = heads.shape[1]
    cdef bint measuring = out is None
    cdef uint8_t* at
    with nogil:
        for i in range(places.shape[0]):
            if not (cut(all_keys, key_offsets[i], key_offsets[i + 1], &key)
                    and cut(all_values, offsets[i], offsets[i + 1], &run)):
                raise ValueError("the offsets don't fit the values")
            name, size, start = left(&key) + left(&ending), head + left(&run), places[i]
            before = BLOCK + padded(name + 1) if name > LONGEST_NAME else 0
            places[i] += before + BLOCK + padded(size)
            if measuring:
                continue
            if start < 0 or places[i] > out.shape[0]:
                raise ValueError("the members don't fit the room")
            at = &out[start]
            if before:
                memcpy(at, "././@LongLink", 13)
                finish_header(at, c"L", name + 1)
                put_name(at + BLOCK, key, ending, name)
                at += before
            put_name(at, key, ending, LONGEST_NAME)
            finish_header(at, c"0", size)
            if head:
                memcpy(at + BLOCK, &heads[i, 0], head)
            memcpy(at + BLOCK + head, run.at, left(&run))
