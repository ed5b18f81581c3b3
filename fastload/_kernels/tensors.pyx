"""The loops over a checkpoint's tensors, of which there can be very many."""

from numpy import zeros

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, intptr_t, uint64_t, uintptr_t

from fastload._kernels.gather cimport Gather, run_all
from fastload._kernels.locate cimport Ranges, ranges_of
from fastload._kernels.origin cimport Descriptor, Origin, hint_for
from fastload._kernels.system cimport fl_is_cold, fl_unmap

cdef extern from "c/window.h" nogil:
    enum: FL_WINDOW_ALIGNMENT
    char* fl_map_window(intptr_t handle, int64_t start, int64_t size)


@cython.final
@cython.internal
cdef class WindowPages:
    """The mapped pages of an origin that `window` made."""

    cdef char* pages
    cdef int64_t size

    def __dealloc__(self):
        if self.pages:
            with nogil:
                fl_unmap(self.pages, self.size)


def window(Origin origin not None, int64_t start, int64_t size):
    """A region of `origin`, which is mapped for as long as it lives if it is in the page cache.

    A conversion then needs no copy of the bytes. From a disk, reads are quicker than faults.
    """
    cdef Origin region = origin.region(start, size)
    if region.inode is None or region.inode.mmap is False:
        return region
    cdef Descriptor descriptor = region.inode.opened(hint_for(True))
    cdef WindowPages mapped = WindowPages.__new__(WindowPages)
    cdef int64_t before = region.base % FL_WINDOW_ALIGNMENT
    mapped.size = before + size
    with nogil:
        # Its ends may have been read ahead for the regions beside it.
        if not fl_is_cold(descriptor.handle, region.base + size * 3 // 4):
            mapped.pages = fl_map_window(descriptor.handle, region.base - before, mapped.size)
    if mapped.pages:
        region.owner, region.memory = mapped, mapped.pages + before
    return region


def gather_pieces(list routes, list targets, origin, int64_t base, const int64_t[:, ::1] pieces,
                  bint streams):
    """Do a job for each piece: (tensor, byte position, number of elements, first element).

    A tensor's route takes single elements for records, and its target is contiguous. `origin` is at
    byte `base` of the file, and `streams` says to write past the cache. Return (tensor, flat index,
    value) for each failed check.
    """
    cdef list jobs = []
    cdef Ranges ranges
    cdef Gather job
    cdef Py_ssize_t i
    for i in range(pieces.shape[0]):
        ranges = ranges_of(0, pieces[i, 1] - base, pieces[i, 2], pieces[i, 3])
        ranges.scans, tensor = True, pieces[i, 0]
        job = Gather(routes[tensor], {None: targets[tensor].ravel()}, origin, ranges)
        job.mover.moves.stream = streams
        jobs.append(job)
    return [(pieces[i, 0], failure[2], failure[3])
            for i, failures in enumerate(run_all(jobs)) for failure in failures]


def addresses(list arrays):
    """The address of each array's lowest byte, and of the one after its highest; or 0 if empty."""
    cdef Py_buffer view
    cdef Py_ssize_t i, reach
    cdef int axis
    result = zeros((2, len(arrays)), "u8")
    cdef uint64_t[:, ::1] bounds = result
    for i in range(len(arrays)):
        PyObject_GetBuffer(arrays[i], &view, PyBUF_STRIDES)
        if view.len:
            bounds[0, i], bounds[1, i] = <uintptr_t>view.buf, <uintptr_t>view.buf + view.itemsize
            for axis in range(view.ndim):
                reach = (view.shape[axis] - 1) * view.strides[axis]
                bounds[<int>(reach > 0), i] += reach
        PyBuffer_Release(&view)
    return result
