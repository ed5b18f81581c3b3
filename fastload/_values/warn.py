"""Warnings that point at the caller's line, however deep in the package they arise."""

import os
import sys
import warnings

from fastload._values.errors import printable


class DataLossWarning(UserWarning):
    """`on_error="skip"` left something out. There is one warning for each damaged file.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=fl.DataLossWarning):
    ...     fl.load(bytes(5), format=fl.Layout("<u2"), on_error="skip")
    array([0, 0], dtype=uint16)
    """


def warn_of_loss(message: str) -> None:
    # From Python 3.12, `skip_file_prefixes` does this counting.
    package = os.path.dirname(os.path.dirname(__file__))
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), DataLossWarning, stacklevel=level)
