"""Which schedule an epoch has, and what that needs to know of the dataset."""

from fastload._batching.by_length import ByLength, Grouping
from fastload._batching.options import Options
from fastload._batching.row_groups import GroupShuffle, group_edges
from fastload._batching.schedules import BlockShuffle, GlobalShuffle, InOrder, run_length
from fastload._core.options import Settings
from fastload._core.rows import RowSource, too_long
from fastload._core.schedule import Schedule
from fastload._values.arrays import Int64s
from fastload._values.lazy import lazy
from fastload._views import EndToEnd, Windows, lengths_of
from fastload._views.epochs import in_epoch


class Planner:
    def __init__(self, source: RowSource, settings: Settings, options: Options) -> None:
        self.source = source
        self.settings = settings
        self.options = options
        # Both take a pass over the records to make, so the latest of each is kept.
        self._latest_source = (0, source)
        self._latest_grouping: tuple[RowSource, Grouping] | None = None

    def source_in(self, epoch: int) -> RowSource:
        latest = self._latest_source
        if latest[0] != epoch:
            latest = self._latest_source = epoch, in_epoch(self.source, epoch, self.settings)
        return latest[1]

    def schedule(self, epoch: int, ranks: tuple[int, int], version_1: bool) -> Schedule:
        options, length = self.options, self.source.index()
        dealing = (*ranks, bool(options.drop_last), options.pad_last)
        if options.by_length is not None:
            return ByLength(self._grouping(epoch), *dealing)
        sizes = (length, options.batch_size, *dealing)
        if options.shuffle == "blocks" and (version_1 or not self._rows_overlap):
            run = run_length(length, self._record_size, ranks[1])
            if self._group_edges is not None:
                return GroupShuffle(*sizes, run, edges=self._group_edges)
            return BlockShuffle(*sizes, run)
        return GlobalShuffle(*sizes) if options.shuffle else InOrder(*sizes)

    def usual_size(self, epoch: int) -> int:
        """About the records in a batch."""
        if self.options.by_length is None:
            return self.options.batch_size
        return self._grouping(epoch).usual_size

    def _grouping(self, epoch: int) -> Grouping:
        source, latest, options = self.source_in(epoch), self._latest_grouping, self.options
        if latest is None or latest[0] is not source:
            lengths, budget = self._lengths(source), options.max_tokens
            if budget is not None and int(lengths.max(initial=0)) > budget:
                row = int((lengths > budget).argmax())
                limit = f"max_tokens is {budget:,}. Pass more, or select the shorter records."
                raise too_long(source, row, int(lengths[row]), limit)
            grouping = Grouping(lengths, options.batch_size, budget, bool(options.shuffle))
            latest = self._latest_grouping = source, grouping
        return latest[1]

    def _lengths(self, source: RowSource) -> Int64s:
        given = self.options.by_length
        if isinstance(given, str | bool):
            name = given if isinstance(given, str) else next(iter(source.schema))
            return lengths_of(source, name, self.settings)
        if in_epoch(self.source, 1, self.settings) is not self.source:
            raise ValueError(
                "a mix has other records in each epoch, so one array can't give their lengths. "
                "Give by_length a field's name, or fix the records with select(slice(None))."
            )
        lengths: Int64s = given
        return lengths

    @lazy
    def _record_size(self) -> int:
        return self.source.record_size()

    @lazy
    def _group_edges(self) -> Int64s | None:
        return group_edges(self.source)

    @lazy
    def _rows_overlap(self) -> bool:
        """Whether neighbouring rows are mostly the same values, so that runs of them hardly mix."""
        views = [view for view in self.source.lineage() if isinstance(view, Windows | EndToEnd)]
        return any(view.size > 2 * view.step for view in views)
