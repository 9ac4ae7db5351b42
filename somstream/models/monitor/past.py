"""The rows from which the monitor learns what is normal: all of the latest, and ever fewer of older ones."""

import numpy as np
from msgspec import Struct

from somstream.models.features.layout import Layout
from somstream.models.monitor.normal import MOST_COLUMNS, places_of
from somstream.models.state import State, fill, fill_samples, require, whole
from somstream.protocol.arrays import Array, Floats, Integers

ABSENT, ABNORMAL, NORMAL = range(3)

_BLOCK = 128  # rows, which are kept or dropped together, since averages need rows that follow each other
_MOST_BLOCKS, _MIN_BLOCKS, _MOST_VALUES = 96, 24, 2**20
_LATEST_BLOCKS = 12  # are never dropped: they hold a change until it is absorbed
_ASIDE_SHARE = 4  # One block is set aside for so many that are kept.
_HALF_LIVES = 4  # after which a row is forgotten
_PLACES = np.arange(_BLOCK)


class _Block(Struct):
    first: int
    """The number of its first row."""
    rows: Floats
    kinds: Array
    """[row]: `ABSENT`, `ABNORMAL` or `NORMAL`."""
    is_wanted: bool = True
    """Whether most of its rows are normal."""

    def recount(self) -> None:
        self.is_wanted = bool(2 * np.count_nonzero(self.kinds == NORMAL) > _BLOCK)


