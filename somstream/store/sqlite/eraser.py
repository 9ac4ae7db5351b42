"""When the database is rewritten, so that nothing of a dropped model or a pruned version stays in the file.

Nothing less is enough: even with `secure_delete`, SQLite leaves old copies of rows in the gaps of its pages.
"""

import logging
import threading
import time
from collections.abc import Callable

_log = logging.getLogger(__name__)

_REST_FACTOR = 10  # Each second of rewriting is paid for with this many of rest,
_SAVED_REST_SECONDS = 10.0  # of which this many can be saved up, so that a few drops in a row need not wait.
_RETRY_SECONDS = 10.0


class Eraser:
    def __init__(self, rewrite: Callable[[bool], bool]) -> None:
        """`rewrite` returns whether it is done. Given True, it declines unless it can be quick."""
        self._rewrite = rewrite
        self._rested_at = time.monotonic() - _SAVED_REST_SECONDS
        self._failing = False
        self._asked, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="eraser", daemon=True)
        self._thread.start()

    def erase(self) -> None:
        """Before it returns if that is quick, and otherwise on its own thread."""
        if time.monotonic() < self._rested_at or not self._attempt(quickly=True):
            self.erase_later()

    def erase_later(self) -> None:
        self._asked.set()

    def close(self) -> None:
        self._stopped.set()
        self._asked.set()
        self._thread.join()

    def _run(self) -> None:
        while self._asked.wait() and not self._stopped.wait(max(self._rested_at - time.monotonic(), 0)):
            self._asked.clear()
            if not self._attempt(quickly=False) or self._stopped.is_set():
                self._asked.set()

    def _attempt(self, quickly: bool) -> bool:
        began, done = time.monotonic(), False
        try:
            done = self._rewrite(quickly)
            self._failing &= not done
        except Exception as error:
            if not self._failing:
                _log.warning("what was dropped or pruned cannot be erased from the file yet: %s", error)
            self._failing, self._rested_at = True, time.monotonic() + _RETRY_SECONDS
        now = time.monotonic()
        self._rested_at = max(self._rested_at, now - _SAVED_REST_SECONDS) + _REST_FACTOR * (now - began)
        return done
