"""Metrics, health checks and the live page, over HTTP."""

from somstream.daemon.monitoring.meters import Meters
from somstream.daemon.monitoring.monitor import Monitor
from somstream.daemon.monitoring.subject import Figures, ModelStatus, Subject
from somstream.daemon.monitoring.tap import Tap

__all__ = ["Figures", "Meters", "ModelStatus", "Monitor", "Subject", "Tap"]
