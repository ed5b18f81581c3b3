"""Replies that are written by hand are read as `http.client` reads them, or are refused."""

import errno
import http.client
import io
import itertools
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from fastload._storage.remote import waiting
from fastload._storage.remote.connections import host_of
from fastload._storage.remote.waiting import Setback
from fastload._storage.remote.wire import Reply, request

OK = b"HTTP/1.1 200 OK\r\n"
FIVE = b"Content-Length: 5\r\n"
CHUNKED = OK + b"Transfer-Encoding: Chunked\r\n"
# Each has the body "hello". After the first kind, the connection can be used again.
LASTING = [
    OK + FIVE + b"\r\nhello",
    b"HTTP/1.1 206\ncontent-length:5 \n\nhello",
    b"HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\n" + FIVE + b"\r\nhello",
    b"HTTP/1.1 100 Continue\r\n\r\n" + OK + FIVE + b"\r\nhello",
    OK + FIVE + FIVE + b"\r\nhello",
    OK + b"X-Note: \xe9\xa0:\r\n Content-Length: 3\r\nX-Empty:\r\n" + FIVE + b"\r\nhello",
    CHUNKED + b"\r\n2\r\nhe\r\n003;name=value\r\nllo\r\n0\r\n\r\n",
    CHUNKED + b"Content-Length: 1\r\n\r\n5\r\nhello\r\n0\r\nTrailer: x\r\n\r\n",
]
CLOSING = [
    OK + b"Connection: close\r\n" + FIVE + b"\r\nhello",
    b"HTTP/1.0 200 OK\r\n" + FIVE + b"\r\nhello",
    OK + b"\r\nhello",
]
GARBLED = {
    "another protocol": b"SSH-2.0-hush\r\n",
    "no status": b"HTTP/1.1 OK\r\n\r\n",
    "two lengths": OK + FIVE + b"Content-Length: 4\r\n\r\nhello",
    "negative length": OK + b"Content-Length: -5\r\n\r\nhello",
    "empty length": OK + b"Content-Length:\r\n\r\nhello",
    "huge length": OK + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\nhello",
    "unknown coding": OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
    "long chunk": CHUNKED + b"\r\n4\r\nhello\r\n0\r\n\r\n",
    "signed chunk": CHUNKED + b"\r\n-5\r\nhello\r\n0\r\n\r\n",
}


def reply_to(data, step=1 << 20):
    """A reply whose bytes arrive `step` at a time, and what it says of its connection."""
    rest, released = iter(data), []

    def recv_into(buffer):
        piece = bytes(itertools.islice(rest, min(step, len(buffer))))
        buffer[: len(piece)] = piece
        return len(piece)

    return Reply(SimpleNamespace(recv_into=recv_into), released.append), released


@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize("data", LASTING + CLOSING)
def test_reply_is_read_as_http_client_reads_it(data, step):
    theirs = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(data)))
    theirs.begin()
    reply, released = reply_to(data, step)
    assert (reply.status, reply.length) == (theirs.status, theirs.length)
    assert reply.headers.keys() == {name.lower() for name in theirs.headers}
    assert reply.read(2) + reply.read(100) == theirs.read() == b"hello"
    reply.close()
    reply.close()
    assert released == [not theirs.will_close] == [data in LASTING]


@pytest.mark.parametrize("data", LASTING)
def test_reply_that_is_cut_anywhere_is_noticed(data):
    # A body in chunks is whole once the empty one has come.
    for size in range(data.find(b"\n0\r\n") + 4 if b"Chunked" in data else len(data)):
        with pytest.raises(Setback, match="ended early"):
            reply_to(data[:size])[0].read(100)


@pytest.mark.parametrize("data", LASTING)
def test_connection_with_some_of_a_body_left_is_not_used_again(data):
    reply, released = reply_to(data)
    assert reply.read(2) == b"he"
    reply.close()
    assert released == [False]


@pytest.mark.parametrize(
    ("data", "reusable"),
    [
        (b"HTTP/1.1 200\tOK\r\nContent-Length: 5, 5\r\nTransfer-Encoding:\r\n\r\nhello", True),
        (CHUNKED + b"Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n", True),
        (CHUNKED + b"\r\n5\r\nhello\r\n0\r\n", False),
    ],
)
def test_sloppy_reply_that_leaves_no_doubt_is_read(data, reusable):
    reply, released = reply_to(data)
    assert (reply.delimited, reply.read(100)) == (True, b"hello")
    reply.close()
    assert released == [reusable]


@pytest.mark.parametrize("data", GARBLED.values(), ids=GARBLED)
def test_garbled_reply_is_refused_without_being_quoted(data):
    with pytest.raises(Setback, match=r"^the reply is not valid HTTP\. Are the .* right\?$"):
        reply_to(data)[0].read(100)


@pytest.mark.parametrize(
    ("start", "again"),
    [(b"", b"x"), (OK, b"A: b\r\n"), (OK + FIVE, b" b\r\n"), (b"", b"HTTP/1.1 103 Hints\r\n\r\n")],
)
def test_endless_head_is_refused(start, again):
    with pytest.raises(Setback, match="not valid HTTP"):
        reply_to(itertools.chain(start, itertools.cycle(again)))


def test_bytes_before_a_reset_are_given_before_the_error():
    def arriving():
        yield from OK + FIVE + b"\r\nhel"
        raise ConnectionResetError(errno.ECONNRESET, "hush")

    reply, buffer = reply_to(arriving(), 1)[0], memoryview(bytearray(5))
    assert buffer[: reply.readinto(buffer)] == b"hel"
    with pytest.raises(Setback, match=r"broke off: ConnectionResetError$"):
        reply.readinto(buffer)


def test_body_that_trickles_in_can_be_interrupted(monkeypatch):
    reply, _ = reply_to(itertools.chain(OK + b"\r\n", itertools.repeat(0)), 1)
    calls = iter(range(3))
    monkeypatch.setattr(waiting, "TICK", -1)
    monkeypatch.setattr(waiting, "checkpoint", lambda: next(calls))
    with pytest.raises(StopIteration):
        reply.read(100)


def test_status_that_has_no_body_waits_for_none():
    reply, _ = reply_to(b"HTTP/1.1 204 No Content\r\n\r\nnext")
    assert (reply.length, reply.read(9)) == (0, b"")


def test_request_has_these_bytes():
    headers = {"Host": "h", "If-Match": '"\xe9\x85"'}
    assert (
        request("/a?b", headers) == b'GET /a?b HTTP/1.1\r\nHost: h\r\nIf-Match: "\xe9\x85"\r\n\r\n'
    )


@pytest.mark.parametrize("token", ["hush\n", "hush\rA: b", "hush\0"])
def test_value_cannot_start_another_header(token):
    with pytest.raises(Setback, match=r"^a key, a token or an ETag holds a control character$"):
        request("/", {"X-Amz-Security-Token": token})


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("http://me:hush@LocalHost:80/x", "localhost"),
        ("https://localhost:80", "localhost:80"),
        ("https://[::1]:443", "[::1]"),
        ("http://[::1%25lo]:9000", "[::1]:9000"),
        ("http://bücher.invalid", "xn--bcher-kva.invalid"),
    ],
)
def test_host_header(url, host):
    assert host_of(urlsplit(url)) == host
