"""`fastload bench`."""

import os
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import fastload as fl
from fastload._cli.sources import field_names, imported
from fastload._cli.terminal import FINE, UsageError, counted, say, say_table

HELP = """\
Time batches from your own data, and say where the time goes.

It reads for a few seconds with 1, 2, 4 and so on threads. Files that have been
read before come from the system's page cache, so for the speed of a disk or a
bucket, use more data than these passes get through.

examples:
  fastload bench "data/train-*.parquet" --image image
  fastload bench chats.jsonl --fields messages --transform recipes:tokenise"""

SHUFFLES: dict[str, Any] = {"none": False, "global": True, "blocks": "blocks"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a path, a folder, a glob or a URL")
    add("--fields", type=field_names, metavar="A,B", help="read only these fields")
    add("--image", metavar="FIELD", help="decode this field, with a random crop and flip")
    add("--size", type=int, default=224, help="the side of those crops (default: 224)")
    add("--transform", metavar="MODULE:NAME", help="your function of (batch, rng)")
    add("--batch-size", type=int, default=64, metavar="N", help="(default: 64)")
    add("--shuffle", choices=SHUFFLES, default="global", help="(default: global)")
    add("--threads", type=int, metavar="N", help="the most to try (default: the processors)")
    add("--seconds", type=float, default=3, help="the length of each pass (default: 3)")


@dataclass
class Clock:
    """Seconds that have passed, and seconds of the processor's time."""

    wall: float = 0
    cpu: float = 0

    def timing(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            wall, cpu = time.perf_counter(), time.process_time()
            try:
                return function(*arguments)
            finally:
                self.wall += time.perf_counter() - wall
                self.cpu += time.process_time() - cpu

        return timed


@dataclass
class Delivery:
    records: int = 0
    bytes: int = 0


def run(arguments: Namespace) -> int:
    transform = imported("--transform", arguments.transform) if arguments.transform else None
    opening, first = Clock(), Clock()
    with opening.timing(_open)(arguments, arguments.threads) as ds:
        batches = iter(_batches(ds, arguments, transform))
        if first.timing(next)(batches, None) is None:
            raise UsageError("the source has no records")
        del batches
        records = counted(len(ds), "record")
    say(f"{arguments.source}: {records}, in batches of {arguments.batch_size}")
    say(f"  first batch after {opening.wall + first.wall:.2f} s ({opening.wall:.2f} s to open)")
    say()
    rows = [("threads", "records/s", "MB/s of batches")]
    for threads in _thread_counts(arguments.threads or _processors()):
        clock = Clock()
        with _open(arguments, threads) as ds:
            delivery = clock.timing(_read)(_batches(ds, arguments, transform, threads), arguments)
        speeds = delivery.records / clock.wall, delivery.bytes / clock.wall / 1e6
        rows.append((str(threads), f"{speeds[0]:,.0f}", f"{speeds[1]:,.1f}"))
    say_table(rows, "  ")
    say()
    _say_shares(arguments, transform)
    return FINE


def _say_shares(arguments: Namespace, transform: Any) -> None:
    """With no threads and nothing read ahead, whatever isn't the processor's time is a wait."""
    whole, own = Clock(), Clock()
    with _open(arguments, 1) as ds:
        batches = _batches(ds, arguments, transform and own.timing(transform), prefetch=0)
        whole.timing(_read)(batches, arguments)
    working = min(whole.cpu - own.cpu, whole.wall - own.wall)
    shares = {"waiting for bytes": whole.wall - own.wall - working, "reading and decoding": working}
    if transform:
        shares["your function"] = own.wall
    say("  where the time goes, on one thread")
    say_table([(name, f"{part / whole.wall:4.0%}") for name, part in shares.items()], "    ")


def _open(arguments: Namespace, threads: int | None) -> fl.Dataset:
    convert = None
    if arguments.image:
        convert = {arguments.image: fl.Image(arguments.size, crop="random-resized", flip=True)}
    options = {"format": arguments.format, "fields": arguments.fields, "threads": threads}
    return fl.open(arguments.source, convert=convert, **options)


def _batches(
    ds: fl.Dataset, arguments: Namespace, transform: Any, seed: int = 0, prefetch: int = 2
) -> fl.Batches:
    """Passes have seeds of their own, so that one doesn't warm the cache for the next."""

    def measured(batch: Any, rng: Any) -> Delivery:
        delivery = _delivery(batch)
        transform(batch, rng)
        return delivery

    return ds.batches(
        arguments.batch_size,
        shuffle=SHUFFLES[arguments.shuffle],
        seed=seed,
        world_size=1,
        transform=measured if transform else None,
        prefetch=prefetch,
    )


def _read(batches: fl.Batches, arguments: Namespace) -> Delivery:
    """Take batches until the time is up, through as many epochs as that needs."""
    total = Delivery()
    deadline = time.perf_counter() + arguments.seconds
    while True:
        for batch in batches:
            delivery = batch if isinstance(batch, Delivery) else _delivery(batch)
            total.records += delivery.records
            total.bytes += delivery.bytes
            if time.perf_counter() >= deadline:
                return total


def _delivery(batch: Any) -> Delivery:
    columns = list(batch.values()) if isinstance(batch, dict) else [batch]
    return Delivery(len(columns[0]), sum(map(_size, columns)))


def _size(column: Any) -> int:
    return _size(column.values) if isinstance(column, fl.Ragged) else int(column.nbytes)


def _thread_counts(most: int) -> list[int]:
    return [1 << power for power in range((most - 1).bit_length())] + [most]


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
