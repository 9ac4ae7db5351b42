"""How the live model and its versions differ through rollbacks and renamed classes."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from somstream.protocol.arrays import Array, Integers

_Number = Annotated[int, Meta(ge=0, le=2**62)]


class Line(Struct, frozen=True):
    """What led to a version, or to the live model."""

    gaps: tuple[tuple[_Number, _Number], ...] = ()
    """Ranges of the samples' numbers that it lacks, since a rollback undid them."""
    first_names: dict[str, str] = field(default_factory=dict)
    """What each class was called before any renaming, by `label_text`."""

    def lacks(self, numbers: Integers) -> Array:
        edges = np.array(self.gaps, np.int64).reshape(-1)
        return np.asarray(np.searchsorted(edges, numbers, "right") % 2 == 1)

    def keyed_as_in(self, other: "Line", by_name: dict[str, float]) -> dict[str, float]:
        """The same values, under the names that the classes have in another line."""
        theirs = {first: name for name, first in other.first_names.items()}
        by_first_name = {self.first_names.get(name, name): value for name, value in by_name.items()}
        return {theirs.get(first, first): value for first, value in by_first_name.items()}


class Lineage(Struct):
    live: Line = Line()
    earlier: list[tuple[list[str], Line]] = []
    """Versions with their line. Those that are not listed have that of the live model."""

    def of(self, version: str) -> Line:
        return next((line for versions, line in self.earlier if version in versions), self.live)

    def go_back(self, version: str, its_seen: int, seen: int, versions: Iterable[str]) -> None:
        line = self.of(version)
        self._turn(replace(line, gaps=(*line.gaps, (its_seen, seen))), versions)

    def rename(self, old: str, new: str, versions: Iterable[str]) -> None:
        """The two names change places, so that no two ever have the same first name."""
        names = self.live.first_names
        names = names | {new: names.get(old, old), old: names.get(new, new)}
        self._turn(replace(self.live, first_names=names), versions)

    def _turn(self, line: Line, versions: Iterable[str]) -> None:
        """`versions` are all that there are, so those that were pruned drop out."""
        unlisted, lines = dict.fromkeys(versions, True), []
        for listed, own in self.earlier:
            lines.append(([version for version in listed if unlisted.pop(version, False)], own))
        self.earlier = [each for each in (*lines, (list(unlisted), self.live)) if each[0]]
        self.live = line
