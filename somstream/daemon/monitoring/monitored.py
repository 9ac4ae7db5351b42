"""What monitoring needs from the daemon."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Annotated, NamedTuple, Protocol, TypeVar

from somstream.daemon.monitoring.answered import AnsweredSamples
from somstream.models import Model

T = TypeVar("T")


class ModelStatus(NamedTuple):
    """What is known of a model without touching it."""

    revision: int
    """Grows with every committed write to the model."""
    seen: int
    answered: AnsweredSamples
    """The same object for as long as the model exists. A model that is made anew has a new one."""
    damaged: bool = False
    """Its stored data failed its checks."""
    loaded: bool = True
    """If not, and it is not `damaged`, it is sound but out of service, as for want of memory."""
    seen_at_start: int = 0
    """How many samples it had learned when the daemon loaded it."""
    learned_at: float = 0
    """When it last learned, in Unix seconds, or 0 if it has not since then."""

    @property
    def heard_at(self) -> float | None:
        """When its last sample came, if one has since it was loaded."""
        return max(self.learned_at, self.answered.at) or None

    @property
    def progress(self) -> tuple[int, int]:
        """Grows whenever a measurement of the model might come out differently."""
        return self.revision, self.answered.count


class Figures(NamedTuple):
    """The state of the queue, the store and memory. Each field is a gauge, annotated with its help text."""

    queued_requests: Annotated[int, "Requests waiting for their turn."] = 0
    queued_bytes: Annotated[int, "Bytes of the requests waiting for their turn."] = 0
    queue_limit_bytes: Annotated[int, "Queued bytes past which requests get the error busy."] = 0
    log_bytes: Annotated[int, "Bytes of writes that a restart would replay."] = 0
    last_snapshot: Annotated[float, "When the last snapshot was taken, or 0."] = 0.0
    producers: Annotated[int, "Producers whose sequence numbers are remembered."] = 0
    recovery_seconds: Annotated[float, "How long the last start took to recover the models."] = 0.0
    standby: Annotated[int, "1 while another daemon is the active one, and this one can take over."] = 0
    lost_commits: Annotated[int, "Acknowledged commits that it has found to be gone from PostgreSQL."] = 0
    memory_limit_bytes: Annotated[int, "The memory that the daemon keeps within."] = 0
    model_memory_reserved_bytes: Annotated[int, "Memory that the models have reserved."] = 0
    model_memory_limit_bytes: Annotated[int, "Reserved memory past which a new model gets too_large."] = 0


class MonitoredDaemon(Protocol):
    """Any thread calls these, from before it is ready until monitoring is closed. None blocks."""

    def model_statuses(self) -> Mapping[str, ModelStatus]:
        """Every model by name, as a copy."""

    def may_be_replaced(self) -> bool:
        """Whether another daemon may be the active one, so that the models here may be out of date."""

    def inspect(self, name: str, look: Callable[[Model], T]) -> Future[T]:
        """Run `look` off the socket thread, at a moment when all that the model has learned is committed.

        The future fails with an `Error` if the model is gone or not loaded, or the daemon is not ready.
        """

    def figures(self) -> Figures: ...

    def endpoint(self) -> str:
        """On which it takes requests."""

    def why_not_ready(self) -> str | None:
        """Why requests are not being served, such as `starting` or `stopping`. None if they are."""

    def why_unhealthy(self) -> str | None:
        """Why only a restart would help, such as a thread that died or hangs. None if all is well."""


def why_not_serving(daemon: MonitoredDaemon) -> str | None:
    """Why `/readyz` fails, if it does."""
    return daemon.why_unhealthy() or daemon.why_not_ready()
