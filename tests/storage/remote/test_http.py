"""Reads from a web server end in the right bytes or a clear error."""

import base64
import errno
import os
import pickle
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from faulty_server import FaultyServer

import fastload as fl
from fastload._storage.remote import RangesIgnored, is_url, public_name, store_for, waiting
from fastload._values.errors import ChangedError


def at(url, **options):
    return store_for(url, options).object(url)


def read(remote, start, stop):
    buffer = bytearray(stop - start)
    remote.readinto(memoryview(buffer), start)
    return buffer


def redirect(location):
    return 302, {"Location": location}, b"Moved."


@pytest.fixture
def x(server, data):
    """An object with a secret in each place that can hold one."""
    url = server.url.replace("//", "//me:hush@") + "/b/x?Signature=hush"
    return at(url, headers={"X-Key": "hush"})


def test_reads_take_one_request_each_on_one_connection(server, data, x):
    assert (x.size, x.version, server.requests) == (None, None, [])
    assert x.head(10) == data[:10]
    assert x.size == len(data)
    assert read(x, 1000, 900_000) == data[1000:900_000]
    assert read(x, 5, 5) == b""
    assert (len(server.requests), server.connections, server.bytes_sent) == (2, 1, 899_010)
    headers = server.requests[1].headers
    assert (headers["if-match"], headers["accept-encoding"]) == (x.version, "identity")
    assert headers["authorization"] == "Basic " + base64.b64encode(b"me:hush").decode()


@pytest.mark.parametrize("fault", [None, "ignore ranges", "chunked"])
@pytest.mark.parametrize("contents", [b"", b"abc"])
def test_head_of_a_short_object_is_all_of_it(server, contents, fault):
    (server.folder / "b/x").write_bytes(contents)
    server.always, x = fault, at(server.url + "/b/x")
    assert (x.head(100), x.size) == (contents, len(contents))
    assert b"".join(x.chunks()) == contents


def test_range_outside_the_object_is_refused(data, x, fails):
    fails(OSError, "no bytes from", read, x, len(data), len(data) + 1)
    fails(OSError, "outside", read, x, len(data) - 1, len(data) + 1)


def test_64_requests_are_in_flight_at_once_and_their_connections_are_kept(server, data, x):
    everyone = threading.Barrier(64, timeout=60)
    server.always = lambda request: (everyone.wait(), None)[1]
    with ThreadPoolExecutor(64) as pool:
        pieces = list(pool.map(lambda i: read(x, i * 1000, i * 1000 + 1000), range(128)))
    assert b"".join(pieces) == data[:128_000]
    assert server.connections == 64


PASSING = [429, 500, 503, "hang up", "silence", "reset", "short", "stall"]


@pytest.mark.parametrize("fault", PASSING)
def test_passing_fault_is_retried(server, data, x, fault, monkeypatch):
    monkeypatch.setattr(waiting, "TIMEOUT", 0.1)
    server.faults = [fault]
    assert x.head(100) == data[:100]
    server.faults = [fault]
    assert read(x, 7, len(data)) == data[7:]
    server.faults = [fault]
    assert b"".join(x.chunks()) == data
    assert len(server.requests) >= 6


@pytest.mark.parametrize("fault", [*PASSING, "wrong range"])
def test_lasting_fault_is_an_error_after_a_bounded_number_of_requests(
    server, x, fault, fails, monkeypatch
):
    monkeypatch.setattr(waiting, "TIMEOUT", 0.05)
    monkeypatch.setattr(waiting, "ATTEMPTS", 3)
    server.always = fault
    fails(OSError, r"/b/x: .*tried 3 times", read, x, 1, 100_000)
    assert len(server.requests) <= 3


def test_broken_read_resumes_where_it_stopped(server, data, x, monkeypatch):
    monkeypatch.setattr(waiting, "ATTEMPTS", 2)
    server.faults = ["short", "short"]
    assert read(x, 0, len(data)) == data
    assert server.bytes_sent == len(data)


def test_slow_body_is_waited_for(server, data, x):
    server.faults = ["pause"]
    assert read(x, 0, 1000) == data[:1000]
    assert len(server.requests) == 1


def test_connection_that_the_server_closed_costs_no_attempt(server, data, x, monkeypatch):
    monkeypatch.setattr(waiting, "ATTEMPTS", 1)
    x.head(1)
    server.drop_connections()
    assert x.head(5) == data[:5]


@pytest.mark.parametrize(
    ("status", "kind"),
    [(404, FileNotFoundError), (401, PermissionError), (403, PermissionError), (400, OSError)],
)
def test_final_status_is_not_retried(server, x, status, kind, fails):
    server.always = status
    fails(kind, f"answered {status}", x.head, 1)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "problem"),
    [(b"HTTP/1.1 200 OK\r\nContent-Length: 0", "ended early"), (b"SSH-2.0-hush\r\n", "not HTTP")],
)
def test_head_that_is_cut_or_garbled_is_refused(server, reply, problem, fails, monkeypatch):
    def answer():
        with listener.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(reply)

    monkeypatch.setattr(waiting, "ATTEMPTS", 1)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(answer)
        fails(OSError, problem, at(f"http://127.0.0.1:{listener.getsockname()[1]}/x").head, 1)


