"""What the command line does with files and with the cache, as functions."""

from fastload._api.bad_images import jpeg_decoder
from fastload._api.cache import cache_info, clear_cache
from fastload._api.convert import convert
from fastload._api.describe import FORMATS, describe, find
from fastload._api.head import head
from fastload._api.verify import Report as _Report
from fastload._api.verify import check

__all__ = [
    "FORMATS",
    "cache_info",
    "check",
    "clear_cache",
    "convert",
    "describe",
    "find",
    "head",
    "jpeg_decoder",
]

for _function in (cache_info, check, clear_cache, convert, describe, find, head, jpeg_decoder):
    _function.__module__ = __name__
# `check` gives one, perhaps before the package has been asked for the name.
_Report.__module__ = "fastload"
