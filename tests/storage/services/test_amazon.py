"""Requests go where botocore would send them. Amazon's hosts are a mock behind a proxy."""

import json
import os
import ssl
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from faulty_server import FaultyServer

import fastload as fl

pytest.importorskip("botocore")
EXPRESS = "b--usw2-az1--x-s3"
EXPRESS_HOST = f"{EXPRESS}.s3express-usw2-az1.us-west-2.amazonaws.com"


def configure(server, monkeypatch, text):
    (server.folder / "config").write_text(f"[default]\n{text}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(server.folder / "config"))


@pytest.fixture
def tls(server):
    authority = pytest.importorskip("trustme").CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    regional = [f"data.s3.{region}.amazonaws.com" for region in ("us-west-2", "af-south-1")]
    authority.issue_cert("127.0.0.1", EXPRESS_HOST, *regional).configure_cert(tls)
    authority.cert_pem.write_to_path(server.folder / "ca.pem")
    return tls


@pytest.fixture
def amazon(server, tls, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(server.folder / "ca.pem"))
    monkeypatch.setenv("https_proxy", server.url)
    with FaultyServer(server.folder / "b", tls=tls) as amazon:
        server.tunnel_port = amazon.server_port
        yield amazon


def hosts(server):
    return {request.headers["host"] for request in server.requests}


def test_virtual_addressing_puts_the_bucket_in_the_host(server, rows, monkeypatch):
    configure(server, monkeypatch, "s3 =\n  addressing_style = virtual")
    with FaultyServer(server.folder / "b") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL", "http://storage.test")
        assert np.array_equal(fl.open("s3://data/*.npy")[9], rows[9])
    assert hosts(proxy) == {"data.storage.test"}


def test_ca_bundle_of_the_configuration_is_trusted(server, rows, tls, monkeypatch):
    configure(server, monkeypatch, f"ca_bundle = {server.folder / 'ca.pem'}")
    with FaultyServer(server.folder, tls=tls) as secure:
        monkeypatch.setenv("AWS_ENDPOINT_URL", secure.url)
        assert np.array_equal(fl.open("s3://b/x.npy")[9], rows[9])


def test_express_bucket_is_read_with_the_keys_of_one_session(amazon, rows):
    expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
    session = (
        "<CreateSessionResult><Credentials><SessionToken>token</SessionToken>"
        "<SecretAccessKey>secret</SecretAccessKey><AccessKeyId>express</AccessKeyId>"
        f"<Expiration>{expiry}</Expiration></Credentials></CreateSessionResult>"
    )

    def express(request):
        if request.target.endswith("?session"):
            return 200, {}, session.encode()
        if "prefix=x" in request.target:
            return 400
        signature = request.headers["authorization"]
        signed = "Credential=express/" in signature and "/us-west-2/s3express/" in signature
        return None if signed and request.headers["x-amz-s3session-token"] == "token" else 403

    amazon.always = express
    assert np.array_equal(fl.open(f"s3://{EXPRESS}/x*.npy")[9], rows[9])
    assert hosts(amazon) == {EXPRESS_HOST}
    assert sum(request.target.endswith("?session") for request in amazon.requests) == 1


def test_bucket_in_an_opt_in_region_is_found(amazon, rows):
    def regional(request):
        named = {"x-amz-bucket-region": "af-south-1"}
        if request.target == "/":
            return 200 if "af-south-1" in request.headers["host"] else 400, named, b""
        if "af-south-1" not in request.headers["host"]:
            return 400, {}, b"<Error><Code>IllegalLocationConstraintException</Code></Error>"
        return None if "/af-south-1/s3/" in request.headers["authorization"] else 403

    amazon.always = regional
    assert np.array_equal(fl.open("s3://data/x.npy")[9], rows[9])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("minutes", [5, 600])
def test_forked_child_keeps_valid_keys_when_it_cannot_look_them_up(
    server, rows, minutes, monkeypatch
):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
    keys = {"Version": 1, "AccessKeyId": "k", "SecretAccessKey": "s", "Expiration": expiry}
    (answer := server.folder / "answer").write_text(json.dumps(keys))
    program = f'"{sys.executable}" -S -c "import sys; print(open(sys.argv[1]).read())" "{answer}"'
    configure(server, monkeypatch, f"credential_process={program}")
    ds = fl.open("s3://b/x.npy")
    answer.unlink()
    if (child := os.fork()) == 0:
        right = False
        try:
            right = np.array_equal(ds[4000], rows[4000])
        finally:
            os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0
