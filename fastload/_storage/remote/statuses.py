"""What an HTTP status means to a reader: which error, whether to try again, and when."""

import re
from collections.abc import Mapping

from fastload._storage.remote.waiting import RequestError

LONGEST_PAUSE = 10  # Seconds that a failing server may ask for.
LONGEST_RATE_LIMIT = 300  # The Hugging Face Hub counts requests over five minutes.

_KINDS: dict[int, type[OSError]] = {
    **dict.fromkeys([401, 403, 407], PermissionError),
    **dict.fromkeys([404, 410], FileNotFoundError),
}


def status_error(status: int, headers: Mapping[str, str], detail: str = "") -> RequestError:
    """The error for a failed reply. `headers` must ignore the case of names."""
    asked = re.findall(r"\A\d{1,9}\Z", headers.get("retry-after", ""))
    asked += re.findall(r"\bt=(\d{1,9})", headers.get("ratelimit", ""))
    longest = LONGEST_RATE_LIMIT if status == 429 else LONGEST_PAUSE
    return RequestError(
        f"the server answered {status}{detail}",
        _KINDS.get(status, OSError),
        retry=status in (408, 429) or status >= 500,
        pause=min(max(map(int, asked), default=0), longest),
    )
