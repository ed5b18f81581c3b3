"""Allocating results, and using the memory of a batch or a chunk again once nothing refers to it.

The allocator gives large blocks back to the system, which then has to zero each page anew.
"""

from weakref import ref

from numpy import empty, ndarray, uint8

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport int64_t, uint8_t, uintptr_t

cdef enum:
    # The allocator itself keeps smaller blocks, unless very many are freed at once.
    SMALLEST = 16 << 10
    # Blocks start on a cache line, so that no vector store straddles two.
    LINE = 64
    # Large ones start on a huge page, which takes one fault where small pages take 512.
    HUGE_PAGE = 2 << 20


@cython.final
cdef class Recycler:
    """Keeps up to `most` free blocks of each size, for each column that has that size.

    Threads may share it. A `limit` other than 0 bounds the bytes of all the free blocks.
    """

    cdef Py_ssize_t most
    cdef int64_t limit
    cdef dict free
    cdef dict columns  # for a size of block, how many columns of one result have had it
    cdef object __weakref__

    def __cinit__(self, Py_ssize_t most, int64_t limit=0):
        self.most = most
        self.limit = limit
        self.free = {}
        self.columns = {}

    cpdef allocate(self, tuple shape, dtype):
        cdef Loan loan
        cdef uint8_t[::1] block
        cdef uintptr_t unit
        size = dtype.itemsize
        for length in shape:
            size *= length
        if size < SMALLEST:
            return ndarray(shape, dtype)
        loan = Loan.__new__(Loan)
        unit = HUGE_PAGE if size > HUGE_PAGE - HUGE_PAGE // 16 else LINE
        # Sizes that vary a little, as those of windows do, share blocks.
        loan.room = size + -size % (1 << (size.bit_length() - 4))
        blocks = self.free.get(loan.room) or self.similar(loan)
        block = loan.block = blocks.pop() if blocks else empty(loan.room + unit, uint8)
        loan.start = &block[0] + (0 - <uintptr_t>&block[0]) % unit
        loan.size = size
        loan.lender = ref(self)
        return ndarray(shape, dtype, loan)

    cdef list similar(self, Loan loan):
        """Free blocks that are somewhat larger than the loan's room, which then becomes theirs."""
        for room in [room for room in self.free if loan.room // 2 < room < 2 * loan.room]:
            if room > loan.room and self.free.get(room):
                loan.room = room
                return self.free[room]
            # Smaller ones are what the size used to be, and would pile up.
            self.free.pop(room, None)
        return None

    cdef int take_back(self, object room, object block) except -1:
        cdef int64_t left = self.limit
        cdef list blocks = self.free.pop(room, [])
        if len(blocks) < self.most * self.columns.get(room, 1):
            blocks.append(block)
        # The size that came back last is listed last, and has the first claim on the limit.
        self.free[room] = blocks
        if not self.limit:
            return 0
        for room in reversed(list(self.free)):
            blocks = self.free.get(room, [])
            del blocks[left // room:]
            left -= room * len(blocks)
        return 0


@cython.final
@cython.no_gc
cdef class Loan:
    """The base of an array, so that its views and the tensors made from it all keep this alive."""

    cdef object block, lender, room
    cdef uint8_t* start
    cdef int64_t size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.start, self.size, False, flags)

    def __dealloc__(self):
        cdef Recycler lender = None if self.lender is None else self.lender()
        if lender is not None:
            lender.take_back(self.room, self.block)


def allocate(dict schema, count, Recycler recycler, dict given=None):
    """An array of `count` records for each dense column of `schema`, unless one is given."""
    cdef dict arrays = dict(given) if given else {}, columns = {}
    for name, (dtype, shape, depth, _, _, _) in schema.items():
        if not depth and name not in arrays:
            shape = (count, *shape)
            if recycler is None:
                arrays[name] = ndarray(shape, dtype)
            else:
                arrays[name] = array = recycler.allocate(shape, dtype)
                if type(array.base) is Loan:
                    room = (<Loan>array.base).room
                    recycler.columns[room] = columns[room] = columns.get(room, 0) + 1
    return arrays
