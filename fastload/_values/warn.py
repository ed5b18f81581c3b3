"""Warnings that point at the caller's line, however deep in the package they arise."""

import os
import sys
import warnings

import fastload
from fastload._values.errors import printable


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    package, frame, level = os.path.dirname(os.path.dirname(__file__)), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), category, stacklevel=level)


def warn_of_loss(message: str) -> None:
    warn(message, fastload.DataLossWarning)
