"""What botocore knows: the user's settings and keys, a bucket's endpoint, and signatures."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from botocore import UNSIGNED
from botocore.auth import S3ExpressAuth, S3SigV4Auth
from botocore.awsrequest import AWSRequest, AWSResponse
from botocore.config import Config
from botocore.credentials import Credentials, RefreshableCredentials
from botocore.exceptions import ClientError, EndpointResolutionError, ProfileNotFound
from botocore.session import Session
from botocore.utils import S3ExpressIdentityCache

from fastload._storage.remote.secrets import describe
from fastload._storage.remote.waiting import RequestError, interruptibly

T = TypeVar("T")


class Endpoint(NamedTuple):
    """Where a bucket is, and for which region and service its requests are signed."""

    url: str
    region: str
    service: str
    express: bool


class Keys:
    """The current keys of one identity. `look_up` gives botocore's credentials, or None."""

    def __init__(self, look_up: Callable[[], Any]) -> None:
        self._look_up = look_up
        self._latest: tuple[Any, Any] | None = None  # The credentials, and the keys they gave.
        self._found_before = False
        self.after_fork()

    def after_fork(self) -> None:
        # The parent's keys serve until they expire, so that a hundred new workers don't all ask a
        # metadata service at once. Its locks and connections can't be used to renew them.
        self._lock = threading.Lock()
        self._credentials: Any = None

    def forget(self) -> None:
        self._credentials = None
        self._latest = None

    def current(self) -> Any:
        if latest := self._latest:
            credentials, keys = latest
            if not _expires_soon(credentials):
                return keys
            if not _expires_soon(credentials, 10):
                return keys if self._lock.locked() else interruptibly(partial(self._renew, keys))
        return interruptibly(self._renew)

    def _renew(self, still_valid: Any = None) -> Any:
        try:
            with self._lock:
                return _quietly(self._fetch)
        except RequestError:
            if still_valid is None:
                raise
            return still_valid

    def _fetch(self) -> Any:
        credentials = self._credentials = self._credentials or self._look_up()
        if credentials is None:
            raise RequestError(
                "no AWS credentials were found. "
                "For a public bucket, pass storage_options={'anon': True}.",
                PermissionError,
                retry=self._found_before,
            )
        keys = credentials.get_frozen_credentials()
        if not f"{keys.access_key}{keys.secret_key}{keys.token}".isascii():
            problem = "an AWS key or token is not ASCII text"
            raise RequestError(problem, PermissionError, retry=False)
        self._latest = credentials, keys
        self._found_before = True
        return keys


def _expires_soon(credentials: Any, seconds: int | None = None) -> bool:
    """Whether they expire within `seconds`, or by default within botocore's own margin."""
    return isinstance(credentials, RefreshableCredentials) and credentials.refresh_needed(seconds)


