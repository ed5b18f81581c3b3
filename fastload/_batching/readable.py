"""What `Batches` needs of a dataset, so that neither of their modules has to import the other."""

from collections.abc import Collection
from typing import Any

from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, Rows, RowSource, Targets, take
from fastload._core.stage import ImageContext
from fastload._kernels.memory import Recycler
from fastload._tables.fetch import Held
from fastload._tables.framed import VariableTable
from fastload._tables.table import Table
from fastload._values.lazy import lazy


class Readable:
    """The base of `Dataset`."""

    # Remote records whose scan waits until something asks for `_source`.
    _unscanned: VariableTable | None = None
    _settings: Settings
    # Whether a read gives one column, and not a dict.
    _bare: bool
    # The first file, for messages.
    _path: str | None
    _closed = False

    @lazy
    def _source(self) -> RowSource:
        assert self._unscanned
        self._unscanned.index()
        return self._unscanned

    def __len__(self) -> int:
        return self._source.index()

    def _require_open(self) -> None:
        if self._closed:
            raise ValueError("the dataset is closed")

    def _read(
        self,
        rows: Rows,
        out: Targets | None = None,
        threads: int | None = None,
        recycler: Recycler | None = None,
        held: Collection[dict[Table, Held | None]] = (),
        images: ImageContext | None = None,
    ) -> Any:
        if self._closed:
            self._require_open()
        budget = Budget(self._settings.limit, self._path)
        context = Context(budget, threads, recycler, bool(out), held, images=images)
        columns = take(self._source, rows, context, out)
        if images and images.lost:
            columns = images.without_lost(columns)
        return columns.popitem()[1] if self._bare else columns
