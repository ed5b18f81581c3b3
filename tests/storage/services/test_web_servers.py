"""Web servers and proxies that keep to RFC 9110, but not in the usual way."""

import gc
import ssl
import time
from urllib.parse import quote, unquote

import numpy as np
import pytest
from faulty_server import FaultyServer

import fastload as fl


def test_redirect_that_is_signed_for_one_range_is_asked_for_without_one(server, rows):
    def check(request):
        signed_for = unquote(request.target.partition("Policy=")[2])
        return None if signed_for in ("", request.headers["range"]) else 403

    def redirect(request):
        policy = quote(request.headers.get("range", ""))
        return 302, {"Location": f"{server.url}/b/x.npy?Policy={policy}"}, b""

    with FaultyServer(server.folder) as hub:
        server.always, hub.always = check, redirect
        ds = fl.open(hub.url + "/resolve/x.npy")
        for row in range(50, 5000, 500):
            assert np.array_equal(ds[row], rows[row])
        assert len(hub.requests) == 2
        assert np.array_equal(ds[25::100], rows[25::100])


def test_reply_with_less_than_the_range_is_followed_by_a_request_for_the_rest(server, rows):
    server.always = "half range"
    assert np.array_equal(fl.open(server.url + "/b/x.npy")[100:300], rows[100:300])
    assert server.bytes_sent < 1.02 * rows[100:300].nbytes


def test_replaced_object_is_noticed_on_a_server_that_gives_no_version(server, rows, replace):
    server.always = "no version"
    ds = fl.open(server.url + "/b/x.npy")
    assert np.array_equal(ds[4000], rows[4000])
    replace(-rows)
    with pytest.raises(fl.FormatError, match="replaced"):
        ds[3000]


def test_socks_proxy_for_other_programs_is_ignored(server, rows, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
    assert np.array_equal(fl.open(server.url + "/b/x.npy")[7], rows[7])


def test_proxy_may_itself_use_tls(server, rows, monkeypatch):
    authority = pytest.importorskip("trustme").CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(server.folder / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(server.folder / "ca.pem"))
    with FaultyServer(server.folder, tls=tls) as proxy, FaultyServer(server.folder, tls=tls) as far:
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("http_proxy", proxy.url)
        for url in far.url, server.url:
            assert np.array_equal(fl.open(url + "/b/x.npy")[100:300], rows[100:300])
        assert proxy.requests[0].target == far.url.removeprefix("https://")
        assert server.requests == []


@pytest.mark.parametrize("header", [{"RateLimit": '"resolvers";r=0;t=120'}, {"Retry-After": 120}])
def test_rate_limit_is_waited_out(server, rows, header, monkeypatch):
    clock, slept = time.monotonic, []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(slept))
    server.always = lambda _: (429, header, b"") if sum(slept) < 110 else None
    assert np.array_equal(fl.open(server.url + "/b/x.npy")[0], rows[0])
    assert len(server.requests) == 2


@pytest.mark.parametrize("fault", [503, "short", "hang up"])
def test_retry_leaves_no_error_for_the_garbage_collector(server, rows, fault):
    ds = fl.open(server.url + "/b/x.npy")
    server.faults = [fault]
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert np.array_equal(ds[100], rows[100])
        gc.collect()
        assert [each for each in gc.garbage if isinstance(each, BaseException)] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.parametrize(
    "headers", [{"Transfer-Encoding": "gzip, chunked"}, {"Content-Length": "5, 6"}]
)
def test_reply_whose_framing_is_in_doubt_is_refused(server, headers, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    ticks = iter(range(10**9))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 10)
    server.always = 200, headers, b"5\r\nhello\r\n0\r\n\r\n"
    with pytest.raises(OSError, match=r"transfer coding|InvalidHeader"):
        fl.open(server.url + "/b/x.npy")
