"""Metrics, health checks and the live page, over HTTP."""

from somstream.daemon.monitoring.answered import AnsweredSamples
from somstream.daemon.monitoring.daemon_metrics import Meters
from somstream.daemon.monitoring.monitored import Figures, ModelStatus, MonitoredDaemon
from somstream.daemon.monitoring.site import MonitoringSite

__all__ = ["AnsweredSamples", "Figures", "Meters", "ModelStatus", "MonitoredDaemon", "MonitoringSite"]
