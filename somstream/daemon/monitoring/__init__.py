"""Metrics, health checks and the live page, over HTTP."""

from somstream.daemon.monitoring.answered import AnsweredSamples
from somstream.daemon.monitoring.meters import Meters
from somstream.daemon.monitoring.site import MonitoringSite
from somstream.daemon.monitoring.subject import Figures, ModelStatus, Subject

__all__ = ["AnsweredSamples", "Figures", "Meters", "ModelStatus", "MonitoringSite", "Subject"]
