"""A model as of its last commit, from which any thread may answer while its worker goes on."""

from collections.abc import Container
from typing import Any

from msgspec import Struct

from somstream.daemon.budget import Budget
from somstream.daemon.monitoring import AnsweredSamples
from somstream.models import Encoder
from somstream.models.history import History
from somstream.protocol.errors import Damaged, UnknownVersion
from somstream.protocol.ops import Classify


class Committed(Struct):
    """Each commit brings a new one, before its replies go out."""

    revision: int
    answered: AnsweredSamples
    replies: Budget
    most_reply_bytes: int
    history: History | None = None
    """The model's own, which may be ahead of the commit. None if the model could not be loaded."""
    is_damaged: bool = False
    uncommitted: Container[str] = ()
    """The versions in `history` that are ahead of it."""
    seen: int = 0
    seen_at_start: int = 0
    learned_at: float = 0
    """These two are as in `ModelStatus`."""
    served: Encoder | None = None
    """Of the pinned version or else the latest, if there is one and it can be read."""
    pinned: bool = False
    live: dict[bool, Encoder] = {}
    """The live model as of this commit, with and without novelty, once a `classify` has asked for it."""

    def is_for_live(self, request: Any) -> bool:
        return type(request) is Classify and request.version is None and not self.pinned

    def ready_encoder(self, request: Any) -> Encoder | None:
        """The encoder that a request asks for, if getting it takes no waiting."""
        served, version = self.served, request.version
        if version is None:
            return self.live.get(wants_novelty(request)) if self.is_for_live(request) else served
        if served is not None and served.version == version:
            return served
        return self.history.opened(version) if self.history and self.has(version) else None

    def has(self, version: str | None) -> bool:
        return self.history is not None and version in self.history.infos and version not in self.uncommitted

    def open(self, version: str) -> Encoder:
        """Read a version that it `has` from the store."""
        assert self.history is not None
        try:
            return self.history.encoder(version)
        except Damaged:
            if self.has(version):
                raise
            raise UnknownVersion(f"version {version} has just been deleted") from None


def wants_novelty(request: Classify) -> bool:
    return request.with_ is not None and "novelty" in request.with_
