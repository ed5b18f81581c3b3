"""The native handle of a byte source: a local file, or memory."""

import os

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AsString, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, intptr_t
from libc.stdlib cimport getenv
from libc.string cimport memcpy, strcmp

from fastload._kernels.mapping cimport Mapping, mappable, mapped
from fastload._kernels.system cimport (
    FL_FOLDER, FL_GATHER_HINT, FL_NO_HINT, FL_REGULAR, FL_SCAN_HINT, FL_SHARES_HANDLES,
    FL_WIDE_PATHS, fl_close, fl_most_descriptors, fl_open, fl_read_at, fl_seconds, fl_stamps,
    fl_stamps_of_handle, fl_stamps_of_path)

cdef extern from "Python.h":
    bytes PyUnicode_EncodeFSDefault(str text)

cdef enum:
    # Gathers keep this many files open, or an eighth of `ulimit -n` if that is fewer. Further files
    # are opened for each gather: with random rows, closing one to open another would gain nothing.
    MOST_KEPT = 96
    # Mapping a file costs about as much as this many reads.
    FEWEST_MAPPED = 4
    # A file whose stamps change harmlessly this often during one read is taken at its word.
    TRIES = 3
    HEAD = 4096
    # The attributes of a file that was seen to be away, since putting it back changes its ctime.
    MOVED = 0

cdef int kept_count = 0
cdef bint hinted = True


def reload_read_hints():
    """Look at FASTLOAD_READ_HINTS again. That is too slow to do for each file."""
    global hinted
    cdef const char* choice = getenv("FASTLOAD_READ_HINTS")
    if FL_WIDE_PATHS:  # There, each C runtime has its own copy of the environment.
        hinted = os.environ.get("FASTLOAD_READ_HINTS") != "0"
        return
    hinted = not choice or strcmp(choice, "0") != 0


cdef int hint_for(bint scan) noexcept nogil:
    if not hinted:
        return FL_NO_HINT
    return FL_SCAN_HINT if scan else FL_GATHER_HINT


def os_error(int64_t status, name):
    """The exception for a status that is minus the system's error."""
    if FL_WIDE_PATHS:
        return OSError(0, f"Windows error {-status}", name, -status)
    return OSError(-status, os.strerror(-status), name)


@cython.final
cdef class Descriptor:
    """An open file. It closes when the last read that uses it lets go."""

    def __cinit__(self):
        self.handle = -1

    def __dealloc__(self):
        global kept_count
        if self.counted:
            kept_count -= 1
        if self.handle != -1:
            fl_close(self.handle)


