"""The flags that say what a table's columns are for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from somstream.files.tables.source import ReadOptions, match_column


@dataclass(frozen=True, kw_only=True)
class TableOptions(ReadOptions):
    time: tuple[str, ...] = ()
    time_format: str | None = None
    timezone: str | None = None
    category: tuple[str, ...] = ()
    angle: tuple[str, ...] = ()
    counter: tuple[str, ...] = ()
    model_options: Callable[[str], Mapping[str, Any]] = lambda _: {}
    """For `tag`: those of the model for a cell of `model_column`, or for "", which tell of its counters."""
    keep: tuple[str, ...] = ()
    missing_in: tuple[tuple[str, str], ...] = ()
    """A column, and a spelling of missing in it alone."""
    find_placeholders: bool | None = None
    """None finds words alone, as is right for a model that is only asked: it remembers the numbers."""
    tag: tuple[str, ...] = ()
    value: str | None = None
    every: float | None = None
    only_new: bool = False

    def verbatim(self, names: Sequence[str]) -> list[str]:
        given = [
            part for text in (*self.keep, *self.tag, *self.category) for part in (text, *text.split(","))
        ]
        return [*super().verbatim(names), *filter(None, (match_column(names, text) for text in given))]
