"""Log lines on standard error: plain or JSON, and never a flood."""

import json
import logging
import threading
from datetime import UTC, datetime

BURST = 20
PERIOD = 10.0
"""At most `BURST` lines of one kind in `PERIOD` seconds."""


class RateLimit(logging.Filter):
    """The first line of a kind after a flood says how many were left out."""

    def __init__(self) -> None:
        super().__init__()
        self._kinds: dict[object, tuple[float, int]] = {}
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        with self._lock:
            since, count = self._kinds.get(record.msg, (record.created, 0))
            if abs(record.created - since) >= PERIOD:
                record.suppressed = max(count - BURST, 0)
                since, count = record.created, 0
            self._kinds[record.msg] = since, count + 1
        return count < BURST


class Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        suppressed = getattr(record, "suppressed", 0)
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            fields = {
                "time": time,
                "level": level,
                "message": message,
                "suppressed": suppressed,
                "trace": trace,
            }
            return json.dumps({name: value for name, value in fields.items() if value})
        if not message.isprintable():  # A client's text must not pass for a line of ours.
            message = repr(message)
        notes = f" (and {suppressed} like it before)" if suppressed else ""
        return f"{time} {level} {message}{notes}\n{trace}".rstrip()


def start_logging(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Lines(log_format == "json"))
    handler.addFilter(RateLimit())
    logging.getLogger().addHandler(handler)
    logging.getLogger("somstream").setLevel(logging.INFO)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # Its warnings only repeat the store's.
    logging.captureWarnings(True)
