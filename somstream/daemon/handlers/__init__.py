"""What each op does. A handler takes a typed request and returns a typed result, and knows no transport."""

from somstream.daemon.handlers import answers, learning, models
from somstream.daemon.handlers.registry import HANDLERS
from somstream.daemon.handlers.whole_daemon import Daemon

__all__ = ["HANDLERS", "Daemon", "answers", "learning", "models"]
