"""Walk JSON records: to survey the kinds of their values, or to decode those into columns.

Both follow a tree with a node for each place that a value can have: the record, each key of an
object, and the items of a list. A value that has no node is checked and stepped over.
"""

import os

from numpy import frombuffer, int64

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memcmp, memcpy

from fastload._kernels.cursor cimport Cursor, cut, left, over
from fastload._kernels.json_tokens cimport (
    BOOLEAN, END, FLOAT, INFINITE, INTEGER, KINDS, LIST, MISSING, NOT_A_NUMBER, NOT_A_VALUE,
    NOT_UTF8, NULL_VALUE, OBJECT, STRING, WIDE_INTEGER, Kind, Number, accept, begin_value,
    copy_string, expect, fl_choose_json, next_byte, peek, plain_run, skip_string)
from fastload._kernels.keys cimport fold, hash_name
from fastload._kernels.native cimport fl_get_u64
from fastload._kernels.scratch cimport adopt
from fastload._kernels.vector cimport Vector, last, push, reserve

cdef extern from "c/decimal.h" nogil:
    enum: FL_LEAST_POWER, FL_GREATEST_POWER
    void fl_set_power(int power, uint64_t bits, int scale)
    double fl_nearest_double(const Number* number)

cdef extern from "c/utf8.h" nogil:
    bint fl_is_utf8(const uint8_t* data, size_t size)

cdef enum:
    DEEPEST = 64
    MOST_NODES = 65536
    BUCKETS = 4096
    # The columns of this many records show how large those of the rest will be.
    FIRST_RECORDS = 16

cdef enum Problem:
    SYNTAX
    BAD_STRING
    NO_OBJECT
    SURPLUS
    TOO_DEEP
    BAD_TEXT
    MISFIT
    REPEATED_KEY
    TOO_MANY
    NO_ROOM

cdef struct JsonNode:
    JsonNode* parent
    JsonNode* item       # of a list
    JsonNode* first_key  # of an object
    JsonNode* next_key   # of the same object
    JsonNode* next_in_bucket
    Cursor name
    int64_t number
    bint is_closed       # it gets no more keys
    bint is_awaited      # `absent` is called for an object that lacks this key,
    int64_t awaited      # and this many of the node's own keys are so
    int64_t objects      # how many it has held
    int64_t seen_in      # the last of its parent's objects that had this key,
    const uint8_t* last  # and the key's last value there, if the walk is careful
    # For a survey: one more than the first record with each kind of value.
    int64_t[<int>KINDS] firsts
    # For a parser.
    Kind kind
    bint may_be_null, may_be_missing
    Cursor fill
    Vector values, offsets

NESTING_LIMIT, FIELD_LIMIT = DEEPEST, MOST_NODES
# Random, so that no file can be built to make every name collide.
cdef uint64_t SEED = int.from_bytes(os.urandom(8))


cdef int set_powers() except -1:
    cdef object ten = 10, one = 1
    for power in range(FL_LEAST_POWER, FL_GREATEST_POWER + 1):
        scaled = ten ** power << 1200 if power >= 0 else (one << 1200) // ten ** -power
        surplus = scaled.bit_length() - 64
        fl_set_power(power, scaled >> surplus, surplus - 1200)
    return 0


fl_choose_json()
set_powers()


cdef inline bint is_key(const JsonNode* node, const JsonNode* parent, Cursor name) noexcept nogil:
    return (node.parent == parent and left(&node.name) == left(&name)
            and memcmp(node.name.at, name.at, left(&name)) == 0)


cdef inline Cursor over_bytes(bytes data):
    cdef const uint8_t* start = data
    return Cursor(start, start + len(data))