class PastRows:
    """Old blocks are thinned so that the gaps between them grow with their age. So a few hundred kilobytes
    hold both the last hour and the last week of a sensor that reports each second."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.parts = layout, layout.all_parts[:MOST_COLUMNS]
        self._width, self._blocks = len(self.parts), list[_Block]()
        self._aside: list[_Block] = []
        """The last blocks to give way for being abnormal. A new operating state looks like that at first."""

    @staticmethod
    def _capacity(width: int) -> int:
        return min(max(_MOST_VALUES // (_BLOCK * width), _MIN_BLOCKS), _MOST_BLOCKS)

    @property
    def most_rows(self) -> int:
        return _BLOCK * self._capacity(self._width)

    @property
    def is_full(self) -> bool:
        return len(self._blocks) >= self._capacity(self._width)

    @classmethod
    def full_bytes(cls, width: int) -> int:
        blocks = cls._capacity(width) + cls._capacity(width) // _ASIDE_SHARE
        return blocks * (_BLOCK * (8 * width + 1) + 400)

    def add(self, rows: Floats, first: int, kind: int, half_life: float) -> None:
        """Keep rows that come after all others, the first of which has the number `first`."""
        blocks, done = self._blocks, 0
        while done < len(rows):
            number = first + done
            place = number % _BLOCK
            if not blocks or blocks[-1].first != number - place:
                self._begin_block(number - place, half_life)
            block, count = blocks[-1], min(_BLOCK - place, len(rows) - done)
            block.rows[place : place + count], block.kinds[place : place + count] = (
                rows[done : done + count],
                kind,
            )
            done += count

    def _begin_block(self, first: int, half_life: float) -> None:
        blocks = self._blocks
        if blocks:
            blocks[-1].recount()
        while len(blocks) > _MIN_BLOCKS and first - blocks[0].first > _HALF_LIVES * half_life:
            # Through a long incident under a pin, the normal rows must stay however old they are.
            if not blocks[-1].is_wanted:
                break
            del blocks[0]
        while len(blocks) >= self._capacity(self._width):
            self._set_aside(blocks.pop(self._least_needed(first)))
        while self._aside and first - self._aside[0].first > _HALF_LIVES * half_life:
            del self._aside[0]
        blocks.append(_Block(first, np.zeros((_BLOCK, self._width)), np.zeros(_BLOCK, np.int8)))

    def _set_aside(self, block: _Block) -> None:
        if not block.is_wanted and block.kinds.any():
            self._aside = _in_order([*self._aside, block])[-(self._capacity(self._width) // _ASIDE_SHARE) :]

    def _least_needed(self, now: int) -> int:
        older = self._blocks[: 1 - _LATEST_BLOCKS]
        if not all(wanted := [block.is_wanted for block in older[:-1]]):
            return wanted.index(False)
        firsts = np.array([block.first for block in older])
        return 1 + int(np.argmin((firsts[2:] - firsts[:-2]) / (now - firsts[1:-1])))

    def mark(self, start: int, stop: int, kind: int) -> None:
        """Give a kind to the rows with these numbers. Those that are absent stay so."""
        for block in reversed(_in_order(self._blocks + self._aside) if kind == ABSENT else self._blocks):
            if block.first + _BLOCK <= start:
                break
            if block.first < stop:
                kinds = block.kinds[max(start - block.first, 0) : stop - block.first]
                kinds[kinds != ABSENT] = kind
                if kind == ABSENT:
                    block.rows[block.kinds == ABSENT] = 0
                block.recount()

    def rows(self, least_kind: int = NORMAL, blocks: int = _MOST_BLOCKS) -> tuple[Floats, Integers]:
        """The normal rows of the latest blocks, or with `ABNORMAL` all of them, and their numbers."""
        return self._rows_of(self._blocks[-blocks:], least_kind)

    def every_row(self) -> tuple[Floats, Integers]:
        """Normal or not, with those that were set aside, and their numbers."""
        return self._rows_of(_in_order(self._blocks + self._aside), ABNORMAL)

    def normal_numbers(self) -> Integers:
        """Of those among `every_row` that are normal."""
        return _places_in(_in_order(self._blocks + self._aside), NORMAL)[1]

    def latest(self, count: int) -> Floats:
        """Every row of the blocks that hold about so many."""
        own = self._blocks[-count // _BLOCK :]
        return np.concatenate([block.rows[block.kinds != ABSENT] for block in own])

    def _rows_of(self, own: list[_Block], least_kind: int) -> tuple[Floats, Integers]:
        if not own:
            return np.empty((0, self._width)), np.empty(0, np.int64)
        places, numbers = _places_in(own, least_kind)
        return np.concatenate([block.rows for block in own]).take(places, axis=0), numbers

    def set_layout(self, layout: Layout) -> None:
        """In a new column, a word is 0 in the rows that had another word. All else that is new is missing."""
        old_words, parts, self.layout = self.layout.words, layout.all_parts[:MOST_COLUMNS], layout
        if parts == self.parts:
            return
        places, self.parts, self._width = places_of(parts, self.parts), parts, len(parts)
        siblings = np.array([next(iter(old_words.get(feature, {}).values()), -1) for feature, _ in parts])
        siblings[siblings >= MOST_COLUMNS] = -1
        new = np.flatnonzero(places < 0)
        for block in self._blocks + self._aside:
            rows = block.rows.take(places, axis=1)
            rows[:, new] = np.where(siblings[new] < 0, np.nan, 0 * block.rows[:, siblings[new]])
            block.rows = rows

    def state(self) -> State:
        return self._state_of(self._blocks) | {"aside": self._state_of(self._aside)}

    def _state_of(self, blocks: list[_Block]) -> State:
        return {
            "firsts": [block.first for block in blocks],
            "rows": np.array([block.rows for block in blocks]).reshape(-1, _BLOCK, self._width),
            "kinds": np.array([block.kinds for block in blocks], np.int8).reshape(-1, _BLOCK),
        }

    def restore(self, state: State, seen: int) -> None:
        self._blocks, self._aside = self._restored(state, seen), self._restored(state["aside"], seen)

    def _restored(self, state: State, seen: int) -> list[_Block]:
        firsts = [whole(first, "a past row's number", 0, seen) for first in state["firsts"]]
        require(len(firsts) <= _MOST_BLOCKS and firsts == sorted(set(firsts)), "the order of the past rows")
        require(not any(first % _BLOCK for first in firsts), "a past row's number")
        rows, kinds = np.empty((len(firsts), _BLOCK, self._width)), np.empty((len(firsts), _BLOCK), np.int8)
        fill_samples(rows, state["rows"], "the past rows")
        fill(kinds, state["kinds"], "the kinds of the past rows", ABSENT, NORMAL)
        blocks = [_Block(first, rows[at].copy(), kinds[at].copy()) for at, first in enumerate(firsts)]
        for block in blocks:
            block.recount()
        return blocks


def _places_in(blocks: list[_Block], least_kind: int) -> tuple[Integers, Integers]:
    """Of the rows of at least this kind, in one block or more: their places, and their numbers."""
    places = np.flatnonzero(np.concatenate([block.kinds for block in blocks]) >= least_kind)
    return places, (np.array([block.first for block in blocks])[:, None] + _PLACES).take(places)


def _in_order(blocks: list[_Block]) -> list[_Block]:
    return sorted(blocks, key=lambda block: block.first)
