"""Loading the state of a mix in order into a longer or reweighted one.

A mix is a stretch of an endless sequence. Cut down to the weights and sources that it had used
by some position, and given the other's length, a mix that agrees is the very same dataset.
"""

from collections.abc import Mapping
from typing import Any

from fastload._batching.state import STATE_VERSION, identifying_state, require_match
from fastload._core.rows import RowSource
from fastload._tables.joins import Composite, SideBySide
from fastload._views import Mix, RowNumbers
from fastload._views.arguments import checked_uint64

# The entry of a state that describes the mix up to its position, if the weights change later.
SO_FAR = "mix_so_far"


class Extension:
    def __init__(self, views: list[RowSource], mix: Mix, threads: int) -> None:
        """`views` lie over the mix, innermost first, and keep its rows."""
        self.views = views
        self.mix = mix
        self.threads = threads
        self._states: dict[int, dict[str, str]] = {}

    @classmethod
    def of(cls, source: RowSource, threads: int) -> "Extension | None":
        views: list[RowSource] = []
        while not isinstance(source, Mix):
            parents = [each for each in source.parents if not isinstance(each, RowNumbers)]
            moves_rows = isinstance(source, Composite) and not isinstance(source, SideBySide)
            if moves_rows or len(parents) != 1:
                return None
            views.insert(0, source)
            source = parents[0]
        return cls(views, source, threads) if source.index() else None

    def state(self, epoch: int, position: int) -> dict[str, Any]:
        phases = self.mix.phases_before(epoch * self.mix.index() + position)
        if phases == len(self.mix.phases):
            return {}
        if phases not in self._states:
            cut = self._cut(phases, self.mix.index())
            self._states[phases] = identifying_state(cut, self.threads)
        return {SO_FAR: dict(self._states[phases])}

    def continued(self, state: Mapping[str, Any]) -> dict[str, Any] | None:
        """The same place in this mix, or None if the state's mix hasn't given the same records."""
        try:
            length = checked_uint64("length", int(state["fingerprint"].partition(":")[0]))
            epoch, position = (
                checked_uint64("epoch", state["epoch"]),
                checked_uint64("position", state["position"]),
            )
            done = epoch * length + position
            cut = self._cut(self.mix.phases_before(done), length)
            own = {"shuffle": "none", **identifying_state(cut, self.threads)}
            require_match({**state, **state.get(SO_FAR, {})}, own, cut)
        except (AttributeError, KeyError, TypeError, ValueError):
            return None
        # Under version 1 every epoch began the sequence anew.
        if position > length or (state["version"] == 1 and done > length):
            return None
        # A mix inside this one moves on with each of its epochs, which must then end alike.
        is_nested = any(isinstance(each, Mix) for each in self.mix.parents[0].lineage())
        if is_nested and length != self.mix.index() and done > min(length, self.mix.index()):
            return None
        epoch, position = divmod(done, self.mix.index())
        return {**state, "version": STATE_VERSION, "epoch": epoch, "position": position}

    def _cut(self, phases: int, length: int) -> RowSource:
        """The dataset, had its mix only the first phases, and this length."""
        mix = self.mix
        source: RowSource = Mix(mix.parents[0].parents, mix.phases[:phases], length, mix.seed)
        for view in self.views:
            parents = [each if isinstance(each, RowNumbers) else source for each in view.parents]
            source = view.with_parents(parents)
            source.count = length
        return source
