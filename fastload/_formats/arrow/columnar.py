"""What the readers of Arrow and Parquet share, since both have an Arrow schema."""

from typing import Any

from fastload._core.options import Settings
from fastload._core.rows import StoredRows
from fastload._formats.arrow.leaves import Leaf, leaves_of, matched
from fastload._formats.fields import Facts, Fields, field_facts, fields_of
from fastload._formats.format import Files, OpenRequest, Reader


class ColumnarReader(Reader):
    has_nulls = True

    def header(self, file: Files, settings: Settings) -> Any:
        """The metadata of one file, which has its Arrow `schema`."""
        raise NotImplementedError

    def table(self, header: Any, leaves: dict[str, Leaf], settings: Settings) -> StoredRows:
        raise NotImplementedError

    def readable(self, file: Files, request: OpenRequest) -> tuple[StoredRows, dict[str, str]]:
        """A file's fields, and why any others can't be read. Nulls aren't refused yet."""
        settings = request.settings
        header = self.header(file, settings)
        leaves = leaves_of(header.schema)
        others = {name: leaf.problem for name, leaf in leaves.items() if leaf.problem}
        wanted = request.wanted or [name for name in leaves if name not in others]
        (chosen,) = matched([header.schema], file.sources, wanted, settings.fill)
        return self.table(header, chosen, settings), others

    def head(self, file: Files, count: int, request: OpenRequest) -> Fields:
        return fields_of([self.readable(file, request)[0]])

    def describe(self, file: Files, exact: bool) -> Facts:
        table, others = self.readable(file, OpenRequest())
        facts: Facts = {"fields": field_facts(table, table.count)}
        if others:
            facts["unsupported"] = others
        if table.classes:
            facts["classes"] = table.classes
        return facts
