"""What changes when a table's files are remote: more threads, and segments kept in the cache."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from fastload._core.options import Settings
from fastload._core.source import ByteSource
from fastload._kernels.executor import for_each
from fastload._storage.cache.cache import Cache
from fastload._storage.remote.source import IN_FLIGHT

T = TypeVar("T")


def for_sources(settings: Settings, sources: Sequence[ByteSource]) -> Settings:
    """Remote files get a cache even in `load`, since scanning one again means fetching it again."""
    if not any(each.in_flight > 1 for each in sources):
        return settings
    cache = settings.cache or Cache()
    for each in sources:
        each.use_cache(cache)
    cache.pins = True
    return replace(settings, cache=cache)


def at_once(work: Callable[[int], T], sources: Sequence[ByteSource], settings: Settings) -> list[T]:
    """`work(k)` for each source. If they are remote, their waits overlap."""
    if sources[0].in_flight == 1:
        return [*map(work, range(len(sources)))]
    return for_each(range(len(sources)), lambda k, _: work(k), min(IN_FLIGHT, len(sources)))
