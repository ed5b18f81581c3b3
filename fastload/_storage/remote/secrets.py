"""Names and error messages that hold no key, token, password or signed query."""

import re

_SIGNING = re.compile(
    r"(x-(amz|goog)-[\w-]+|awsaccesskeyid|googleaccessid|key-pair-id|policy|expires|signature"
    r"|sig|s[etpv])=",
    re.IGNORECASE,
)


def public_name(url: str) -> str:
    """Remove a URL's password and query.

    A query may be what chooses the object, so a digest of it stays, after a `?`. The digest
    leaves out the parts that sign, so that a URL keeps its name when it is signed again.
    """
    scheme, _, rest = url.partition("://")
    if scheme.lower() in ("http", "https"):
        rest, _, query = rest.partition("#")[0].partition("?")
        rest = re.sub(r"^[^/]*@", "", rest)
    else:
        # In a bucket, `?` may be part of a key, and `container@account` is not a password.
        rest = re.sub(r"^[^/:]*:(?!\d+/)[^@]*@([^/]*@)?", "", rest)
        query = ""
        if found := re.search(r"\?([\w-]+=.*)", rest):
            rest, query = rest[: found.start()], found[1]
    if not query:
        return f"{scheme}://{rest}"
    import hashlib

    signed = re.search(r"(signature|\bsig)=", query, re.IGNORECASE)
    kept = "&".join(part for part in query.split("&") if not (signed and _SIGNING.match(part)))
    digest = hashlib.sha256(kept.encode(errors="replace")).hexdigest()[:16]
    return f"{scheme}://{rest}?{digest}" if kept else f"{scheme}://{rest}"


def describe(error: BaseException) -> str:
    """Say what another library's error was without its text, which may quote a request."""
    while error.__cause__ is not None:
        error = error.__cause__
    if type(error).__name__ == "SSLCertVerificationError":
        return f"the server's certificate is not trusted ({error})"
    return type(error).__name__
