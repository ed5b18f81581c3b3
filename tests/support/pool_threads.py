"""The pool's threads, which end a moment after their last work."""

import threading
import time


def pool_threads():
    return {thread for thread in threading.enumerate() if thread.name == "fastload"}


def wait_for_threads_to_end():
    deadline = time.monotonic() + 60
    while pool_threads():
        assert time.monotonic() < deadline, "the pool's threads are still there"
        time.sleep(0.01)