# The collector would clear `mapping` before it can be dropped.
@cython.final
@cython.no_gc
cdef class Inode:
    """The file at `location` as it is now. Messages call it `name`.

    Once it has changed, reading it raises `error(problem, name)`.
    """

    def __cinit__(self, str location not None, name, error):
        cdef int status
        if "\0" in location:
            raise ValueError(f"a path can't hold a null byte, unlike {name!r}")
        self.location, self.name, self.error = location, name, error
        if FL_WIDE_PATHS:
            self.encoded = (location + "\0").encode("utf-16-le", "surrogatepass")
        else:
            self.encoded = PyUnicode_EncodeFSDefault(location)
        self.path = self.encoded
        with nogil:
            status = fl_stamps_of_path(self.path, &self.stamps)
        if status:
            raise os_error(status, name)

    @property
    def kind(self):
        if self.stamps.kind == FL_REGULAR:
            return "file"
        return "folder" if self.stamps.kind == FL_FOLDER else "special"

    @property
    def modified(self):
        return self.stamps.modified

    @property
    def fingerprint(self):
        """Its size, mtime and ctime. The inode number is left out, because FUSE makes it up."""
        return self.stamps.size, self.stamps.modified, self.stamps.changed

    cdef Descriptor opened(self, int hint):
        """Open it, making sure that no other file has taken its place."""
        cdef Descriptor descriptor = None
        cdef bint same
        cdef int status = 0
        for _ in range(TRIES):
            descriptor = Descriptor.__new__(Descriptor)
            with nogil:
                status = fl_open(self.path, hint, &descriptor.handle)
                same = not status and self.unchanged(descriptor.handle)
            if same:
                break
            self.confirm()
        if status:
            self.fail(status)
        return descriptor

    cdef Descriptor lend_descriptor(self):
        """The descriptor that gathers share, or None if each has to open its own."""
        global kept_count
        cdef Descriptor descriptor = self.kept
        if descriptor is not None or not FL_SHARES_HANDLES or self.never_kept_open:
            return descriptor
        if kept_count < MOST_KEPT and kept_count < fl_most_descriptors() // 8:
            descriptor = self.opened(hint_for(False))
            descriptor.counted = True
            kept_count += 1
            self.kept = descriptor
        return descriptor

    cdef Mapping current_mapping(self):
        return None if self.mapping is None else self.mapping()

    cdef Mapping lend_mapping(self, int64_t small_reads):
        """The mapping for a gather that would otherwise make this many small reads, or None."""
        cdef Mapping mapping = self.current_mapping()
        cdef Descriptor descriptor
        if self.mmap is False or (self.mmap is None and not small_reads):
            return None
        if mapping is not None:
            mapping.used = fl_seconds()
            return mapping
        self.small_reads += small_reads
        if self.mmap is None and self.small_reads < FEWEST_MAPPED:
            return None
        self.small_reads = 0
        if mappable(self.stamps.size, self.mmap is None):
            descriptor = self.kept or self.opened(FL_NO_HINT)
            # Another thread may have mapped it while this one was opening it.
            mapping = self.current_mapping()
            if mapping is None:
                mapping = mapped(descriptor.handle, self.stamps.size, self.mmap is None)
            if mapping is not None:
                self.mapping = mapping.keep()
        return mapping

    cdef bint unchanged(self, intptr_t handle) noexcept nogil:
        """Whether its stamps are as they were. `handle` saves a look-up, unless it is -1."""
        cdef fl_stamps now
        cdef int status
        if handle == -1:
            status = fl_stamps_of_path(self.path, &now)
        else:
            status = fl_stamps_of_handle(handle, &now)
        if status:
            return False
        return (now.size == self.stamps.size and now.modified == self.stamps.modified
                and now.changed == self.stamps.changed
                and (now.inode == self.stamps.inode or self.inode_drifts)
                and (self.original is None or self.original.unchanged(-1)))

    cpdef confirm(self):
        """Raise if the file has changed. If only its stamps have, take the new ones."""
        cdef fl_stamps now, was = self.stamps
        cdef int status = fl_stamps_of_path(self.path, &now)
        if self.original is not None:
            self.original.confirm()
        if not status and now.changed == was.changed and self.unchanged(-1):
            return
        # What is open or mapped may be another file, and this one may yet be put back.
        self.close()
        if self.restore is not None:
            self.become(self.restore())
            return
        if status or now.inode != was.inode:
            self.stamps.attributes = MOVED
        if status:
            error = os_error(status, self.name)
            raise self.changed("was removed") if isinstance(error, FileNotFoundError) else error
        if now.size != was.size:
            raise self.changed(f"went from {was.size:,} to {now.size:,} bytes")
        replaced = now.inode != was.inode and now.changed != was.changed and not self.inode_drifts
        if replaced or now.modified != was.modified or now.kind != FL_REGULAR:
            raise self.changed("was replaced or rewritten")
        # A new ctime that no chmod, chown, link or move explains may be a rewrite that restored
        # the mtime. A new inode alone is a FUSE mount, which makes its numbers up.
        if now.changed != was.changed and now.attributes == was.attributes:
            raise self.changed("was rewritten, or had its attributes set again,")
        if self.head is not None:
            with open(self.location, "rb") as file:
                if hash(file.read(HEAD)) != self.head:
                    raise self.changed("was rewritten")
        self.inode_drifts |= now.inode != was.inode
        self.stamps = now

    cdef int become(self, Inode other) except -1:
        """Read from now on from another file that has the same content."""
        if other.stamps.size != self.stamps.size:
            raise self.changed("changed its size")
        # Other threads may still be using an earlier path, so none is freed.
        self.successors = (other, self.successors)
        self.location, self.path, self.stamps = other.location, other.path, other.stamps
        self.close()
        return 0

    def changed(self, how):
        what = "the file" if self.original is None else f"its copy at {self.location}"
        return self.error(f"{what} {how} after it was opened. Open it again.", self.name)

    cdef int fail(self, int64_t status) except -1:
        """Raise for a read that returned `status` instead of what was asked for."""
        self.confirm()
        raise self.changed("shrank") if status >= 0 else os_error(status, self.name)

    def close(self):
        """Let go of the descriptor and the mapping. A later read gets new ones."""
        cdef Mapping mapping = self.current_mapping()
        self.kept = self.mapping = None
        if mapping is not None:
            mapping.drop()

    def __dealloc__(self):
        cdef Mapping mapping = self.current_mapping()
        if mapping is not None:
            mapping.drop()


