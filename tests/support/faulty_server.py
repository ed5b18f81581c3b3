"""An HTTP/1.1 and S3 server on 127.0.0.1 that serves a folder, and misbehaves on request.

    with FaultyServer(folder) as server:
        server.faults += [503, "reset"]     # One for each of the next requests.
        server.always = "ignore ranges"     # For every request after those.

`server.url + "/bucket/key"` and `s3://bucket/key` are both `folder/bucket/key`. A fault is a
status, one of `FAULTS`, None for a sound reply, or a function of the `Request`. The function
returns one of those, or a whole reply as `(status, headers, body)`. Signatures are not checked.
"""

import contextlib
import os
import re
import select
import socket
import ssl
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit
from xml.sax.saxutils import escape

FAULTS = {
    "hang up": "closes the connection without a reply",
    "silence": "never replies",
    "reset": "resets the connection after half of the body",
    "short": "closes the connection after half of the body",
    "stall": "goes silent after half of the body",
    "pause": "waits for `pause` seconds after half of the body",
    "half range": "answers with the first half of the range, and says so",
    "wrong range": "starts one byte before the range",
    "ignore ranges": "answers 200 with everything",
    "chunked": "ignores ranges, and sends chunks with no length",
    "no length": "ignores ranges, and ends the body by closing",
    "ignore if-match": "serves a replaced object",
    "weak etag": "gives a weak ETag, which never matches",
    "no etag": "gives only Last-Modified",
    "no version": "gives neither an ETag nor Last-Modified",
    "expired token": "answers as S3 does, quoting the token",
}


class Request(NamedTuple):
    target: str
    headers: dict  # The names are in lower case.


