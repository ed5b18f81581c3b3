"""One pool of threads serves every call, and no call leaves work behind."""

import io
import itertools
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from pool_threads import pool_threads, wait_for_threads_to_end

import fastload as fl
from fastload._kernels.executor import Executor, checkpoint, for_each

SHUFFLES = [False, True, "blocks"]


@pytest.fixture(autouse=True, scope="module")
def _no_earlier_threads():
    wait_for_threads_to_end()


class Gauge:
    """Counts the threads that are inside `work` at one time."""

    def __init__(self):
        self.inside, self.peak = set(), 0

    def work(self, item, _):
        self.inside.add(threading.get_ident())
        self.peak = max(self.peak, len(self.inside))
        time.sleep(0.002)
        self.inside.remove(threading.get_ident())
        return item


def output_of(program):
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=100
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_batches_of_images_start_no_threads_of_their_own(tmp_path, monkeypatch):
    pillow = pytest.importorskip("PIL.Image")
    pillow.new("RGB", (500, 375), "orange").save(jpeg := io.BytesIO(), "JPEG")
    fl.save(tmp_path / "a.tar", {"jpg": [jpeg.getvalue()] * 32 * 12})
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: started.append(1) or start(self))
    with fl.open(tmp_path / "a.tar", fields="jpg", convert=fl.Image(224), threads=16) as ds:
        assert len(list(ds.batches(32, shuffle=True))) == 12
    assert len(started) <= 20


def test_nested_work_shares_the_threads_of_the_outer_call():
    gauge = Gauge()

    def middle(_item, _turn):
        return for_each(range(6), gauge.work, 4)

    got = for_each(range(5), lambda *_: for_each(range(5), middle, 4), 4)
    assert got == [[list(range(6))] * 5] * 5
    assert 1 < gauge.peak <= 4


def test_threads_that_the_bound_ahead_leaves_spare_serve_nested_work():
    everyone = threading.Barrier(8, timeout=60)

    def work(_item, _turn):
        return sorted(for_each(range(8), lambda *_: everyone.wait(), 8))

    assert list(Executor([0], work, 7, ahead=1)) == [list(range(8))]


def test_work_that_waits_has_threads_of_its_own():
    everyone = threading.Barrier(2 * 10, timeout=60)
    for_each(range(2), lambda *_: for_each(range(10), lambda *_: everyone.wait(), 10, True), 2)
    assert not everyone.broken


def test_no_more_items_are_begun_than_may_be_ahead():
    begun = []
    results = Executor(itertools.count(), lambda k, _: begun.append(k), 8, ahead=3, helps=False)
    for delivered in range(1, 20):
        next(results)
        time.sleep(0.002)
        assert len(begun) <= delivered + 3


def test_earliest_error_is_raised_once_no_item_runs_any_more():
    last_has_failed, finished = threading.Event(), []
    together = threading.Barrier(3, timeout=60)

    def work(number, _):
        together.wait()
        if number == 0:
            last_has_failed.wait(60)
            raise KeyError
        if number == 1:
            time.sleep(0.1)
            finished.append(number)
        else:
            last_has_failed.set()
            raise ValueError

    with pytest.raises(KeyError):
        for_each(range(3), work, 3)
    assert finished == [1]


def test_dropping_an_executor_cancels_the_work_nested_in_it():
    running, cancelled = threading.Event(), threading.Event()

    def endless(_item, _turn):
        running.set()
        try:
            while True:
                time.sleep(0.001)
                checkpoint()
        finally:
            cancelled.set()

    def work(number, _):
        return number and for_each(range(2), endless, 2)

    results = Executor(range(2), work, 2, helps=False)
    next(results)
    assert running.wait(60)
    del results
    assert cancelled.wait(60)


def test_dropping_an_iterator_does_not_wait_for_its_transform():
    running, dropped, outcomes = threading.Event(), threading.Event(), []

    def transform(batch, _):
        if batch[0] == 1:
            running.set()
            outcomes.append(dropped.wait(5))
        return batch

    steps = iter(fl.open(np.arange(1000), threads=4).batches(1, transform=transform))
    next(steps)
    assert running.wait(60)
    del steps
    dropped.set()
    wait_for_threads_to_end()
    assert outcomes == [True]


def test_threads_end_although_errors_and_unfinished_iterators_are_kept():
    ds, kept = fl.open(np.arange(1000), threads=4), []
    for shuffle in SHUFFLES:
        with pytest.raises(ZeroDivisionError) as caught:
            list(ds.batches(1, shuffle=shuffle, transform=lambda batch, rng: 1 / 0))
        steps = iter(ds.batches(1, shuffle=shuffle, transform=lambda batch, rng: batch))
        next(steps)
        kept.append((caught, steps))
    assert pool_threads()
    wait_for_threads_to_end()
    assert [len(list(steps)) for _, steps in kept] == [999] * 3


def test_consumer_works_alone_when_the_system_has_no_threads_to_give(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    wait_for_threads_to_end()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert list(Executor(range(50), lambda k, _: k, 4, helps=False)) == list(range(50))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_has_a_pool_of_its_own():
    program = """if True:
        import os, threading, warnings
        from fastload._kernels.executor import for_each
        warnings.simplefilter("ignore", DeprecationWarning)

        def meet():
            everyone = threading.Barrier(4, timeout=60)
            print(sum(for_each(range(4), lambda *_: everyone.wait(), 4)), flush=True)

        meet()
        if os.fork():
            os.wait()
        else:
            meet()
    """
    assert output_of(program) == "6\n6\n"


def test_exit_is_quiet_with_live_iterators_and_later_handlers_can_still_read():
    program = """if True:
        import atexit, time
        atexit.register(lambda: print(sum(map(len, ds.batches(10, transform=slow)))))
        import numpy as np, fastload as fl

        def slow(batch, rng):
            time.sleep(0.01)
            return batch

        ds = fl.open(np.arange(100), threads=4)
        live = [iter(ds.batches(1, shuffle=s, transform=slow)) for s in (False, True, "blocks")]
        live.append(live)
        for steps in live[:3]:
            next(steps)
    """
    assert output_of(program) == "100\n"
