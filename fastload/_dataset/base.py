"""What a `Dataset` holds, for the modules that make one without knowing its public methods."""

from typing import Any, Self

from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, Rows, RowSource, Targets, take
from fastload._core.schema import Name
from fastload._values.types import Formats
from fastload._views.fields import Renamed


class BaseDataset:
    _settings: Settings
    _format: Formats
    # Whether a read gives one column, and not a dict.
    _bare: bool
    # The first file, for messages.
    _path: str | None
    _closed = False
    # Remote records may have no index yet. Anything that reads by row asks for the length first.
    _source: RowSource
    # The call that made it: a key of `CALLS`, and the arguments. It pickles as this.
    _call: tuple[str, tuple[Any, ...]]
    # The same records, but never closed. A view's call refers to this.
    _twin: Self | None = None

    def _require_open(self) -> None:
        if self._closed:
            raise ValueError("the dataset is closed")

    def _read(self, rows: Rows, out: Targets | None = None) -> Any:
        self._require_open()
        context = Context(Budget(self._settings.limit, self._path), used=bool(out))
        columns = take(self._source, rows, context, out)
        return columns.popitem()[1] if self._bare else columns

    def _lasting(self) -> Self:
        """What a view keeps of this dataset, so that closing either leaves the other usable."""
        self._require_open()
        if self._twin is None:
            twin = object.__new__(type(self))
            vars(twin).update(vars(self))
            self._twin = twin
        return self._twin

    def _view(
        self, source: RowSource, call: str, *arguments: object, bare: bool | None = None
    ) -> Self:
        view = object.__new__(type(self))
        view._source = source
        view._call = (call, (self._lasting(), *arguments))
        view._settings = self._settings
        view._path = self._path
        view._bare = self._bare if bare is None else bare
        view._format = self._format
        return view

    def _named(self, name: Name) -> RowSource:
        """The records, in which a bare column has this name."""
        self._require_open()
        if self._bare and name not in self._source.schema:
            return Renamed(self._source, {name: next(iter(self._source.schema))})
        return self._source
