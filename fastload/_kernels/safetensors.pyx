"""HeaderScan the JSON of a safetensors header into a table with a row for each tensor."""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcmp, strlen

from fastload._kernels.cursor cimport Cursor, cut, left, over

cdef extern from "c/json.h" nogil:
    enum: FL_DEEPEST_JSON
    int peek "fl_json_peek" (Cursor* text)
    bint mark "fl_json_mark" (Cursor* text, int mark)
    bint word "fl_json_word" (Cursor* text, const char* word, int64_t size)
    bint string "fl_json_string" (Cursor* text, Cursor* value)
    int64_t count "fl_json_count" (Cursor* text)
    int next_item "fl_json_next" (Cursor* text, int closing, int64_t seen)
    int next_key "fl_json_key" (Cursor* text, Cursor* key, int64_t seen)
    int skip "fl_json_skip" (Cursor* text, int depth)

cdef enum:
    AXES = 32
    FIELDS = 8

cdef enum Problem:
    # In the order of PROBLEMS in _formats/safetensors/header.py.
    NONE, NOT_JSON, TOO_DEEP, NO_OBJECT, BAD_METADATA, BAD_ENTRY, BAD_DTYPE, BAD_SHAPE
    TOO_MANY_AXES, TOO_LARGE, BAD_OFFSETS

# A row of the table. Names and shapes are spans of the text.
cdef struct Entry:
    int64_t name_start, name_stop, shape_start, shape_stop, dtype, elements, start, stop

cdef struct HeaderScan:
    Cursor text
    const uint8_t* base
    const char* codes
    int64_t code_count, code_width, tensors, metadata_start, metadata_stop
    Entry entry  # The one being read. Its name_stop is 0 between tensors.

DEEPEST = FL_DEEPEST_JSON
MOST_AXES = AXES
COLUMNS = FIELDS
# With fewer elements than this, a tensor's size in bits fits an int64.
cdef int64_t ELEMENTS = <int64_t>1 << 56


cdef inline bint equals(Cursor value, const char* text) noexcept nogil:
    return <size_t>left(&value) == strlen(text) and memcmp(value.at, text, strlen(text)) == 0


cdef Problem skip_value(Cursor* text, int depth) noexcept nogil:
    cdef int valid = skip(text, depth)
    return NONE if valid > 0 else TOO_DEEP if valid < 0 else NOT_JSON


cdef Problem read_dtype(HeaderScan* scan) noexcept nogil:
    cdef Cursor code, start = scan.text
    cdef int64_t k
    if string(&scan.text, &code):
        for k in range(scan.code_count):
            if equals(code, scan.codes + k * scan.code_width):
                scan.entry.dtype = k
                return NONE
    scan.text = start
    return BAD_DTYPE


cdef Problem read_shape(HeaderScan* scan) noexcept nogil:
    cdef int64_t length, product = 1, rank = 0
    cdef bint empty = False
    cdef int found
    if not mark(&scan.text, c"["):
        return BAD_SHAPE
    scan.entry.shape_start = scan.text.at - scan.base
    while True:
        found = next_item(&scan.text, c"]", rank)
        if found == 0:
            break
        length = count(&scan.text) if found > 0 else -1
        rank += 1
        if length < 0:
            return BAD_SHAPE
        if rank > AXES:
            return TOO_MANY_AXES
        # numpy needs the other axes of an empty array to multiply without overflow too.
        if length > (ELEMENTS - 1) // product:
            return TOO_LARGE
        empty |= length == 0
        product *= max(length, 1)
    scan.entry.shape_stop = scan.text.at - scan.base
    scan.entry.elements = 0 if empty else product
    return NONE


cdef Problem read_offsets(HeaderScan* scan) noexcept nogil:
    if not mark(&scan.text, c"["):
        return BAD_OFFSETS
    scan.entry.start = count(&scan.text)
    if scan.entry.start < 0 or not mark(&scan.text, c","):
        return BAD_OFFSETS
    scan.entry.stop = count(&scan.text)
    return NONE if scan.entry.stop >= 0 and mark(&scan.text, c"]") else BAD_OFFSETS


cdef Problem read_entry(HeaderScan* scan) noexcept nogil:
    cdef Entry* entry = &scan.entry
    cdef Problem problem = NONE
    cdef int64_t seen = 0
    cdef Cursor key
    cdef int found
    entry.dtype = entry.elements = entry.stop = -1
    if not mark(&scan.text, c"{"):
        return BAD_ENTRY
    while problem == NONE:
        found = next_key(&scan.text, &key, seen)
        seen += 1
        if found < 0:
            return NOT_JSON
        if found == 0:
            return BAD_ENTRY if min(entry.dtype, entry.elements, entry.stop) < 0 else NONE
        if equals(key, "dtype"):
            problem = read_dtype(scan) if entry.dtype < 0 else BAD_ENTRY
        elif equals(key, "shape"):
            problem = read_shape(scan) if entry.elements < 0 else BAD_ENTRY
        elif equals(key, "data_offsets"):
            problem = read_offsets(scan) if entry.stop < 0 else BAD_ENTRY
        else:
            problem = skip_value(&scan.text, 2)
    return problem


