"""What the user tells the bridge."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from ssl import SSLContext
from typing import Any

from somstream.files.tables.choice.flags import TableOptions
from somstream.mqtt.topics import Topics


@dataclass(frozen=True, kw_only=True)
class BrokerSettings:
    host: str
    port: int
    client_id: str
    """The broker keeps messages under this name while the bridge is away."""
    tls: SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    is_mqtt_5: bool = True

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    broker: BrokerSettings
    topics: Topics
    reading: TableOptions
    """The flags that files have too. A payload's fields are their columns."""
    kind: str
    options: dict[str, Any]
    """With `kind`, for the models that the bridge creates."""
    answers: tuple[str, ...]
    """Any of `codes` and `labels`."""
    state: Path

    @property
    def joins(self) -> bool:
        """Whether a message holds readings to be joined, rather than a whole sample."""
        return bool(self.topics.name_features or self.reading.tag or self.reading.every)

    @property
    def state_file(self) -> Path:
        """One for each session with a broker."""
        return self.state / f"{digest_of(str(self.broker), self.broker.client_id)}.db"


def digest_of(*texts: str) -> str:
    """Short enough that every broker takes it in a client id."""
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:12]
