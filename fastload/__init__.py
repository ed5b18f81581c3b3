"""Read machine learning's binary record files straight into numpy memory."""

import importlib as _importlib
import typing as _typing

from fastload._released import install as _read_released_pickles
from fastload._values.annotations import Boxes, Mask
from fastload._values.convert import Convert
from fastload._values.errors import CheckError, FormatError, LimitError
from fastload._values.example import Example, Feature
from fastload._values.image import Image
from fastload._values.layout import Layout
from fastload._values.pad import Pad
from fastload._values.ragged import Ragged, Strings, Text
from fastload._values.warn import DataLossWarning

if _typing.TYPE_CHECKING:
    from fastload import datasets, files, ops, tf_string
    from fastload._api.combine import concat, mix
    from fastload._api.elements import assert_all, fill_uniform
    from fastload._api.load import load
    from fastload._api.open import open
    from fastload._api.save import save
    from fastload._api.verify import Report, verify
    from fastload._batching.batches import Batches
    from fastload._dataset.dataset import Dataset

__version__ = "0.3.0"
__all__ = [
    "Batches",
    "Boxes",
    "CheckError",
    "Convert",
    "DataLossWarning",
    "Dataset",
    "Example",
    "Feature",
    "FormatError",
    "Image",
    "Layout",
    "LimitError",
    "Mask",
    "Pad",
    "Ragged",
    "Report",
    "Strings",
    "Text",
    "assert_all",
    "concat",
    "datasets",
    "files",
    "fill_uniform",
    "load",
    "mix",
    "open",
    "ops",
    "save",
    "tf_string",
    "verify",
]

# The engine and the formats are imported on first use, so that `import fastload` stays quick.
_SUBMODULES = ["datasets", "files", "ops", "tf_string"]
_ON_FIRST_USE = {
    "_api.combine": ["concat", "mix"],
    "_api.elements": ["assert_all", "fill_uniform"],
    "_api.load": ["load"],
    "_api.open": ["Batches", "Dataset", "open"],
    "_api.save": ["save"],
    "_api.verify": ["Report", "verify"],
}


def _publish(name: str, value: object) -> None:
    # Pickles and tracebacks then give the public name, which outlives any private module.
    value.__module__ = __name__
    globals()[name] = value


for _name in globals().keys() & __all__:
    _publish(_name, globals()[_name])
_read_released_pickles()

if not _typing.TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        for home, names in _ON_FIRST_USE.items():
            if name in names:
                module = _importlib.import_module(f"{__name__}.{home}")
                for each in names:
                    _publish(each, getattr(module, each))
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
