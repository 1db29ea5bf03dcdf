"""Defines the thread pools for retrieval.

Each thread uses at most one core, at a lower priority than the thread that serves calls by name.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

NICENESS = 5


def _lower_thread_priority() -> None:
    # On other platforms, `os.nice` affects the entire process.
    if sys.platform == "linux":
        os.nice(NICENESS)


ENCODING_POOL = ThreadPoolExecutor(2, "encoding", _lower_thread_priority)
"""A caller uses one thread at a time, so the second thread stays available to other callers."""
RANKING_POOL = ThreadPoolExecutor(1, "ranking", _lower_thread_priority)