def isolate_aws(monkeypatch, endpoint):
    """Give botocore dummy keys and a local endpoint, and nothing of the user's."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)


class FaultyServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder, *, latency=0.0, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.folder, self.latency, self.pause, self.page = Path(folder), latency, 0.1, 1000
        self.faults, self.always = [], None
        self.tunnel_port = None  # Where a proxy's tunnels lead, if not to the port that is asked.
        self.requests, self.bytes_sent, self.connections = [], 0, 0
        self.lock, self.stopping, self.sockets = threading.Lock(), threading.Event(), set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.stopping.set()
        self.shutdown()
        self.drop_connections()
        self.server_close()

    def drop_connections(self):
        for sock in list(self.sockets):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with self.server.lock:
            self.server.connections += 1
            self.server.sockets.add(self.connection)
        with contextlib.suppress(OSError):
            super().handle()
        self.server.sockets.discard(self.connection)

    def do_GET(self):
        server = self.server
        request = Request(self.path, {name.lower(): text for name, text in self.headers.items()})
        with server.lock:
            server.requests.append(request)
            fault = server.faults.pop(0) if server.faults else server.always
        fault = fault(request) if callable(fault) else fault
        assert not isinstance(fault, str) or fault in FAULTS, fault
        server.stopping.wait(None if fault == "silence" else server.latency)
        if fault in ("hang up", "silence"):
            self.close_connection = True
        else:
            with contextlib.ExitStack() as self.files:
                self.send(*self.answer(request, fault), fault)

    do_HEAD = do_GET

    def do_CONNECT(self):
        """Act as a proxy's tunnel, to this machine only."""
        self.server.requests.append(Request(self.path, {}))
        self.close_connection = True
        port = self.server.tunnel_port or int(self.path.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)

    def answer(self, request, fault):
        if isinstance(fault, tuple):
            return fault
        if isinstance(fault, int):
            return fault, {}, f"{request}".encode()
        if fault == "expired token":
            return 400, {}, f"<Error><Code>ExpiredToken</Code>{request}</Error>".encode()
        url = urlsplit(request.target)
        path, query = self.server.folder / unquote(url.path).lstrip("/"), dict(parse_qsl(url.query))
        if "list-type" in query and path.is_dir():
            return 200, {}, self.listing(path, query)
        if ".." in path.parts or not path.is_file():
            return 404, {}, b"<Error><Code>NoSuchKey</Code></Error>"
        self.file = self.files.enter_context(path.open("rb"))
        return self.contents(self.file, request.headers, fault)

    def contents(self, file, asked, fault):
        """A body that is a range stands for those bytes of the file."""
        stat = os.fstat(file.fileno())
        size, tag = stat.st_size, ("W/" if fault == "weak etag" else "") + _etag(stat)
        headers = {"Last-Modified": self.date_time_string(stat.st_mtime)}
        headers |= {} if fault == "no etag" else {"ETag": tag}
        if fault == "no version":
            headers = {}
        matches = "if-match" not in asked or (asked["if-match"] == tag and tag[0] == '"')
        if not matches and fault != "ignore if-match":
            return 412, {}, b""
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", asked.get("range", ""))
        if not span or fault in ("ignore ranges", "chunked", "no length"):
            return 200, headers, file.read() if fault == "chunked" else range(size)
        start, stop = int(span[1]) - (fault == "wrong range"), min(int(span[2]) + 1, size)
        if start >= size:
            return 416, {"Content-Range": f"bytes */{size}"}, b""
        if fault == "half range":
            stop -= (stop - start) // 2
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        return 206, headers, range(start, stop)

    def listing(self, bucket, query):
        prefix, items = query.get("prefix", ""), {}
        encode = quote_plus if "encoding-type" in query else escape
        for path in bucket.rglob("*"):
            key = path.relative_to(bucket).as_posix() + "/" * path.is_dir()
            if not key.startswith(prefix):
                continue
            if "delimiter" in query and (slash := key.find("/", len(prefix))) >= 0:
                key = key[: slash + 1]
                items[key] = f"<CommonPrefixes><Prefix>{encode(key)}</Prefix></CommonPrefixes>"
            else:
                stat = path.stat()
                items[key] = (
                    f"<Contents><Key>{encode(key)}</Key><ETag>{_etag(stat)}</ETag>"
                    f"<Size>{stat.st_size if path.is_file() else 0}</Size></Contents>"
                )
        start = int(query.get("continuation-token", 0))
        stop = start + self.server.page
        return (
            '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            f"<EncodingType>{query.get('encoding-type', '')}</EncodingType>"
            f"<IsTruncated>{str(stop < len(items)).lower()}</IsTruncated>"
            f"<NextContinuationToken>{stop}</NextContinuationToken>"
            f"{''.join(items[key] for key in sorted(items)[start:stop])}</ListBucketResult>"
        ).encode()

    def send(self, status, headers, body, fault):
        self.send_response(status)
        if fault == "chunked":
            headers = {**headers, "Transfer-Encoding": "chunked"}
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        elif fault != "no length":
            headers = {"Content-Length": len(body), **headers}
        for name, text in headers.items():
            self.send_header(name, text)
        self.end_headers()
        if self.command == "HEAD":
            return
        broken = fault in ("reset", "short", "stall")
        self.close_connection |= broken or fault == "no length"
        half = len(body) // 2 if broken or fault == "pause" else len(body)
        with self.server.lock:
            self.server.bytes_sent += half if broken else len(body)
        self.write(body[:half])
        if fault == "pause":
            self.server.stopping.wait(self.server.pause)
            self.write(body[half:])
        elif fault == "stall":
            self.server.stopping.wait()
        elif fault == "reset":
            linger = struct.pack("HH" if os.name == "nt" else "ii", 1, 0)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.connection.close()

    def write(self, body):
        if not isinstance(body, range):
            self.wfile.write(body)
        elif isinstance(self.connection, ssl.SSLSocket):
            # Over TLS, `sendfile` sends records of half the usual size.
            self.file.seek(body.start)
            for start in body[:: 1 << 20]:
                self.wfile.write(self.file.read(min(1 << 20, body.stop - start)))
        elif body:
            # In a benchmark the server shares its client's cores, so it copies nothing itself.
            self.file.seek(body.start)
            self.connection.sendfile(self.file, body.start, len(body))


def _etag(stat):
    return f'"{stat.st_ino:x}-{stat.st_mtime_ns:x}-{stat.st_size:x}"'
