"""A lazy attribute takes no lock, since a fork would leave one held in the child."""

import threading
from concurrent.futures import ThreadPoolExecutor

from fastload._values.lazy import lazy


def test_threads_work_a_value_out_at_once_and_all_keep_the_same_one():
    together = threading.Barrier(2, timeout=30)

    class Holder:
        @lazy
        def value(self):
            return [together.wait()]

    holder = Holder()
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: holder.value, range(2))
    assert one is other is holder.value
