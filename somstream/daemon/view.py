"""A model as of its last commit, which is all that readers see of it."""

from msgspec import Struct

from somstream.daemon.monitoring import AnsweredSamples
from somstream.formats.versions import version_from_bytes
from somstream.models import Encoder
from somstream.protocol.requests import Classify, Decode, GetCodebook, Question
from somstream.store import Store

_KEPT_OPEN = 4

Read = Question | Decode | GetCodebook


class View(Struct):
    """Each commit brings a new one, before its replies go out. Only its two caches change."""

    revision: int
    answered: AnsweredSamples
    seen: int = 0
    served: Encoder | None = None
    """Of the pinned version or else the latest, if there is one and it is sound."""
    pinned: bool = False
    damaged: bool = False
    opened: dict[str, Encoder] = {}
    """Other versions that were asked for. The next view inherits them, unless any were deleted."""
    live: dict[bool, Encoder] = {}
    """The live model as of this view, by whether it gives novelty, once a `classify` has asked for it."""

    def is_for_live(self, request: Read) -> bool:
        return type(request) is Classify and request.version is None and not self.pinned

    def at_hand(self, request: Read) -> Encoder | None:
        """The encoder for a request, if that takes no waiting."""
        served, version = self.served, request.version
        if version is not None:
            return served if served is not None and served.version == version else self.opened.get(version)
        if type(request) is Classify and not self.pinned:
            return self.live.get(wants_novelty(request))
        return served

    def open(self, store: Store, model: str, version: str) -> Encoder | None:
        """Read a version from the store, where only what is committed can be."""
        if (data := store.version(model, version)) is None:
            return None
        encoder = Encoder(version_from_bytes(data, f"version {version}"))
        self.opened[version] = encoder
        for oldest in list(self.opened)[:-_KEPT_OPEN]:
            self.opened.pop(oldest, None)
        return encoder


def wants_novelty(request: Question) -> bool:
    return request.with_ is not None and "novelty" in request.with_
