"""Handing the bytes that a kernel has gathered to Python, without a copy."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdlib cimport free


@cython.final
cdef class Scratch:
    cdef Vector vector

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.vector.data, self.vector.size, False, flags)

    def __dealloc__(self):
        free(self.vector.data)


cdef object adopt(Vector* vector):
    cdef Scratch scratch = Scratch.__new__(Scratch)
    scratch.vector = vector[0]
    vector.data = NULL
    return scratch