class Account:
    """The AWS settings that `storage_options` and the environment give. It is thread-safe."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._endpoints: dict[str, Endpoint] = {}
        self._keys = Keys(self._credentials)
        self._express_keys: dict[str, Keys] = {}
        self.ca_file: str | None = None
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        for keys in self._keys, *self._express_keys.values():
            keys.after_fork()

    def forget_keys(self) -> None:
        for keys in self._keys, *self._express_keys.values():
            keys.forget()

    def endpoint(self, bucket: str) -> Endpoint:
        return self._endpoints.get(bucket) or self.move(bucket, None)

    def move(self, bucket: str, region: str | None) -> Endpoint:
        """Find the bucket's endpoint in `region`, or else in the region that is configured."""

        def resolve() -> Endpoint:
            with self._lock:
                known = self._endpoints.get(bucket)
                if known is None or region not in (None, known.region):
                    self._endpoints[bucket] = _quietly(partial(self._resolve, bucket, region))
                return self._endpoints[bucket]

        return interruptibly(resolve)

    def ask_region(self, bucket: str) -> str:
        """Ask the service where a bucket is, for when an error doesn't say."""

        def ask() -> str:
            keys = None if self._options.get("anon") else self._keys.current()
            try:
                answer = self._client(None, keys).head_bucket(Bucket=bucket)
            except ClientError as error:
                answer = error.response
            return str(answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", ""))

        return interruptibly(partial(_quietly, ask))

    def sign(self, bucket: str, url: str, headers: Mapping[str, str]) -> Mapping[str, str]:
        """Return `headers` with a signature for a GET of `url`."""
        if self._options.get("anon"):
            return headers
        endpoint = self.endpoint(bucket)
        keys = self._keys
        if endpoint.express:
            keys = self._express_keys.get(bucket) or self._express_keys.setdefault(
                bucket, Keys(partial(self._express_credentials, bucket))
            )
        return _signed(endpoint, keys.current(), url, tuple(headers.items()), time.time() // 10)

    def _session(self) -> Any:
        return Session(profile=self._options.get("profile"))

    def _credentials(self) -> Any:
        if self._options.get("key"):
            return Credentials(*map(self._options.get, ["key", "secret", "token"]))
        # A new session reads the files again, where a stale token may have been replaced.
        return self._session().get_credentials()

    def _express_credentials(self, bucket: str) -> Any:
        """S3 Express takes only the keys of a session with the bucket, which lasts five minutes."""
        client = self._client(self.endpoint(bucket).region, self._keys.current())
        return S3ExpressIdentityCache(client, RefreshableCredentials).get_credentials(bucket)

    def _client(self, region: str | None, keys: Any) -> Any:
        session = self._session()
        self.ca_file = session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
        return session.create_client(
            "s3",
            region_name=region or self._options.get("region") or os.getenv("AWS_REGION"),
            endpoint_url=self._options.get("endpoint_url"),
            aws_access_key_id=keys and keys.access_key,
            aws_secret_access_key=keys and keys.secret_key,
            aws_session_token=keys and keys.token,
            config=None if keys else Config(signature_version=UNSIGNED),
        )

    def _resolve(self, bucket: str, region: str | None) -> Endpoint:
        """Have botocore prepare a request, and answer it here with where it would have gone."""

        def answer(params: Any, context: Any, **_: Any) -> tuple[Any, dict[str, Endpoint]]:
            signing = context.get("signing", {})
            endpoint = Endpoint(
                url=params["url"].partition("?")[0].rstrip("/"),
                region=signing.get("region") or client_region,
                service=signing.get("signing_name", "s3"),
                express=context["auth_type"] == "v4-s3express",
            )
            return AWSResponse(endpoint.url, 200, {}, None), {"Endpoint": endpoint}

        # An unsigned client wouldn't work out how to sign.
        client = self._client(region, Credentials("unused", "unused"))
        client_region = client.meta.region_name
        client.meta.events.register("before-call.s3.ListObjectsV2", answer)
        endpoint: Endpoint = client.list_objects_v2(Bucket=bucket)["Endpoint"]
        return endpoint


# The range isn't signed and a signature lasts for minutes, so the reads of an object within one
# `period` share it. Signing costs about as much CPU time as all the rest of a small request.
@lru_cache(1024)
def _signed(
    endpoint: Endpoint, keys: Any, url: str, headers: tuple[tuple[str, str], ...], period: float
) -> Mapping[str, str]:
    request = AWSRequest("GET", url, dict(headers))
    if endpoint.express:
        signer = S3ExpressAuth(keys, endpoint.service, endpoint.region, identity_cache=None)
    else:
        signer = S3SigV4Auth(keys, endpoint.service, endpoint.region)
    signer.add_auth(request)
    return dict(request.headers.items())


def _quietly(call: Callable[[], T]) -> T:
    """Run a call of botocore's, whose errors may quote a key."""
    try:
        return call()
    except RequestError:
        raise
    except ProfileNotFound:
        raise RequestError("the AWS profile was not found", PermissionError, retry=False) from None
    except EndpointResolutionError:
        problem = "the AWS endpoint must be an http:// or https:// URL that suits the bucket"
        raise RequestError(problem, retry=False) from None
    except Exception as error:
        problem = f"the AWS settings or credentials can't be used: {describe(error)}"
        raise RequestError(problem, PermissionError) from None