cdef class JsonWalker:
    """Of a repeated key the last counts. Only the slower, `careful` walk allows for that."""

    cdef Vector nodes, unescaped
    cdef JsonNode* buckets[BUCKETS]
    cdef bint careful
    cdef int64_t record
    cdef Problem problem
    cdef JsonNode* culprit

    def __dealloc__(self):
        cdef int64_t k
        for k in range(self.count()):
            free(self.node(k).values.data)
            free(self.node(k).offsets.data)
            free(self.node(k))
        free(self.nodes.data)
        free(self.unescaped.data)

    cdef bint value(self, Cursor* cursor, JsonNode* node, int depth) noexcept nogil:
        """Pass a value, which lies within `depth` lists and objects."""

    cdef bint new_key(self, JsonNode* parent, Cursor name, JsonNode** key) noexcept nogil:
        """Hear of a key that has no node, and perhaps give it one."""

    cdef bint absent(self, JsonNode* key) noexcept nogil:
        """Hear that an object lacks an awaited key."""

    cdef void begin_record(self, int64_t records) noexcept nogil:
        pass

    @cython.final
    cdef inline int64_t count(self) noexcept nogil:
        return self.nodes.size // sizeof(JsonNode*)

    @cython.final
    cdef inline JsonNode* node(self, int64_t number) noexcept nogil:
        return (<JsonNode**>self.nodes.data)[number]

    @cython.final
    cdef inline bint fail(self, Problem problem, JsonNode* culprit=NULL) noexcept nogil:
        self.problem, self.culprit = problem, culprit
        return False

    @cython.final
    cdef inline JsonNode** bucket(self, JsonNode* parent, Cursor name) noexcept nogil:
        cdef uint64_t hash = hash_name(name, SEED) + <size_t>parent
        return &self.buckets[fold(hash, 0x9e3779b97f4a7c15ULL) % BUCKETS]

    @cython.final
    cdef bint add(self, JsonNode* parent, const Cursor* name, JsonNode** added) noexcept nogil:
        """Add a key's node. With no name it is a list's item, and with no parent the record."""
        cdef int64_t size = left(name) if name else 0
        cdef JsonNode* node
        cdef JsonNode** bucket
        if self.count() > MOST_NODES:
            return self.fail(TOO_MANY)
        node = <JsonNode*>calloc(1, sizeof(JsonNode) + size)
        if not (node != NULL and push(&self.nodes, <size_t>node)):
            free(node)
            return self.fail(NO_ROOM)
        node.parent, node.number = parent, self.count() - 1
        if name:
            memcpy(node + 1, name.at, size)
            node.name = Cursor(<uint8_t*>(node + 1), <uint8_t*>(node + 1) + size)
            node.next_key, parent.first_key = parent.first_key, node
            bucket = self.bucket(parent, node.name)
            node.next_in_bucket, bucket[0] = bucket[0], node
        elif parent:
            parent.item = node
        added[0] = node
        return True

    @cython.final
    cdef JsonNode* planted(self, JsonNode* parent, bytes key) except NULL:
        """`add`, before the walk."""
        cdef Cursor name = over_bytes(key or b"")
        cdef JsonNode* node = NULL
        if not self.add(parent, NULL if key is None else &name, &node):
            raise MemoryError
        return node

    @cython.final
    cdef inline bint name(self, Cursor* cursor, Cursor* name) noexcept nogil:
        """Pass a key and its colon."""
        cdef int64_t size
        if not expect(cursor, c'"'):
            return self.fail(SYNTAX)
        name.at = cursor.at
        name.end = name.at + plain_run(cursor, NULL)
        if not accept(cursor, c'"'):
            cursor.at = name.at
            if not reserve(&self.unescaped, left(cursor)):
                return self.fail(NO_ROOM)
            size = copy_string(cursor, self.unescaped.data)
            if size < 0:
                return self.fail(BAD_STRING)
            name[0] = Cursor(self.unescaped.data, self.unescaped.data + size)
        return expect(cursor, c':') or self.fail(SYNTAX)

    @cython.final
    cdef inline bint key(self, Cursor* cursor, JsonNode* parent, JsonNode** key) noexcept nogil:
        """Pass a key and its colon, and find its node, if it has one."""
        cdef Cursor name
        cdef JsonNode* node
        if not self.name(cursor, &name):
            return False
        node = self.bucket(parent, name)[0]
        while node != NULL and not is_key(node, parent, name):
            node = node.next_in_bucket
        key[0] = node
        return node != NULL or self.new_key(parent, name, key)

    @cython.final
    cdef bint skip(self, Cursor* cursor, int depth) noexcept nogil:
        cdef Number number
        cdef Cursor name
        cdef Kind kind = begin_value(cursor, &number)
        cdef int closer = c']' if kind == LIST else c'}'
        if kind == STRING:
            return skip_string(cursor) or self.fail(BAD_STRING)
        if kind != LIST and kind != OBJECT:
            return kind != NOT_A_VALUE or self.fail(SYNTAX)
        if depth == DEEPEST:
            return self.fail(TOO_DEEP)
        if expect(cursor, closer):
            return True
        while (kind == LIST or self.name(cursor, &name)) and self.skip(cursor, depth + 1):
            if not expect(cursor, c','):
                return expect(cursor, closer) or self.fail(SYNTAX)
        return False

    @cython.final
    cdef inline int64_t items(self, Cursor* cursor, JsonNode* node, int depth) noexcept nogil:
        """Pass the rest of a list. Return its length, or -1."""
        cdef int64_t length = 0
        if depth == DEEPEST:
            self.fail(TOO_DEEP)
            return -1
        if expect(cursor, c']'):
            return 0
        while self.value(cursor, node.item, depth + 1):
            length += 1
            if not expect(cursor, c','):
                return length if expect(cursor, c']') or self.fail(SYNTAX) else -1
        return -1

    @cython.final
    cdef void find_last_values(self, Cursor cursor, JsonNode* node, int depth) noexcept nogil:
        """Look ahead through an object. The walk itself will come upon any problem."""
        cdef JsonNode* key = NULL
        while self.key(&cursor, node, &key):
            if key:
                key.last = cursor.at
            if not (self.skip(&cursor, depth + 1) and expect(&cursor, c',')):
                return

    @cython.final
    cdef bint members(self, Cursor* cursor, JsonNode* node, int depth) noexcept nogil:
        """Pass the rest of an object."""
        cdef int64_t found = 0
        cdef bint has_more = next_byte(cursor) != c'}'
        cdef JsonNode* key = NULL
        if depth == DEEPEST:
            return self.fail(TOO_DEEP)
        node.objects += 1
        if self.careful:
            self.find_last_values(cursor[0], node, depth)
        while has_more:
            if not self.key(cursor, node, &key):
                return False
            if not key or self.careful and key.last != cursor.at:
                if not self.skip(cursor, depth + 1):
                    return False
            elif key.seen_in == node.objects:
                return self.fail(REPEATED_KEY)
            else:
                key.seen_in = node.objects
                found += key.is_awaited
                if not self.value(cursor, key, depth + 1):
                    return False
            has_more = expect(cursor, c',')
        if not expect(cursor, c'}'):
            return self.fail(SYNTAX)
        return found == node.awaited or self.report_absent(node)

    @cython.final
    cdef bint report_absent(self, JsonNode* node) noexcept nogil:
        cdef JsonNode* key = node.first_key
        while key:
            if key.is_awaited and key.seen_in != node.objects and not self.absent(key):
                return False
            key = key.next_key
        return True

    @cython.final
    cdef bint whole_record(self, Cursor* cursor) noexcept nogil:
        """Pass a line, or an array's element. Records that were skipped may follow either."""
        cdef bint is_element = accept(cursor, c'[') or accept(cursor, c',')
        if next_byte(cursor) != c'{':
            return self.fail(NO_OBJECT)
        if not self.value(cursor, self.node(0), 0):
            return False
        if is_element:
            return next_byte(cursor) in (END, c',') or self.fail(SYNTAX)
        while accept(cursor, c' ') or accept(cursor, c'\r') or accept(cursor, c'\t'):
            pass
        return peek(cursor) in (END, c'\n') or self.fail(SURPLUS)

    def walk(self, const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends,
             bint careful):
        """List the bad records as (record, problem, offset in it, node or -1).

        If there are any, what was gathered is useless. Unless `careful`, the walk ends at the
        first, which a repeated key may explain.
        """
        cdef Cursor cursor, whole = over(data)
        cdef list failed = []
        self.careful = careful
        self.record = 0
        while self.record < starts.shape[0] and (careful or not failed):
            with nogil:
                while self.record < starts.shape[0]:
                    if not cut(whole, starts[self.record], ends[self.record], &cursor):
                        raise IndexError("a record lies outside the data")
                    self.begin_record(starts.shape[0])
                    if not self.whole_record(&cursor):
                        break
                    self.record += 1
            if self.record < starts.shape[0]:
                if self.problem == NO_ROOM:
                    raise MemoryError
                offset = cursor.at - whole.at - starts[self.record]
                node = self.culprit.number if self.culprit else -1
                failed.append((self.record, self.problem, offset, node))
                self.record += 1
        return failed


