from fastload._kernels.vector cimport Vector


cdef object adopt(Vector* vector)
