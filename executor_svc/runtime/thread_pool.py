"""The thread pool of one synchronous skill."""

import queue
import threading

from executor_svc.runtime.attempt import Attempt, FinishCallback, build_unavailable_outcome
from skillway.messages import Message


class ThreadPool:
    """Uses daemon threads, unlike `ThreadPoolExecutor`, so that a hung call cannot block exit."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._attempts: queue.SimpleQueue[tuple[Attempt, FinishCallback] | None] = (
            queue.SimpleQueue()
        )
        self._idle_threads = threading.Semaphore(0)

    def start_attempt(self, attempt: Attempt, finish: FinishCallback) -> None:
        """Run `attempt` on an idle thread, or on a new thread if none is idle.

        The skill's concurrency limit bounds the thread count.
        """
        if not self._idle_threads.acquire(blocking=False):
            try:
                threading.Thread(target=self._run_attempts, name=self._name, daemon=True).start()
            except RuntimeError:
                finish(
                    build_unavailable_outcome(
                        Message("executor.thread_unavailable", skill=self._name)
                    )
                )
                return
        self._attempts.put((attempt, finish))

    def close(self) -> None:
        self._attempts.put(None)

    def _run_attempts(self) -> None:
        while item := self._attempts.get():
            attempt, finish = item
            outcome = attempt.run_sync()
            self._idle_threads.release()
            finish(outcome)
        self.close()  # Pass the shutdown sentinel to the next thread.
