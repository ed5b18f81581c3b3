# The system's calls, as c/file.h, c/read.h and c/system.h offer them.

from libc.stdint cimport int64_t, intptr_t, uint64_t


cdef extern from "c/file.h" nogil:
    enum:
        FL_NO_HINT, FL_SCAN_HINT, FL_GATHER_HINT, FL_REGULAR, FL_FOLDER
        FL_WIDE_PATHS, FL_SHARES_HANDLES, FL_MAPS_FREELY
    ctypedef struct fl_stamps:
        int64_t size, modified, changed
        uint64_t inode, attributes
        int kind
    int fl_open(const char* path, int hint, intptr_t* handle)
    void fl_close(intptr_t handle)
    int fl_stamps_of_handle(intptr_t handle, fl_stamps* stamps)
    int fl_stamps_of_path(const char* path, fl_stamps* stamps)
    void* fl_map(intptr_t handle, int64_t size)
    void fl_unmap(void* pages, int64_t size)
    int64_t fl_address_space_left()
    int64_t fl_most_descriptors()
    double fl_seconds()

cdef extern from "c/read.h" nogil:
    enum: FL_MOST_SCATTERED
    ctypedef struct fl_field_out:
        char* to
        int64_t to_stride, offset, size, stride, records
    int64_t fl_read_at(intptr_t handle, char* into, int64_t size, int64_t offset)
    bint fl_read_scattered(
        intptr_t handle, char* buffer, int64_t size, int64_t offset, fl_field_out field)

cdef extern from "c/system.h" nogil:
    bint fl_is_cold(intptr_t handle, int64_t offset)
    void fl_will_read(intptr_t handle, int64_t offset, int64_t size)
    void fl_fault_in(char* start, int64_t size)