def test_closed_port_is_an_error(server, fails):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        x = at(f"http://127.0.0.1:{unused.getsockname()[1]}/x?token=hush")
        fails(OSError, "ConnectionRefused|Timeout", x.head, 1)


@pytest.mark.parametrize("fault", ["ignore ranges", "chunked"])
def test_server_that_ignores_ranges_is_read_whole(server, data, x, fault, fails):
    server.always = fault
    fails(RangesIgnored, "ignores ranges", read, at(server.url + "/b/x"), 5, 10)
    assert (x.head(10), x.ranged) == (data[:10], False)
    fails(RangesIgnored, "ignores ranges", read, x, 0, 10)
    assert (b"".join(x.chunks()), x.size) == (data, len(data))


def test_body_that_could_be_cut_unnoticed_is_refused(server, x, fails):
    server.always = "no length"
    fails(OSError, "no length", list, x.chunks())


def test_compressed_reply_is_refused_unless_the_file_is_gzip(server, x, fails):
    server.always = 200, {"Content-Encoding": "gzip"}, b"packed"
    fails(OSError, "compresses", x.head, 6)
    assert at(server.url + "/b/x.gz").head(6) == b"packed"


@pytest.mark.parametrize("fault", [None, "ignore if-match", "weak etag", "no etag"])
@pytest.mark.parametrize("size", [1_500_000, 3, 0])
def test_replaced_object_is_never_mixed_with_the_old_one(server, data, x, fault, size, fails):
    server.always = fault
    x.head(1)
    assert read(x, 10, 20) == data[10:20]
    (server.folder / "b/x").write_bytes(bytes(size))
    os.utime(server.folder / "b/x", (1, 1))
    fails(ChangedError, "replaced", read, x, 10, 20)
    fails(ChangedError, "replaced", list, x.chunks())


def test_object_replaced_between_two_halves_of_a_read_is_noticed(server, x, fails):
    server.faults = ["short", lambda request: os.utime(server.folder / "b/x", (1, 1))]
    fails(ChangedError, "replaced", read, x, 0, 1000)


def test_signed_url_is_sent_as_it_was_given(server, data):
    target = "/b/%78?a=%2f%2F+|[]~&b=%zz&c=="
    server.faults = [redirect(server.url + target)]
    assert at(server.url + target).head(3) == data[:3]
    assert [request.target for request in server.requests] == [target, target]


def test_headers_follow_a_redirect_only_on_the_same_host(server, data, x):
    with FaultyServer(server.folder) as other:
        server.faults = [redirect("/elsewhere"), redirect(other.url + "/b/x")]
        assert x.head(5) + read(x, 5, 10) == data[:10]
    assert [request.headers["x-key"] for request in server.requests] == ["hush", "hush"]
    assert len(other.requests) == 2
    for request in other.requests:
        assert not {"authorization", "x-key"} & set(request.headers)


def test_expired_redirect_is_resolved_again(server, data, x, fails):
    with FaultyServer(server.folder) as other:
        server.faults = [redirect(f"{other.url}/b/x?sig=hush{i}") for i in range(4)]
        x.head(1)
        other.faults = [403]
        assert read(x, 5, 10) == data[5:10]
        assert other.requests[-1].target.endswith("hush1")
        other.always = 403
        fails(PermissionError, "403", x.head, 1)


@pytest.mark.parametrize("location", ["/b/x?hush", "ftp://127.0.0.1/hush", "http://[hush"])
def test_endless_or_invalid_redirect_is_an_error(server, x, location, fails):
    server.always = redirect(location)
    fails(OSError, "redirects", x.head, 1)


def test_proxy_comes_from_the_environment(server, data, monkeypatch):
    with FaultyServer(server.folder) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:hush@"))
        assert at(server.url + "/b/x").head(3) == data[:3]
        assert (proxy.requests[0].target, server.requests) == (server.url + "/b/x", [])
        assert "proxy-authorization" in proxy.requests[0].headers
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        at(server.url + "/b/x").head(3)
        assert len(proxy.requests) == len(server.requests) == 1


def test_tls_is_verified_and_can_pass_through_a_proxy(server, data, monkeypatch, fails):
    authority = pytest.importorskip("trustme").CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with FaultyServer(server.folder, tls=tls) as secure:
        url = secure.url + "/b/x?token=hush"
        fails(OSError, "not trusted", at(url).head, 1)
        authority.cert_pem.write_to_path(server.folder / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(server.folder / "ca.pem"))
        fails(OSError, "not trusted", at(url.replace("127.0.0.1", "localhost")).head, 1)
        secure.faults = ["short", "pause", redirect(server.url + "/b/x")]
        assert read(at(url), 0, len(data)) == data
        fails(OSError, "less secure", at(url).head, 1)
        monkeypatch.setenv("https_proxy", server.url)
        assert at(url).head(5) == data[:5]
        assert [request.target for request in server.requests] == [secure.url[8:]]


