"""Where kernels read from: an open file, or memory."""

import os

cimport cython
from cpython.buffer cimport (
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer)
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, intptr_t, uint64_t
from libc.string cimport memcpy

cdef extern from "c/read.h" nogil:
    int64_t fl_read_at(intptr_t handle, char* into, int64_t size, int64_t offset)
    bint fl_has_stamps(const char* path, const uint64_t* stamps)


# The collector must not see the buffers held here: it would clear a memoryview that is in use.
@cython.no_gc
cdef class Origin:
    """Bytes that can be read at any offset. It keeps `owner` alive, and so the file open."""

    @staticmethod
    def of_file(owner, intptr_t handle, int64_t size):
        """`owner` has a `path`, and a `shrank()` that makes the error for an early end."""
        cdef Origin self = Origin.__new__(Origin)
        self.owner, self.handle, self.size = owner, handle, size
        return self

    @staticmethod
    def of_memory(owner):
        """`owner` is a buffer with no negative stride. Offsets count from its first element."""
        cdef Origin self = Origin.__new__(Origin)
        cdef int axis
        PyObject_GetBuffer(owner, &self.view, PyBUF_STRIDES)
        self.owner, self.memory = owner, ""
        if self.view.len:
            self.memory, self.size = <const char*>self.view.buf, self.view.itemsize
            for axis in range(self.view.ndim):
                if self.view.strides[axis] < 0:
                    raise ValueError("an origin can't have a negative stride")
                self.size += (self.view.shape[axis] - 1) * self.view.strides[axis]
        return self

    def watch(self, bytes location, status):
        """Let kernels confirm, without the GIL, that the file still has this status."""
        cdef int k
        stamps = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        for k in range(4):
            self.stamps[k] = stamps[k] & 0xffffffffffffffff
        self.location = location
        self.watched = self.location

    cdef bint unchanged(self) noexcept nogil:
        """False leaves it to the input's own `check`."""
        return self.watched != NULL and fl_has_stamps(self.watched, self.stamps)

    def region(self, int64_t start, int64_t size):
        cdef Origin part = Origin.__new__(Origin)
        if start < 0 or not 0 <= size <= self.size - start:
            raise IndexError("the region lies outside the origin")
        part.whole, part.owner, part.handle = self, self.owner, self.handle
        part.base, part.size = self.base + start, size
        if self.memory:
            part.memory = self.memory + start
        return part

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef int64_t read(self, char* into, int64_t size, int64_t offset) noexcept nogil:
        """Return the bytes read, fewer at the end, or minus the system's error."""
        size = min(size, self.size - offset)
        if size <= 0 or offset < 0:
            return 0
        if not self.memory:
            return fl_read_at(self.handle, into, size, self.base + offset)
        memcpy(into, self.memory + offset, size)
        return size

    cdef int fail(self, int64_t status) except -1:
        """Raise for a read that returned `status` instead of what was asked for."""
        if self.memory:
            raise IndexError("a job's records lie outside its origin")
        if status >= 0:
            raise self.owner.shrank()
        if os.name == "nt":
            raise OSError(0, "the read failed", self.owner.path, -status)
        raise OSError(-status, os.strerror(-status), self.owner.path)

    def readinto(self, buffer, int64_t offset):
        """Fill `buffer` as far as the origin's size allows. A file mustn't end sooner."""
        cdef Py_buffer view
        cdef int64_t wanted, got
        PyObject_GetBuffer(buffer, &view, PyBUF_WRITABLE)
        wanted = max(0, min(view.len, self.size - offset))
        with nogil:
            got = self.read(<char*>view.buf, wanted, offset)
        PyBuffer_Release(&view)
        if got != wanted:
            self.fail(got)
        return got

    def read_bytes(self, int64_t size, int64_t offset):
        """As `readinto`, but into new bytes."""
        cdef int64_t got, wanted = max(0, min(size, self.size - offset))
        cdef bytes data = PyBytes_FromStringAndSize(NULL, wanted)
        cdef char* into = PyBytes_AsString(data)
        with nogil:
            got = self.read(into, wanted, offset)
        if got != wanted:
            self.fail(got)
        return data
