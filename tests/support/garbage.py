"""Drops iterators, datasets and errors into cycles, and collects them at random moments.

Usage: garbage.py FOLDER local|remote THREADS SEED ROUNDS. It runs as a process of its own, since
what goes wrong is a crash, a deadlock or noise at exit.
"""

import faulthandler
import gc
import random
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from faulty_server import FaultyServer
from pool_threads import wait_for_threads_to_end

import fastload as fl

SHARDS, RECORDS = 3, 24


def write_shards(folder):
    for k in range(SHARDS):
        ids = np.arange(k * RECORDS, (k + 1) * RECORDS)
        # A remote shard has to be large enough to be read ahead in segments.
        fl.save(folder / f"{k}.tar", {"bin": [bytes(100_000)] * RECORDS, "cls": ids})
        fl.save(folder / f"{k}.tfrecord.gz", {"bin": [bytes(1000)] * RECORDS, "cls": ids})


def misbehave(ds, rng):
    """Read some of the dataset, and return whatever that leaves unfinished."""
    doomed = rng.randrange(3 * SHARDS * RECORDS)

    def transform(batch, _):
        if doomed in batch["cls"]:
            raise ZeroDivisionError
        if batch["cls"][0] % 5 == 0:
            gc.collect(1)
        return batch

    shuffle = rng.choice([False, False, True, "blocks"])
    batches = ds.batches(4, shuffle=shuffle, transform=rng.choice([None, transform]))
    steps, seen = iter(batches), []
    try:
        for _ in range(rng.choice([1, 2, 5, SHARDS * RECORDS // 4])):
            seen += next(steps)["cls"].ravel().tolist()
    except ZeroDivisionError as error:
        return [batches, steps, error]
    assert len(set(seen)) == len(seen)
    assert shuffle or seen == list(range(len(seen)))
    return [batches, steps]


def main(folder, place, threads, seed, rounds):
    rng, kept = random.Random(seed), []
    write_shards(folder)
    with ExitStack() as stack:
        server = stack.enter_context(FaultyServer(folder)) if place == "remote" else None
        gc.freeze()  # A full collection is then quick.
        for number in range(rounds):
            # With low thresholds, collections fall on every thread and inside every step.
            gc.set_threshold(rng.choice([1, 7, 50, 700]), rng.choice([1, 10]), rng.choice([1, 10]))
            suffix = rng.choice(["tar", "tfrecord.gz"])
            shards = [f"{server.url if server else folder}/{k}.{suffix}" for k in range(SHARDS)]
            cache = folder / f"cache-{number // 3}"
            ds = fl.open(shards, fields=["bin", "cls"], threads=threads, cache_dir=cache)
            if server:
                server.faults[:] = [None] * rng.randrange(4) + [rng.choice([503, "reset", None])]
            cycle = [ds, *misbehave(ds, rng)]
            cycle.append(cycle)
            if rng.random() < 0.3:
                ds.close()
            if rng.random() < 0.3:
                kept = [*kept[-2:], cycle]
            del ds, cycle
            if rng.random() < 0.3:
                gc.collect()
        gc.collect()
        wait_for_threads_to_end()
    print("done")
    return kept


if __name__ == "__main__":
    faulthandler.dump_traceback_later(200, exit=True)
    alive_at_exit = main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