cdef Problem read_metadata(HeaderScan* scan) noexcept nogil:
    cdef Cursor part
    cdef int found
    if scan.metadata_stop:
        return BAD_METADATA
    scan.metadata_start = scan.text.at - scan.base
    if not word(&scan.text, "null", 4):
        found = next_key(&scan.text, &part, 0) if mark(&scan.text, c"{") else -1
        while found > 0:
            found = next_key(&scan.text, &part, 1) if string(&scan.text, &part) else -1
        if found < 0:
            return BAD_METADATA
    scan.metadata_stop = scan.text.at - scan.base
    return NONE


cdef Problem read_header(HeaderScan* scan, Entry* table, int64_t room) noexcept nogil:
    cdef Problem problem = NONE
    cdef int64_t seen = 0
    cdef Cursor key
    cdef int found
    if not mark(&scan.text, c"{"):
        return NO_OBJECT
    while problem == NONE:
        scan.entry.name_start = scan.entry.name_stop = 0
        found = next_key(&scan.text, &key, seen)
        seen += 1
        if found <= 0:
            return NONE if found == 0 and peek(&scan.text) < 0 else NOT_JSON
        if equals(key, "__metadata__"):
            problem = read_metadata(scan)
            continue
        scan.entry.name_start, scan.entry.name_stop = key.at - scan.base, key.end - scan.base
        problem = read_entry(scan)
        if problem == NONE:
            if scan.tensors < room:
                table[scan.tensors] = scan.entry
            scan.tensors += 1
    return problem


def scan_header(uint8_t[::1] text, const uint8_t[:, ::1] codes, int64_t[:, ::1] table):
    """Fill `table`, and unescape the strings of `text`. Each row of `codes` ends in a zero.

    Return the problem or 0, the place reached, the span of the last name, the number of
    tensors, and the span of the metadata.
    """
    cdef HeaderScan scan
    cdef Problem problem
    if table.shape[1] != FIELDS or not table.shape[0] or not codes.shape[0]:
        raise ValueError("the table or the codes have the wrong shape")
    scan.text = over(text)
    scan.base, scan.codes = scan.text.at, <const char*>&codes[0, 0]
    scan.code_count, scan.code_width = codes.shape[0], codes.shape[1]
    scan.tensors = scan.metadata_start = scan.metadata_stop = 0
    scan.entry.name_start = scan.entry.name_stop = 0
    with nogil:
        problem = read_header(&scan, <Entry*>&table[0, 0], table.shape[0])
    return (<int>problem, scan.text.at - scan.base,
            slice(scan.entry.name_start, scan.entry.name_stop), scan.tensors,
            slice(scan.metadata_start, scan.metadata_stop))


def scan_json(uint8_t[::1] text):
    """Return the problem that keeps `text` from being one JSON value, or 0, and its place."""
    cdef Cursor whole = over(text), rest = whole
    cdef Problem problem
    with nogil:
        problem = skip_value(&rest, 0)
        if problem == NONE and peek(&rest) >= 0:
            problem = NOT_JSON
    return <int>problem, rest.at - whole.at


def names_and_shapes(const uint8_t[::1] text, const int64_t[:, ::1] table):
    """Make the Python objects for rows that `scan_header` filled from this very text."""
    cdef list names = [], shapes = [], lengths
    cdef Cursor whole = over(text), name, axes
    cdef const Entry* entry
    cdef dict known = {}
    cdef int64_t row, length
    if table.shape[1] != FIELDS:
        raise ValueError("the table has the wrong shape")
    for row in range(table.shape[0]):
        entry = <const Entry*>&table[row, 0]
        if not (cut(whole, entry.name_start, entry.name_stop, &name)
                and cut(whole, entry.shape_start, entry.shape_stop, &axes)):
            raise ValueError("the table doesn't belong to the text")
        names.append(PyUnicode_DecodeUTF8(<const char*>name.at, left(&name), NULL))
        # A model has few distinct shapes, so its tensors share their tuples.
        spelling = (<const char*>axes.at)[:left(&axes)]
        shape = known.get(spelling)
        if shape is None:
            lengths = []
            length = count(&axes)
            while length >= 0:
                lengths.append(length)
                length = count(&axes) if mark(&axes, c",") else -1
            shape = known[spelling] = tuple(lengths)
        shapes.append(shape)
    return names, shapes
