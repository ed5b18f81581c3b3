"""Read machine learning's binary record files straight into numpy memory."""

from fastload import datasets, tf_string
from fastload._elements import assert_all, fill_uniform
from fastload._load import load
from fastload._save import save
from fastload._training.batches import Batches
from fastload._training.dataset import Dataset, open
from fastload._values.convert import Convert
from fastload._values.errors import CheckError, DataLossWarning, FormatError, LimitError
from fastload._values.example import Example, Feature
from fastload._values.layout import Layout
from fastload._values.ragged import Ragged, Strings
from fastload._verify import Report, verify

__version__ = "0.1.0"
__all__ = [
    "Batches",
    "CheckError",
    "Convert",
    "DataLossWarning",
    "Dataset",
    "Example",
    "Feature",
    "FormatError",
    "Layout",
    "LimitError",
    "Ragged",
    "Report",
    "Strings",
    "assert_all",
    "datasets",
    "fill_uniform",
    "load",
    "open",
    "save",
    "tf_string",
    "verify",
]

# Tracebacks and pickles then use the public names, which outlive the private modules.
for _name in __all__:
    if callable(globals()[_name]):
        globals()[_name].__module__ = __name__
