"""Where kernels read from: an open file, or memory."""

import os

cimport cython
from cpython.buffer cimport (
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer)
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, intptr_t, uint64_t

cdef extern from "c/system.h" nogil:
    enum: FL_WATCHES
    bint fl_open_for_gather(const char* path, bint hinted, intptr_t* handle)
    void fl_close(intptr_t handle)
    void* fl_map(intptr_t handle, int64_t size)
    void fl_unmap(void* pages, int64_t size)
    bint fl_has_stamps(const char* path, const uint64_t* stamps)

# Whether kernels can open files and see that they are unchanged, without Python's help.
WATCHES = bool(FL_WATCHES)
# Linux allows a process 65,530 mappings, and the allocator needs its share.
cdef int MOST_MAPPINGS = 16384
cdef int mappings = 0


@cython.final
cdef class Watch:
    def __cinit__(self, location, status, Watch next):
        cdef int k
        stamps = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        for k in range(4):
            self.stamps[k] = stamps[k] & 0xffffffffffffffff
        self.location, self.next = os.fsencode(location), next
        self.path = self.location

    cdef bint holds(self) noexcept nogil:
        return fl_has_stamps(self.path, self.stamps) and (self.next is None or self.next.holds())


# The collector must not see the buffers held here: it would clear a memoryview that is in use.
@cython.no_gc
cdef class Origin:
    """Bytes that can be read at any offset. It keeps `owner` alive, and so the file open."""

    @staticmethod
    def of_file(owner, intptr_t handle, int64_t size, bint hinted):
        """`owner` has a `path`, and a `shrank()` that makes the error for an early end."""
        cdef Origin self = Origin.__new__(Origin)
        self.owner, self.access.handle, self.access.size = owner, handle, size
        self.hinted = hinted
        return self

    @staticmethod
    def of_path(bytes location not None, int64_t size, bint hinted):
        """A file that is open only while a gather reads it."""
        cdef Origin self = Origin.of_file(location, -1, size, hinted)
        self.path = location
        return self

    @staticmethod
    def of_memory(owner):
        """`owner` is a buffer with no negative stride. Offsets count from its first element."""
        cdef Origin self = Origin.__new__(Origin)
        cdef int axis
        PyObject_GetBuffer(owner, &self.view, PyBUF_STRIDES)
        self.owner, self.access.memory = owner, ""
        if self.view.len:
            self.access.memory, self.access.size = <const char*>self.view.buf, self.view.itemsize
            for axis in range(self.view.ndim):
                if self.view.strides[axis] < 0:
                    raise ValueError("an origin can't have a negative stride")
                self.access.size += (self.view.shape[axis] - 1) * self.view.strides[axis]
        return self

    def mapped(self):
        """This file in memory, or None. Unlike Python's `mmap`, that holds no descriptor."""
        global mappings
        cdef Origin same = Origin.__new__(Origin)
        cdef Access file
        if mappings >= MOST_MAPPINGS or not self.enter(&file):
            return None
        same.mapping, same.access.size = fl_map(file.handle, file.size), file.size
        same.access.memory = <const char*>same.mapping
        self.leave(&file)
        mappings += same.mapping != NULL
        return same if same.mapping else None

    def region(self, int64_t start, int64_t size):
        cdef Origin part = Origin.__new__(Origin)
        if start < 0 or not 0 <= size <= self.access.size - start:
            raise IndexError("the region lies outside the origin")
        part.whole, part.owner, part.access = self, self.owner, self.access
        part.path, part.hinted, part.watch = self.path, self.hinted, self.watch
        part.access.base, part.access.size = self.access.base + start, size
        if self.access.memory:
            part.access.memory += start
        return part

    def watching(self, files):
        """The same bytes, for as long as each (location, status) of `files` is true."""
        cdef Origin same = self.region(0, self.access.size)
        for location, status in files:
            same.watch = Watch(location, status, same.watch)
        return same

    cdef bint enter(self, Access* access) noexcept nogil:
        """Start reading, if that is possible and safe."""
        access[0] = self.access
        if self.path:
            return fl_open_for_gather(self.path, self.hinted, &access.handle)
        # Touching a mapped page past the file's end kills the process.
        return not access.memory or self.unchanged()

    cdef void leave(self, Access* access) noexcept nogil:
        if self.path:
            fl_close(access.handle)

    cdef bint unchanged(self) noexcept nogil:
        return self.watch is None or self.watch.holds()

    def __dealloc__(self):
        global mappings
        PyBuffer_Release(&self.view)
        if self.mapping:
            fl_unmap(self.mapping, self.access.size)
            mappings -= 1

    cdef int fail(self, int64_t status) except -1:
        """Raise for a read that returned `status` instead of what was asked for."""
        if self.access.memory:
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
        wanted = max(0, min(view.len, self.access.size - offset))
        with nogil:
            got = read_at(&self.access, <char*>view.buf, wanted, offset)
        PyBuffer_Release(&view)
        if got != wanted:
            self.fail(got)
        return got

    def read_bytes(self, int64_t size, int64_t offset):
        """As `readinto`, but into new bytes."""
        cdef int64_t got, wanted = max(0, min(size, self.access.size - offset))
        cdef bytes data = PyBytes_FromStringAndSize(NULL, wanted)
        cdef char* into = PyBytes_AsString(data)
        with nogil:
            got = read_at(&self.access, into, wanted, offset)
        if got != wanted:
            self.fail(got)
        return data
