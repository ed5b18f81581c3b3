"""Warning that data may be missing."""

import os
import sys
import warnings

from fastload._values.errors import DataLossWarning, printable


def warn_of_loss(message: str) -> None:
    """The warning points at the caller's line, however deep in the package it arises."""
    package, frame, level = os.path.dirname(os.path.dirname(__file__)), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), DataLossWarning, stacklevel=level)
