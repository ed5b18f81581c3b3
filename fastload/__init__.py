"""Read machine learning's binary record files straight into numpy memory."""

import importlib as _importlib
import typing as _typing

from fastload._values.convert import Convert
from fastload._values.errors import CheckError, DataLossWarning, FormatError, LimitError
from fastload._values.example import Example, Feature
from fastload._values.layout import Layout
from fastload._values.ragged import Ragged, Strings

if _typing.TYPE_CHECKING:
    from fastload import datasets, tf_string
    from fastload._elements import assert_all, fill_uniform
    from fastload._load import load
    from fastload._save import save
    from fastload._training.batches import Batches
    from fastload._training.dataset import Dataset, open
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

# The engine and the formats are imported on first use, so that `import fastload` stays quick.
_ON_FIRST_USE = {
    "_elements": ["assert_all", "fill_uniform"],
    "_load": ["load"],
    "_save": ["save"],
    "_training.dataset": ["Batches", "Dataset", "open"],
    "_verify": ["Report", "verify"],
}


def _publish(name: str, value: object) -> None:
    # Tracebacks and pickles then use the public names, which outlive the private modules.
    value.__module__ = __name__
    globals()[name] = value


for _name in globals().keys() & __all__:
    _publish(_name, globals()[_name])

if not _typing.TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name in ("datasets", "tf_string"):
            return _importlib.import_module(f"{__name__}.{name}")
        for module, names in _ON_FIRST_USE.items():
            for each in names if name in names else ():
                _publish(each, getattr(_importlib.import_module(f"{__name__}.{module}"), each))
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
