"""Threads that take jobs from each sender in turn."""

import os
import sys
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

LONG_JOB = 0.015
"""Seconds after which a job no longer keeps others waiting."""
_NICENESS = 10


class FairQueue(Generic[T]):
    """Keeps each key's items in order and goes round the keys, so a flood delays only its sender."""

    def __init__(self) -> None:
        self._queues: OrderedDict[Hashable, deque[T]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def __iter__(self) -> Iterator[Hashable]:
        """The keys that have items, next first."""
        return iter(self._queues)

    def put(self, key: Hashable, item: T) -> None:
        try:
            self._queues[key].append(item)
        except KeyError:
            self._queues[key] = deque([item])

    def peek(self) -> T:
        return next(iter(self._queues.values()))[0]

    def take(self) -> T:
        return self.take_from(next(iter(self._queues)))

    def take_from(self, key: Hashable) -> T:
        queue = self._queues.pop(key)
        item = queue.popleft()
        if queue:
            self._queues[key] = queue
        return item


class FairPool:
    """Runs `size` short jobs at a time. A job that proves long stops counting, and another thread steps in.

    Some work cannot pause, such as one sample for a huge model. It releases the GIL, though, so the
    system shares the cores between it and the short jobs.
    """

    def __init__(self, name: str, size: int, *, most: int, most_for_one: int, yields: bool = False) -> None:
        """`most` bounds all threads, and `most_for_one` those that work for one key.

        If it `yields`, the system lets other threads go before its own.
        """
        self._yields = yields
        self.has_failed = False
        """Whether a job has raised."""
        self._name, self._size, self._most, self._most_for_one = name, size, most, most_for_one
        self._jobs: FairQueue[Callable[[], None]] = FairQueue()
        self._running: dict[int, tuple[Hashable, float]] = {}
        """The key of each busy thread's job, and when it began, oldest first."""
        self._threads = 0
        self._changed = threading.Condition(threading.Lock())
        self._add_thread()

    def submit(self, key: Hashable, job: Callable[[], None]) -> None:
        with self._changed:
            self._jobs.put(key, job)
            self._changed.notify()

    def _add_thread(self) -> None:
        threading.Thread(target=self._work, name=self._name, daemon=True).start()
        self._threads += 1

    def _work(self) -> None:
        if self._yields and sys.platform == "linux":  # Only there has a thread a priority of its own.
            with suppress(OSError):
                lower = os.getpriority(os.PRIO_PROCESS, os.getpid()) + _NICENESS
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), lower)
        try:
            while job := self._next_job():
                job()
                del job  # It may hold a large request, which must not wait for the next one to be freed.
        except BaseException:
            self.has_failed = True
            raise

    def _next_job(self) -> Callable[[], None] | None:
        """None if this thread is one too many."""
        me = threading.get_ident()
        with self._changed:
            if self._running.pop(me, None) and self._threads - len(self._running) > self._size + 1:
                self._threads -= 1
                self._changed.notify()
                return None
            while True:
                busy = [key for key, _ in self._running.values()]
                keys = list(islice((key for key in self._jobs if busy.count(key) < self._most_for_one), 1))
                if keys and (wait := self._time_until_free()) <= 0:
                    break
                self._changed.wait(wait if keys else None)
            self._running[me] = keys[0], time.monotonic()
            if len(self._running) == self._threads < self._most:
                with suppress(RuntimeError):  # If the system has no thread to spare, jobs only wait longer.
                    self._add_thread()
            job = self._jobs.take_from(keys[0])
            if self._jobs:
                self._changed.notify()
            return job

    def _time_until_free(self) -> float:
        """Until fewer than `size` of the jobs that are running are still short."""
        if len(self._running) < self._size:
            return 0
        _, began = list(self._running.values())[-self._size]
        return began + LONG_JOB - time.monotonic()
