"""Read the plain data in a pickle, without importing or calling anything that it names.

The standard unpickler can be told which globals to allow, but it still allocates what a length
claims and hashes keys of any depth. This one does neither, and leaves long strings in the file.
"""

from codecs import escape_decode
from struct import unpack

cimport cython

cdef enum:
    WINDOW = 1 << 16
    LONGEST_INLINE = 1 << 10
    # A batch makes two calls for each array. A long chain of them would overflow the stack.
    MOST_CALLS = 100
    # One byte can make an object of 64. A batch needs about four opcodes for each record.
    MOST_OPCODES = 1 << 21


cdef class Call:
    """Stands in for `name(*arguments)`, with the state that the pickle would give the result."""

    cdef readonly object name, arguments, state


cdef class LongString:
    """Stands in for a long string."""

    cdef readonly Py_ssize_t offset, size


cdef object as_integer(arguments):
    """The value of a numpy scalar, or None if it is no integer."""
    dtype, data = arguments
    kind, order = (<bytes?>next(iter(dtype.arguments), None))[:1], dtype.state[1:2]
    if kind not in (b"i", b"u") or len(<bytes?>data) > 8:
        return None
    return int.from_bytes(data, "big" if order == [b">"] else "little", signed=kind == b"i")


@cython.final
cdef class Machine:
    """`read(size, offset)` gives the pickle's bytes.

    Raises ValueError, EOFError at a cut, or OverflowError past a limit.
    """

    cdef object read, allowed
    cdef bytes window
    cdef Py_ssize_t start, size, calls, encoded
    cdef readonly Py_ssize_t offset
    cdef list stack, marks
    cdef dict memo

    def __cinit__(self, read, Py_ssize_t size, allowed):
        self.read, self.size, self.allowed = read, size, allowed
        self.window, self.stack, self.marks, self.memo = b"", [], [], {}

    cdef Py_ssize_t skip(self, unsigned long long size) except -1:
        if size > <unsigned long long>(self.size - self.offset):
            raise EOFError
        self.offset += size
        return self.offset - size

    cdef Py_ssize_t fetch(self, Py_ssize_t size) except -1:
        """Pass over `size` bytes, and return where they are in the window."""
        cdef Py_ssize_t at = self.skip(size)
        if self.offset > self.start + len(self.window):
            self.start, self.window = at, self.read(max(size, WINDOW), at)
        return at - self.start

    cdef unsigned long long number(self, int size) except? 0:
        cdef Py_ssize_t k, at = self.fetch(size)
        cdef const unsigned char* data = self.window
        cdef unsigned long long value = 0
        for k in range(size):
            value |= <unsigned long long>data[at + k] << 8 * k
        return value

    cdef object string(self, int length_size):
        cdef unsigned long long size = self.number(length_size)
        cdef Py_ssize_t at
        cdef LongString span
        if size <= LONGEST_INLINE:
            at = self.fetch(size)
            return self.window[at:at + <Py_ssize_t>size]
        span = LongString()
        span.offset, span.size = self.skip(size), size
        return span

    cdef bytes line(self):
        cdef Py_ssize_t at, end = self.window.find(b"\n", self.offset - self.start)
        while end < 0:
            if self.start + len(self.window) >= self.size:
                raise EOFError
            at = max(WINDOW, 2 * (self.start + len(self.window) - self.offset))
            self.start, self.window = self.offset, self.read(at, self.offset)
            end = self.window.find(b"\n")
        at = self.fetch(end + 1 - (self.offset - self.start))
        return self.window[at:end]

    cdef list pop(self, Py_ssize_t count):
        if not 0 <= count <= len(self.stack):
            raise ValueError("it uses a value that it never made")
        cdef list top = self.stack[len(self.stack) - count:]
        del self.stack[len(self.stack) - count:]
        return top

    cdef list pop_to_mark(self):
        return self.pop(len(self.stack) - self.marks.pop() if self.marks else -1)

    cdef object top(self):
        if not self.stack:
            raise ValueError("it uses a value that it never made")
        return self.stack[len(self.stack) - 1]

    cdef object named(self, module, name):
        if not (isinstance(module, bytes) and isinstance(name, bytes)):
            raise TypeError
        name = (module + b"." + name).decode(errors="replace")
        if name not in self.allowed:
            raise ValueError(f"it names {name[:80]!r}, and fastload never runs code from a file")
        return name

    cdef object update(self, dict target, list items):
        for key, value in zip(items[::2], items[1::2], strict=True):
            if isinstance(key, bytes):
                target[key] = value
        return target

    cdef object reduced(self, name, arguments):
        """A stand-in for a call, or the plain value if the call only spells one."""
        cdef Call call
        if name == "_codecs.encode":
            return self.as_bytes(arguments)
        if name == "__builtin__.bytes" and arguments == []:
            return b""
        if isinstance(name, str) and name.endswith(".scalar"):
            return as_integer(arguments)
        self.calls += 1
        if self.calls > MOST_CALLS:
            raise OverflowError(f"{MOST_CALLS} objects")
        call = Call()
        call.name, call.arguments = name, arguments
        return call

    cdef bytes as_bytes(self, arguments):
        """Before protocol 3, Python 3 writes bytes as text with a character for each."""
        text, encoding = arguments
        if encoding != b"latin1":
            raise TypeError
        if isinstance(text, LongString):
            text = self.read(text.size, text.offset)
        # Without this, a few opcodes could copy one long string again and again.
        self.encoded += len(<bytes?>text)
        if self.encoded > 2 * self.size:
            raise OverflowError("twice its own size in strings")
        return text.decode("utf8").encode("latin1")

    cdef object value(self, char code):
        """The value that an opcode makes. All strings come back as bytes."""
        if code in b"KM":
            return self.number(1 if code == b"K" else 2)
        if code == b"J":
            return <int>self.number(4)
        if code in b"IL":
            return int(self.line().rstrip(b"L")[:40])
        if code in b"UC\x8c":
            return self.string(1)
        if code in b"TBX":
            return self.string(4)
        if code in b"\x8d\x8e\x96":
            return self.string(8)
        if code == b"\x8a":
            return int.from_bytes(self.string(1), "little", signed=True)
        if code == b"S":
            quoted = self.line()
            return escape_decode(quoted[1:len(quoted) - 1])[0]
        if code == b"V":
            return self.line().decode("raw-unicode-escape").encode("utf8", "surrogatepass")
        if code == b"F":
            return float(self.line()[:40])
        if code == b"G":
            return unpack(">d", self.number(8).to_bytes(8, "little"))[0]
        if code in b"N\x88\x89":
            return None if code == b"N" else code == b"\x88"
        if code in b"])":
            return []
        if code in b"lt":
            return self.pop_to_mark()
        if code in b"\x85\x86\x87":
            return self.pop(<unsigned char>code - 0x84)
        if code in b"}d":
            return self.update({}, self.pop_to_mark() if code == b"d" else [])
        if code == b"c":
            return self.named(self.line(), self.line())
        if code == b"\x93":
            module, name = self.pop(2)
            return self.named(module, name)
        if code in b"ghj":
            return self.memo[self.memo_key(code == b"g", code == b"h")]
        if code == b"R":
            name, arguments = self.pop(2)
            return self.reduced(name, arguments)
        raise ValueError(f"opcode {code & 0xff:#04x} has no place in a pickle of plain data")

    cdef object memo_key(self, bint in_text, bint in_a_byte):
        return int(self.line()[:10]) if in_text else self.number(1 if in_a_byte else 4)

    def run(self):
        """Return what the pickle holds. Tuples come back as lists."""
        cdef char code = <char>self.number(1)
        cdef Py_ssize_t opcodes = 0
        try:
            while code != b".":
                opcodes += 1
                if opcodes > MOST_OPCODES:
                    raise OverflowError(f"{MOST_OPCODES:,} opcodes")
                if code in b"\x80\x95":
                    self.number(1 if code == b"\x80" else 8)
                elif code == b"(":
                    self.marks.append(len(self.stack))
                elif code in b"pqr":
                    self.memo[self.memo_key(code == b"p", code == b"q")] = self.top()
                elif code == b"\x94":
                    self.memo[len(self.memo)] = self.top()
                elif code in b"ae":
                    items = self.pop(1) if code == b"a" else self.pop_to_mark()
                    list.extend(self.top(), items)
                elif code in b"su":
                    items = self.pop(2) if code == b"s" else self.pop_to_mark()
                    self.update(<dict?>self.top(), items)
                elif code == b"b":
                    items = self.pop(1)
                    (<Call?>self.top()).state = items[0]
                else:
                    self.stack.append(self.value(code))
                code = <char>self.number(1)
        except (TypeError, KeyError, AttributeError):
            raise ValueError("its opcodes don't fit together") from None
        return self.top()
