"""Read machine learning's binary record files straight into numpy memory."""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing

from fastload._values.convert import Convert
from fastload._values.errors import CheckError, FormatError, LimitError
from fastload._values.example import Example, Feature
from fastload._values.image import Image
from fastload._values.layout import Layout
from fastload._values.ragged import Ragged, Strings

if _typing.TYPE_CHECKING:
    from fastload import datasets, files, tf_string
    from fastload._api.combine import concat, mix
    from fastload._api.elements import assert_all, fill_uniform
    from fastload._api.load import load
    from fastload._api.open import open
    from fastload._api.save import save
    from fastload._api.verify import Report, verify
    from fastload._batching.batches import Batches
    from fastload._dataset.dataset import Dataset

__version__ = "0.2.0"
__all__ = [
    "Batches",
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
    "Ragged",
    "Report",
    "Strings",
    "assert_all",
    "concat",
    "datasets",
    "files",
    "fill_uniform",
    "load",
    "mix",
    "open",
    "save",
    "tf_string",
    "verify",
]

# The engine and the formats are imported on first use, so that `import fastload` stays quick.
_ON_FIRST_USE = {
    "_api.combine": ["concat", "mix"],
    "_api.elements": ["assert_all", "fill_uniform"],
    "_api.load": ["load"],
    "_api.open": ["Batches", "Dataset", "open"],
    "_api.save": ["save"],
    "_api.verify": ["Report", "verify"],
}
# Pickles of release 0.1.0 name these modules, which no longer exist.
_RETIRED = """
    _io _engine _training _training.dataset _io.files _io.inputs _values.recycler
    _io.cache _engine.descriptions _formats.example
    _engine.framed _engine.index _engine.losses _engine.memory _engine.reader _engine.recipes
    _engine.settings _engine.strided _engine.windows
"""


# pytest-xdist sends a warning's `__module__` to another process, and fails unless that is a plain
# string. So this class is defined where it is published.
class DataLossWarning(UserWarning):
    """`on_error="skip"` left something out. There is one warning for each damaged file.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=fl.DataLossWarning):
    ...     fl.load(bytes(5), format=fl.Layout("<u2"), on_error="skip")
    array([0, 0], dtype=uint16)
    """


class _PublicModule(str):
    """The `__module__` of a public object: it reads as "fastload", and looks up as `home`.

    Tracebacks and pickles print the name, so they get the public one, which outlives any move.
    `inspect.getsource` and `typing.get_type_hints` look it up in `sys.modules`, and there they need
    the module that holds the source.
    """

    home: str

    def __hash__(self) -> int:
        return hash(self.home)

    def __eq__(self, other: object) -> bool:
        return other in (self.home, __name__)

    def __reduce__(self) -> tuple[object, ...]:
        return str, (__name__,)


def _publish(name: str, value: object) -> None:
    module, line = _PublicModule(__name__), getattr(value, "__firstlineno__", None)
    module.home = value.__module__
    value.__module__ = module
    if line:  # From Python 3.13, `inspect` needs this, and a new module erases it.
        value.__firstlineno__ = line  # type: ignore[attr-defined]
    globals()[name] = value


class _Retired(_types.ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__") or not (name[0].isupper() or name in _RETIRED_NAMES):
            raise AttributeError(name)
        released = _importlib.import_module(f"{__name__}._released")
        return released.NAMES.get(name, released.Discarded)


_RETIRED_NAMES = ("_Recipe", "_reopened", "windows_of")
for _name in _RETIRED.split():
    _sys.modules[f"{__name__}.{_name}"] = _Retired(f"{__name__}.{_name}")
for _name in (globals().keys() & __all__) - {"DataLossWarning"}:
    _publish(_name, globals()[_name])

if not _typing.TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name in ("datasets", "files", "tf_string"):
            return _importlib.import_module(f"{__name__}.{name}")
        for module, names in _ON_FIRST_USE.items():
            for each in names if name in names else ():
                _publish(each, getattr(_importlib.import_module(f"{__name__}.{module}"), each))
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
