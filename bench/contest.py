"""How every row is measured: contenders are checked equal, then timed in turn, round by round."""

import gc
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Any

from equality import assert_same, flatten
from report import Report, Row

if TYPE_CHECKING:  # Child processes import this module, and need no pytest.
    from pytest_benchmark.fixture import BenchmarkFixture

Contender = Callable[[], Any]
Contenders = Mapping[str, Contender]

OURS, FLOOR = "fastload", "floor"
MIN_ROUNDS, MAX_ROUNDS, SECONDS_A_ROW = 5, 25, 1.5


@dataclass
class Timed:
    seconds: float
    result: Any


def settle() -> None:
    """Waits for idle threads to stop spinning, as torch's do, at the next contender's expense."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


def stopwatch(contender: Contender) -> Timed:
    """Times one call. Batches are drained and dropped; freeing any other result is not timed."""
    settle()
    start = time.perf_counter()
    result = contender()
    if isinstance(result, Iterator):
        deque(result, maxlen=0)
    return Timed(time.perf_counter() - start, result)


@dataclass
class Contest:
    benchmark: "BenchmarkFixture"
    report: Report
    rounds: int  # 0 fits the number to the row's cost.

    def compare(
        self,
        workload: str,
        ours: Contender,
        peers: Contenders,
        *,
        target: float | None = None,
        also: Contenders | None = None,
        floor: Callable[[int], Contender] | None = None,
        before: Contender = lambda: None,
        view: Callable[[Any], Any] = lambda result: result,
        tolerance: float = 0,
    ) -> None:
        """Adds a row to the table of ratios.

        `target` holds against the fastest of `peers`; each of `also` gets a line of its own. A
        peer that returns a `Timed` has timed itself in another process, and runs only once.
        `floor` makes the floor's contender from the result's size. Results must be equal, within
        an absolute `tolerance`, as seen through `view`.
        """
        rivals = {**peers, **(also or {})}
        expected = flatten(view(ours()))
        once = {}
        for name, rival in rivals.items():
            result = rival()
            if isinstance(result, Timed):
                once[name], result = 1e3 * result.seconds, result.result
            assert_same(expected, flatten(view(result)), tolerance, name)
            del result
        repeated = {name: rival for name, rival in rivals.items() if name not in once}
        if floor:
            repeated[FLOOR] = floor(sum(array.nbytes for array in expected.values()))
        del expected

        ms = self.race(ours, repeated, before) | once
        self.report.rows.append(
            Row(
                name=self.benchmark.name.removeprefix("test_"),
                workload=workload,
                fastload_ms=ms[OURS],
                peers_ms={name: ms[name] for name in peers},
                also_ms={name: ms[name] for name in also or {}},
                target=target,
                floor_ms=ms.get(FLOOR),
            )
        )

    def race(
        self, ours: Contender, rivals: Contenders, before: Contender = lambda: None
    ) -> dict[str, float]:
        """Median milliseconds by contender. `before` precedes every call, and is not timed."""
        samples: dict[str, list[float]] = {name: [] for name in (OURS, *rivals)}
        order = deque(rivals)
        held: list[Timed] = []

        def run_rivals() -> None:
            held.clear()
            order.rotate()  # What ran just before affects the caches.
            for name in order:
                before()
                samples[name].append(stopwatch(rivals[name]).seconds)
            before()

        def run_ours() -> None:
            held.append(stopwatch(ours))
            samples[OURS].append(held[0].seconds)

        gc.collect()
        start = time.perf_counter()
        run_rivals()
        run_ours()
        fitting = int(SECONDS_A_ROW / (time.perf_counter() - start))
        rounds = self.rounds or min(max(fitting, MIN_ROUNDS), MAX_ROUNDS)
        for seconds in samples.values():
            seconds.clear()  # That round was the warm-up.

        # pytest-benchmark times one function a test, so the rivals take their turns as its setup.
        self.benchmark.pedantic(run_ours, setup=run_rivals, rounds=rounds)  # type: ignore[no-untyped-call]
        held.clear()
        medians = {name: 1e3 * median(seconds) for name, seconds in samples.items()}
        self.benchmark.extra_info["median_ms"] = medians
        return medians
