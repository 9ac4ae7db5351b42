"""A model's published versions."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from itertools import takewhile
from weakref import WeakValueDictionary

from msgspec.structs import replace

from somstream.formats.versions import version_from_bytes, version_name, version_to_bytes
from somstream.models.answers.encoder import Encoder
from somstream.models.features.layout import LiveLayout
from somstream.models.state import State, real, require, whole
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import Damaged, NotReady, UnknownVersion
from somstream.protocol.labels import label_array
from somstream.protocol.results import VersionInfo

Shelf = MutableMapping[str, bytes]
"""Where versions' bytes are kept: a dict in process, and the database in a daemon."""

MOST_OPEN = 3
"""Of a model's versions: the latest, the pinned, and the last other one that was asked for."""

_MAX_IDLE_WEIGHTS = 2**16
_idle_encoders: deque[Encoder] = deque(maxlen=16)
"""Keeps a few more small versions open. All models share it, so that it adds nothing to the size of each."""


class Contents(Mapping[str, bytes]):
    """Some versions in their stored form. Each is read from the shelf when it is asked for."""

    def __init__(self, shelf: Shelf, versions: Iterable[str]) -> None:
        self._shelf, self._versions = shelf, dict.fromkeys(versions)

    def __getitem__(self, version: str) -> bytes:
        if version not in self:
            raise KeyError(version)
        try:
            return self._shelf[version]
        except KeyError:
            raise Damaged(f"version {version} is listed, but its codebook is gone") from None

    def __contains__(self, version: object) -> bool:
        return version in self._versions

    def __iter__(self) -> Iterator[str]:
        return iter(self._versions)

    def __len__(self) -> int:
        return len(self._versions)


class History:
    """Which versions exist, which is the latest and which is pinned. Their contents lie on a shelf."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.infos: dict[str, VersionInfo] = {}
        self.latest: str | None = None
        self.pinned: str | None = None
        self.published = 0
        """How many versions there have ever been."""
        self.live = LiveLayout()
        self._open: dict[str, Encoder] = {}
        self._idle: WeakValueDictionary[str, Encoder] = WeakValueDictionary()

    def add(self, codebook: Codebook, draft: Encoder | None = None) -> VersionInfo:
        """Make a codebook the latest version. `draft` is as for an `Encoder`."""
        data = version_to_bytes(codebook)
        version = version_name(data)
        if version not in self.infos:
            self.shelf[version] = data
            self.adopt([VersionInfo(version, codebook.seen, time.time())])
        if self.latest not in (version, self.pinned):  # So that a model that only learns keeps one open.
            self._open.pop(self.latest or "", None)
        if version not in self._open:  # It is about to be used, and reading it back would take longer.
            labels = None if codebook.labels is None else label_array(codebook.labels.tolist())
            named = replace(codebook, version=version, labels=labels)
            self._open[version] = Encoder(named, self.live, draft=draft)
        self.latest = version
        return self.infos[version]

    def adopt(self, infos: Iterable[VersionInfo]) -> None:
        """List versions that are on the shelf already. Those that are listed keep their place."""
        for info in infos:
            self.published += info.version not in self.infos
            self.infos[info.version] = info

    def replace_after(self, count: int, infos: Iterable[VersionInfo], latest: str | None) -> None:
        """List `infos` in place of the versions after the first `count`."""
        while len(self.infos) > count:
            self.infos.popitem()
            self.published -= 1
        self.adopt(infos)
        self.latest = latest

    def require(self, version: str) -> str:
        if not isinstance(version, str) or version not in self.infos:
            raise UnknownVersion(
                f"the model has no version {version!r:.40}; versions lists those that it has"
            )
        return version

    def encoder(self, version: str | None = None) -> Encoder:
        """Of a version, or else of the one that is served: the pinned one, or the latest."""
        if version is None and (version := self.pinned or self.latest) is None:
            raise NotReady("the model has learned nothing yet")
        if type(version) is not str or version not in self.infos or not (encoder := self._open.get(version)):
            encoder = self._idle.get(self.require(version)) or Encoder(self.codebook(version), self.live)
            self._open[version] = encoder
            others = [name for name in list(self._open) if name not in (self.latest, self.pinned)]
            for name in others[:-1]:
                idle = self._open.pop(name, None)
                if idle and name not in self._idle and idle.codebook.weight_count <= _MAX_IDLE_WEIGHTS:
                    self._idle[name] = idle
                    _idle_encoders.append(idle)
        return encoder

    def opened(self, version: str) -> Encoder | None:
        """A version's encoder, if it is among the few that are kept open."""
        return self._open.get(version) or self._idle.get(version)

    def latest_if_sound(self) -> Encoder | None:
        """The latest version, if there is one that can be read. Learning must go on without it."""
        try:
            return self.encoder(self.latest) if self.latest else None
        except Damaged:
            return None

    def codebook(self, version: str) -> Codebook:
        """A copy of a version's codebook, read from the shelf."""
        codebook = version_from_bytes(self.contents(version)[version], f"version {version}")
        if codebook.version != version:
            raise Damaged(f"version {version} holds another codebook")
        return codebook

    def contents(self, only: str | None = None) -> Contents:
        """The versions that there are now, oldest first, or `only` one."""
        return Contents(self.shelf, self.infos if only is None else [self.require(only)])

    def alone(self, version: str) -> "History":
        """The history of a model that has published nothing but this version."""
        history = History(self.shelf)
        history.replace_after(0, [self.infos[version]], version)
        return history

    def prune(self, before: str) -> int:
        """Delete the versions older than one, but never the latest or the pinned. Return how many."""
        return self._delete(takewhile(self.require(before).__ne__, self.infos))

    def keep_only_served(self) -> None:
        """Delete all but the latest and the pinned, also those that a rollback has left behind."""
        self._delete(self.infos)

    def _delete(self, versions: Iterable[str]) -> int:
        doomed = [version for version in versions if version not in (self.latest, self.pinned)]
        for version in doomed:
            del self.infos[version]
            self._open.pop(version, None)
            self._idle.pop(version, None)
            if version in self.shelf:
                del self.shelf[version]
        return len(doomed)

    def state(self) -> State:
        infos = [(info.version, info.seen, info.time) for info in self.infos.values()]
        return {"infos": infos, "latest": self.latest, "pinned": self.pinned, "published": self.published}

    def restore(self, state: State) -> None:
        self.adopt(
            VersionInfo(str(version), whole(seen, "a version's count"), real(moment, "a version's time"))
            for version, seen, moment in state["infos"]
        )
        self.latest, self.pinned = state["latest"], state["pinned"]
        require({self.latest, self.pinned} <= {None, *self.infos}, "the latest or the pinned version")
        self.published = whole(state["published"], "the number of versions")
