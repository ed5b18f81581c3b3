"""Encode columns as Example or SequenceExample payloads.

Protobuf puts a length before what it measures, so the output is written back to front.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from fastload._kernels.cursor cimport DELIMITED, Cursor, cut, left, over, put_varint, varint_size
from fastload._kernels.features cimport BYTES, FIRST, FLOAT, SECOND
from fastload._kernels.native cimport fl_get_u64

cdef struct Writer:
    uint8_t* start
    uint8_t* at
    bint failed


cdef inline bint back(Writer* writer, int64_t size) noexcept nogil:
    if size > writer.at - writer.start:
        writer.failed = True
        return False
    writer.at -= size
    return True


cdef inline void write_varint(Writer* writer, uint64_t value) noexcept nogil:
    if back(writer, varint_size(value)):
        put_varint(writer.at, value)


cdef inline void wrap(Writer* writer, const uint8_t* end, int tag) noexcept nogil:
    """Make a length-delimited field of what was written since `end`."""
    write_varint(writer, end - writer.at)
    write_varint(writer, tag)


cdef inline void write_bytes(
        Writer* writer, Cursor whole, int64_t start, int64_t end) noexcept nogil:
    cdef Cursor part
    if not cut(whole, start, end, &part):
        writer.failed = True
    elif back(writer, left(&part)):
        memcpy(writer.at, part.at, left(&part))
        wrap(writer, writer.at + left(&part), FIRST)


@cython.final
cdef class Flattened:
    """One key's values. `steps`, `items` and `strings` are offsets, each into the next.

    `steps` is None but for a feature list, and `strings` but for bytes.
    """

    cdef const uint8_t[::1] key, values
    cdef const int64_t[::1] steps, items, strings
    cdef int kind
    cdef bint is_list

    def __cinit__(self, key, int kind, values, steps, items, strings):
        self.key, self.kind, self.values, self.is_list = key, kind, values, steps is not None
        self.steps, self.items, self.strings = steps, items, strings

    cdef void write_feature(self, Writer* writer, int64_t row, int tag) noexcept nogil:
        cdef int64_t i, first = self.items[row], stop = self.items[row + 1]
        cdef Cursor run, values = over(self.values)
        cdef uint8_t* end = writer.at
        if self.kind == BYTES:
            for i in range(stop - 1, first - 1, -1):
                write_bytes(writer, values, self.strings[i], self.strings[i + 1])
        elif self.kind == FLOAT and first != stop:
            write_bytes(writer, values, 4 * first, 4 * stop)
        elif first != stop:
            if not cut(values, 8 * first, 8 * stop, &run):
                writer.failed = True
                return
            for i in range(stop - first - 1, -1, -1):
                write_varint(writer, fl_get_u64(run.at, i))
            wrap(writer, end, FIRST)
        wrap(writer, end, self.kind << 3 | DELIMITED)
        wrap(writer, end, tag)

    cdef void write_entry(self, Writer* writer, int64_t record) noexcept nogil:
        cdef uint8_t* end = writer.at
        cdef int64_t step
        if self.is_list:
            for step in range(self.steps[record + 1] - 1, self.steps[record] - 1, -1):
                self.write_feature(writer, step, FIRST)
            wrap(writer, end, SECOND)
        else:
            self.write_feature(writer, record, SECOND)
        write_bytes(writer, over(self.key), 0, self.key.shape[0])
        wrap(writer, end, FIRST)


def encode(list features, list lists, uint8_t[::1] out, int64_t[::1] offsets):
    """Write payloads at the end of `out`; payload i is out[offsets[i]:offsets[i + 1]]."""
    cdef list columns = features + lists
    cdef Py_ssize_t k, split = len(features), count = len(columns)
    cdef PyObject** queue = <PyObject**>malloc((count + 1) * sizeof(PyObject*))
    cdef Writer writer = Writer(&out[0], &out[0] + out.shape[0], False)
    cdef int64_t record
    cdef uint8_t* end
    cdef Flattened column
    if not queue:
        raise MemoryError
    try:
        for k in range(count):
            column = columns[k]
            queue[k] = <PyObject*>column
        with nogil:
            offsets[offsets.shape[0] - 1] = out.shape[0]
            for record in range(offsets.shape[0] - 2, -1, -1):
                end = writer.at
                for k in range(count - 1, -1, -1):
                    (<Flattened>queue[k]).write_entry(&writer, record)
                    if k == split or k == 0:
                        wrap(&writer, end, SECOND if k == split else FIRST)
                        end = writer.at
                offsets[record] = writer.at - writer.start
    finally:
        free(queue)
    if writer.failed:
        raise ValueError("a column's offsets don't fit its values")