@cython.final
cdef class JsonSurvey(JsonWalker):
    """Grows a tree to fit the records. With `keys`, it leaves out their other top-level keys."""

    def __cinit__(self, keys):
        cdef JsonNode* root = self.planted(NULL, None)
        for key in keys or ():
            self.await_key(self.planted(root, key))
        root.is_closed = keys is not None

    cdef inline void note(self, JsonNode* node, Kind kind) noexcept nogil:
        if not node.firsts[<int>kind]:
            node.firsts[<int>kind] = self.record + 1

    cdef inline void await_key(self, JsonNode* key) noexcept nogil:
        key.is_awaited = True
        key.parent.awaited += 1

    cdef bint value(self, Cursor* cursor, JsonNode* node, int depth) noexcept nogil:
        cdef Number number
        cdef Kind kind = begin_value(cursor, &number)
        cdef const uint8_t* start = cursor.at
        self.note(node, kind)
        if kind == STRING:
            if not skip_string(cursor):
                return self.fail(BAD_STRING)
            if not fl_is_utf8(start, cursor.at - start):
                self.note(node, NOT_UTF8)
        elif kind == LIST:
            if not (node.item != NULL or self.add(node, NULL, &node.item)):
                return False
            return self.items(cursor, node, depth) >= 0
        elif kind == OBJECT:
            return self.members(cursor, node, depth)
        return kind != NOT_A_VALUE or self.fail(SYNTAX)

    cdef bint new_key(self, JsonNode* parent, Cursor name, JsonNode** key) noexcept nogil:
        if parent.is_closed:
            return True
        if not self.add(parent, &name, key):
            return False
        if parent.objects == 1:
            self.await_key(key[0])
        else:
            key[0].firsts[<int>MISSING] = parent.firsts[<int>OBJECT]
        return True

    cdef bint absent(self, JsonNode* key) noexcept nogil:
        self.note(key, MISSING)
        key.is_awaited = False
        key.parent.awaited -= 1
        return True

    def tree(self):
        """Each node after its parent, as (parent, key or None, {kind: its first record})."""
        cdef list nodes = []
        cdef JsonNode* node
        cdef int64_t k
        cdef int kind
        for k in range(self.count()):
            node = self.node(k)
            key = node.name.at[:left(&node.name)] if node.name.at else None
            firsts = {}
            for kind in range(KINDS):
                if node.firsts[kind]:
                    firsts[kind] = node.firsts[kind] - 1
            nodes.append((node.parent.number if node.parent else -1, key, firsts))
        return nodes