# The collector must not see the buffers held here: it would clear a memoryview that is in use.
@cython.final
@cython.no_gc
cdef class Origin:
    """Bytes that kernels can read at any offset.

    `owner` is an `Inode`, or a buffer with no negative stride, whose first element is byte 0.
    """

    def __init__(self, owner):
        cdef int axis
        self.owner = owner
        if isinstance(owner, Inode):
            self.inode = owner
            self.size = self.inode.stamps.size
            return
        PyObject_GetBuffer(owner, &self.view, PyBUF_STRIDES)
        self.memory = ""
        if self.view.len:
            self.memory, self.size = <const char*>self.view.buf, self.view.itemsize
            for axis in range(self.view.ndim):
                if self.view.strides[axis] < 0:
                    raise ValueError("an origin can't have a negative stride")
                self.size += (self.view.shape[axis] - 1) * self.view.strides[axis]

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    def region(self, int64_t start, int64_t size):
        cdef Origin part = Origin.__new__(Origin)
        if start < 0 or not 0 <= size <= self.size - start:
            raise IndexError("the region lies outside the origin")
        part.owner = self
        part.inode = self.inode
        part.base = self.base + start
        part.size = size
        part.memory = self.memory + start if self.memory else NULL
        return part

    def map_for_gather(self, rows, int64_t size):
        """Map it, if a gather of these rows of `size` bytes would. Say if it is all in memory now.

        The order of reads then makes no difference.
        """
        if self.memory:
            return True
        cdef int64_t reads = len(getattr(rows, "starts", rows))
        if reads < FEWEST_MAPPED:
            return False
        cdef bint small = len(rows) // reads * size < LARGE_RUN
        cdef Mapping mapping = self.inode.lend_mapping(reads if small else 0)
        return mapping is not None and mapping.size >= self.base + self.size

    def opened(self, bint scan=True):
        """The same bytes through a descriptor of their own, which keeps its read-ahead state."""
        cdef Origin same = self.region(0, self.size)
        if self.inode is not None:
            same.descriptor = self.inode.opened(hint_for(scan))
        return same

    def readinto(self, buffer, int64_t offset):
        """Fill `buffer` as far as the origin's size allows, and return how far that is."""
        cdef Py_buffer view
        PyObject_GetBuffer(buffer, &view, PyBUF_WRITABLE)
        try:
            return copy(self, <char*>view.buf, max(0, min(view.len, self.size - offset)), offset)
        finally:
            PyBuffer_Release(&view)

    def read(self, int64_t size, int64_t offset):
        """As `readinto`, but into new bytes. A file's first are remembered, to tell a rewrite."""
        cdef bytes data = PyBytes_FromStringAndSize(NULL, max(0, min(size, self.size - offset)))
        copy(self, PyBytes_AsString(data), len(data), offset)
        if self.owner is self.inode and not offset and size >= HEAD:
            self.inode.head = hash(data[:HEAD])
        return data


cdef int64_t copy(Origin origin, char* into, int64_t size, int64_t offset) except -1:
    cdef Inode inode = origin.inode
    cdef intptr_t handle
    cdef intptr_t own = -1 if origin.descriptor is None else origin.descriptor.handle
    cdef int64_t status = 0
    cdef bint same
    if offset < 0:
        raise IndexError("an offset lies before the origin")
    if not size:
        return 0
    if inode is None:
        memcpy(into, origin.memory + offset, size)
        return size
    for _ in range(TRIES):
        with nogil:
            handle = own
            status = fl_open(inode.path, hint_for(True), &handle) if own == -1 else 0
            status = status or fl_read_at(handle, into, size, origin.base + offset)
            same = handle != -1 and inode.unchanged(handle)
            if handle != own:
                fl_close(handle)
        if same:
            break
        inode.confirm()
        own = -1  # It may be open on a copy that has been replaced.
    if status != size:
        inode.fail(status)
    return size
