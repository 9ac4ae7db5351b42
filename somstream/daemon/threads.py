"""Threads that take jobs from each sender in turn."""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class FairQueue(Generic[T]):
    """Keeps each key's items in order and goes round the keys, so a flood delays only its sender."""

    def __init__(self) -> None:
        self._queues: OrderedDict[Hashable, deque[T]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def put(self, key: Hashable, item: T) -> None:
        try:
            self._queues[key].append(item)
        except KeyError:
            self._queues[key] = deque([item])

    def peek(self) -> T:
        return next(iter(self._queues.values()))[0]

    def take(self) -> T:
        key, queue = self._queues.popitem(last=False)
        item = queue.popleft()
        if queue:
            self._queues[key] = queue
        return item


class FairPool:
    """A job that raises ends its thread, which `is_alive` reports."""

    def __init__(self, name: str, size: int) -> None:
        self._jobs: FairQueue[Callable[[], None]] = FairQueue()
        self._waiting = threading.Condition(threading.Lock())
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(size)]
        for thread in self._threads:
            thread.start()

    def submit(self, key: Hashable, job: Callable[[], None]) -> None:
        with self._waiting:
            self._jobs.put(key, job)
            self._waiting.notify()

    def is_alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def _work(self) -> None:
        while True:
            self._next_job()()

    def _next_job(self) -> Callable[[], None]:
        with self._waiting:
            while not self._jobs:
                self._waiting.wait()
            return self._jobs.take()