class Interrupt(BaseException):
    pass


@pytest.mark.parametrize("fault", ["silence", "stall", (503, {"Retry-After": 1000}, b"")])
def test_checkpoint_ends_a_wait_and_later_reads_are_right(server, data, x, fault, monkeypatch):
    calls = iter(range(10))

    def checkpoint():
        if next(calls, None) is None:
            raise Interrupt

    x.head(1)
    server.faults = [fault]
    with monkeypatch.context() as patch, pytest.raises(Interrupt):
        patch.setattr(waiting, "checkpoint", checkpoint)
        read(x, 0, 1000)
    assert len(server.requests) == 2
    assert read(x, 2000, 3000) == data[2000:3000]
    assert len(server.requests) == 3


@pytest.mark.parametrize("error", [TimeoutError(), TimeoutError(errno.ETIMEDOUT, "late")])
def test_alarm_just_after_bytes_have_come_never_shifts_the_rest(data, x, error, monkeypatch):
    receive, alarms = socket.socket.recv_into, [error]

    def interrupted(sock, buffer):
        count = receive(sock, buffer)
        if len(buffer) > 100_000 and alarms:
            raise alarms.pop()
        return count

    monkeypatch.setattr(socket.socket, "recv_into", interrupted)
    # An error with a number can't be told from the socket's own, so the read is resumed.
    if not error.errno:
        with pytest.raises(TimeoutError):
            read(x, 0, len(data))
    assert read(x, 0, len(data)) == data
    assert alarms == []


def test_checkpoint_ends_a_handshake_that_gets_no_answer(server, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        calls = iter([False, False, True])

        def checkpoint():
            if next(calls):
                raise Interrupt

        monkeypatch.setattr(waiting, "checkpoint", checkpoint)
        monkeypatch.setattr(waiting, "ATTEMPTS", 1)
        with pytest.raises(Interrupt):
            at(f"https://127.0.0.1:{mute.getsockname()[1]}/x").head(1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_makes_its_own_connections(server, data, x):
    chunks = x.chunks()
    first = next(chunks)
    x.head(1)
    if (child := os.fork()) == 0:
        right = False
        try:
            right = first + b"".join(chunks) == data and read(x, 5, 50) == data[5:50]
        finally:
            os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert first + b"".join(chunks) == data
    assert read(x, 5, 50) == data[5:50]
    assert (server.connections, len(server.requests)) == (3, 5)


def test_pickled_dataset_keeps_its_options_and_its_version(server):
    np.save(server.folder / "b/x.npy", np.arange(3))
    ds = fl.open(server.url + "/b/x.npy", storage_options={"headers": {"X-Key": "hush"}})
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[:])"
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(ds))
    assert output.decode().strip() == "[0 1 2]"
    headers = server.requests[-1].headers
    assert headers["x-key"] == "hush"
    assert "if-match" in headers


def test_names_hold_no_secret_but_tell_objects_apart(server, x):
    assert x.name == server.url + "/b/x"
    assert "hush" not in repr(x) + repr(store_for(server.url, {"headers": {"A": "hush"}}))
    queries = ["id=1&X-Amz-Signature=hush", "id=1&X-Amz-Signature=b", "id=2", "token=hush"]
    names = [public_name(f"{server.url}/get?{query}") for query in queries]
    assert names[0] == names[1] and len(set(names)) == 3 and "hush" not in str(names)
    assert public_name("sftp://me:hu/s@h@localhost/a@b") == "sftp://localhost/a@b"
    assert public_name("hdfs://localhost:1/a@b?.npy") == "hdfs://localhost:1/a@b?.npy"


def test_bad_arguments_are_refused_without_quoting_them(server, fails):
    for headers in {"A": "hush\r\nB: c"}, {"A: hush": "b"}, {"Range": "hush"}, {"A": b"hush"}:
        fails(ValueError, "headers", store_for, server.url, {"headers": headers})
    fails(ValueError, "not 'token'", store_for, server.url, {"token": "hush"})
    fails(TypeError, "headers", store_for, server.url, {"headers": "hush"})
    fails(ValueError, "valid host", at, "http://localhost:hush/x@localhost/x")
    fails(ValueError, "can't be listed", store_for(server.url).list, server.url + "/?hush", False)
    assert is_url("s3://b/x") and not any(map(is_url, ["C://x", "a/b://c", b"s3://b"]))


@pytest.mark.parametrize(
    ("scheme", "module"), [("http", "urllib3"), ("s3", "botocore.session"), ("memory", "fsspec")]
)
def test_missing_package_is_named(server, scheme, module, monkeypatch, fails):
    monkeypatch.setitem(sys.modules, module, None)
    fails(ImportError, f"pip install {module.split('.')[0]}$", store_for, f"{scheme}://")
