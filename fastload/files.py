"""What the command line does with files, as functions: find, describe, sample and convert them."""

from fastload._api.convert import convert
from fastload._api.describe import FORMATS, check, describe, find, head

__all__ = ["FORMATS", "check", "convert", "describe", "find", "head"]

for _function in (check, convert, describe, find, head):
    _function.__module__ = __name__
