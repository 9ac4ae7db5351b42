"""Whether a field holds readings, from its cells as they come. A file can be read ahead, and a broker not."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from somstream.files.spelling import Notation, is_number_like
from somstream.files.tables.cells import unit_of
from somstream.files.tables.choice.roles import Role, is_counter_name, role_of
from somstream.protocol.limits import MAX_MAGNITUDE, MAX_NAME_LENGTH

_CELLS_FOR_SECOND_LOOK = 20
"""By then, a sensor that is named `NO` or `step` has shown that it is no count."""


@lru_cache(4096, typed=True)  # The machines of a fleet send the same words.
def _role_alone(name: str, cell: object, notation: Notation) -> Role:
    return role_of(name, [cell], notation)


@lru_cache(4096)
def _read(cell: str, notation: Notation) -> tuple[float | None, bool]:
    """Its number, and whether it is meant as one."""
    return notation.read(cell), is_number_like(cell) or bool(unit_of(cell))


class Evidence:
    def __init__(self, name: str, notation: Notation) -> None:
        self._name, self._notation = name.rpartition(".")[2], notation
        self._role = Role.EMPTY
        self._cells: list[Any] = []
        self._count = -math.inf if is_counter_name(self._name) else None
        """Its last value, while it may be a counter."""
        self.is_final = False

    def weigh(self, cells: Sequence[Any], least: int) -> Role:
        """Its role so far. It is `EMPTY` until it has shown anything, or `least` readings."""
        number: float | None
        for cell in cells:
            if cell is None:
                continue
            if type(cell) is float or (type(cell) is int and abs(cell) < MAX_MAGNITUDE):
                number, is_meant = cell, True
            else:
                number, is_meant = _read(cell := str(cell)[:MAX_NAME_LENGTH], self._notation)
            if number is not None and math.isnan(number):
                continue
            if self._role is Role.TEXT and not is_meant:
                self._cells.clear()  # Numbers may still follow, as after `warming up`.
            elif (
                self._count is not None and number is not None and not self._count / 10 < number < self._count
            ):
                self._role, self._count = Role.COUNTER, number
            elif (role := self._judge(cell)) is not Role.NUMBER:
                self._role = role
                if role is Role.TEXT and not self.is_final:
                    self._cells.clear()
                if self.is_final:
                    break
            elif len(self._cells) >= least or self._role is Role.COUNTER:
                return role
        return self._role

    def _judge(self, cell: Any) -> Role:
        self._cells.append(cell)
        if len(self._cells) < _CELLS_FOR_SECOND_LOOK:
            return _role_alone(self._name, cell, self._notation)
        self.is_final = True
        return role_of(self._name, self._cells, self._notation)
