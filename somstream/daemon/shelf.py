"""A model's versions: those in the store, and those that await the next commit."""

from collections.abc import Iterator, MutableMapping

from somstream.store import Store


class StoreShelf(MutableMapping[str, bytes]):
    """Its lane pauses until `committed`, so a version is always in one place or the other."""

    def __init__(self, store: Store, model: str, stored: set[str]) -> None:
        self._store, self._model, self._names = store, model, stored
        self.added: dict[str, bytes] = {}
        self.removed: list[str] = []

    def __getitem__(self, version: str) -> bytes:
        data = self.added.get(version) or self._store.version(self._model, version)
        if data is None:
            raise KeyError(version)
        return data

    def __setitem__(self, version: str, data: bytes) -> None:
        if version not in self._names:
            self._names.add(version)
            self.added[version] = data

    def __delitem__(self, version: str) -> None:
        self._names.remove(version)
        if self.added.pop(version, None) is None:
            self.removed.append(version)

    def __contains__(self, version: object) -> bool:
        return version in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def committed(self) -> None:
        self.added, self.removed = {}, []