@cython.final
cdef class JsonParser(JsonWalker):
    """Gathers the values of a given tree, whose nodes are those of `NodePlan` in decoder.py.

    If the tree is `guessed`, a new key with a dot is a misfit, since it may spell a wanted name.
    Nulls may be filled with up to `room` bytes: a few bytes of JSON can stand for any number.
    """

    cdef tuple plans  # it owns the bytes of the fills
    cdef bint guessed
    cdef int64_t room

    def __cinit__(self, tuple plans, bint guessed, int64_t room):
        cdef JsonNode* node
        self.plans, self.guessed, self.room = plans, guessed, room
        for parent, key, kind, is_closed, may_be_null, may_be_missing, fill in plans:
            node = self.planted(self.node(parent) if 0 <= parent < self.count() else NULL, key)
            node.kind, node.is_closed, node.fill = kind, is_closed, over_bytes(fill)
            node.may_be_null, node.may_be_missing = may_be_null, may_be_missing
            if key is not None:
                node.is_awaited = True
                node.parent.awaited += 1
            if node.kind in (STRING, LIST) and not push(&node.offsets, 0):
                raise MemoryError

    cdef void begin_record(self, int64_t records) noexcept nogil:
        """Guess each column's size, since growing one copies it and fetches fresh pages."""
        cdef Vector* values
        cdef int64_t k
        if self.record == FIRST_RECORDS:
            for k in range(self.count()):
                values = &self.node(k).values
                reserve(values, min(values.size * records // FIRST_RECORDS * 5 // 4, 4 << 20))

    cdef bint value(self, Cursor* cursor, JsonNode* node, int depth) noexcept nogil:
        cdef Number number
        cdef Kind kind = begin_value(cursor, &number)
        cdef int64_t length
        cdef uint8_t is_true
        if node.kind == INTEGER and kind in (INTEGER, WIDE_INTEGER):
            return self.put(&node.values, 0 - number.digits if number.negative else number.digits)
        if node.kind == FLOAT and kind in (INTEGER, FLOAT, NOT_A_NUMBER, INFINITE):
            return self.put(&node.values, float_bits(kind, &number))
        if kind == NULL_VALUE:
            return self.put_null(node) if node.may_be_null else self.fail(MISFIT, node)
        if kind != node.kind:
            return self.fail(SYNTAX) if kind == NOT_A_VALUE else self.fail(MISFIT, node)
        if kind == STRING:
            return self.put_string(cursor, node)
        if kind == BOOLEAN:
            # Of the two words that have just been passed, only "true" has a u.
            is_true = (cursor.at - 2)[0] == c'u'
            return self.append(&node.values, Cursor(&is_true, &is_true + 1))
        if kind == OBJECT:
            return self.members(cursor, node, depth)
        length = self.items(cursor, node, depth)
        return length >= 0 and self.put(&node.offsets, last(&node.offsets) + length)

    cdef inline bint put(self, Vector* vector, int64_t value) noexcept nogil:
        return push(vector, value) or self.fail(NO_ROOM)

    cdef inline bint append(self, Vector* vector, Cursor data) noexcept nogil:
        if not reserve(vector, left(&data)):
            return self.fail(NO_ROOM)
        memcpy(vector.data + vector.size, data.at, left(&data))
        vector.size += left(&data)
        return True

    cdef bint put_string(self, Cursor* cursor, JsonNode* node) noexcept nogil:
        cdef Vector* values = &node.values
        cdef const uint8_t* start = cursor.at
        cdef int64_t size
        if not reserve(values, left(cursor)):
            return self.fail(NO_ROOM)
        size = copy_string(cursor, values.data + values.size)
        if size < 0:
            return self.fail(BAD_STRING)
        if not fl_is_utf8(start, cursor.at - start):
            return self.fail(BAD_TEXT, node)
        values.size += size
        return self.put(&node.offsets, values.size)

    cdef bint put_null(self, JsonNode* node) noexcept nogil:
        cdef JsonNode* key = node.first_key
        if node.kind == OBJECT:
            while key != NULL and self.put_null(key):
                key = key.next_key
            return key == NULL
        self.room -= left(&node.fill) + (8 if node.kind in (STRING, LIST) else 0)
        if self.room < 0:
            return self.fail(NO_ROOM)
        if node.kind == LIST:
            return self.put(&node.offsets, last(&node.offsets))
        if not self.append(&node.values, node.fill):
            return False
        return node.kind != STRING or self.put(&node.offsets, node.values.size)

    cdef bint new_key(self, JsonNode* parent, Cursor name, JsonNode** key) noexcept nogil:
        if parent.is_closed or self.guessed and memchr(name.at, c'.', left(&name)) != NULL:
            return self.fail(MISFIT, parent)
        return True

    cdef bint absent(self, JsonNode* key) noexcept nogil:
        return self.put_null(key) if key.may_be_missing else self.fail(MISFIT, key)

    def gathered(self):
        """For each node: its values' bytes, and the offsets of its strings or lists, or None."""
        cdef list nodes = []
        cdef JsonNode* node
        cdef int64_t k
        for k in range(self.count()):
            node = self.node(k)
            offsets = frombuffer(adopt(&node.offsets), int64) if node.offsets.data else None
            nodes.append((adopt(&node.values) if node.values.data else b"", offsets))
        return nodes


cdef inline uint64_t float_bits(Kind kind, const Number* number) noexcept nogil:
    cdef double value = NAN
    if kind == INTEGER:
        value = <double><int64_t>(0 - number.digits if number.negative else number.digits)
    elif kind == FLOAT:
        value = fl_nearest_double(number)
    elif kind == INFINITE:
        value = -INFINITY if number.negative else INFINITY
    return fl_get_u64(&value, 0)
