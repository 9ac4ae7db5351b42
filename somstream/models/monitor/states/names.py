"""The names of states: those that the user gave, and those that labels suggest."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np

from somstream.models.monitor.columns import picks
from somstream.models.monitor.states.table import Table
from somstream.models.state import State, require
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.labels import Label
from somstream.protocol.states import MOST_NAME_LENGTH

_MOST_VOTERS = 1024


class Labelled(NamedTuple):
    """The labelled rows that a model keeps."""

    rows: Floats
    labels: Array
    """[row]: its place among the classes, or -1."""
    classes: Sequence[Label]


class NamedTable(NamedTuple):
    """What a version holds of the states."""

    table: Table
    given: dict[int, str]
    voted: dict[int, str]

    @property
    def names(self) -> dict[int, str]:
        return self.voted | self.given

    def state(self) -> State:
        given, voted = (sorted(names.items()) for names in (self.given, self.voted))
        return {"table": self.table.state(), "given": given, "voted": voted}

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(Table.restored(state["table"]), names_from(state["given"]), names_from(state["voted"]))


def names_from(saved: object) -> dict[int, str]:
    names = dict(msgspec.convert(saved, list[tuple[int, str]]))
    require(all(len(name) <= MOST_NAME_LENGTH for name in names.values()), "a state's name")
    return names


def voted_names(table: Table, labelled: Labelled) -> dict[int, str]:
    """For each state, the label that more than half of its labelled rows have, if any does."""
    voters = np.flatnonzero(labelled.labels >= 0)
    # The rarest labels may be all that a state has, so each label keeps a voter.
    firsts = voters[np.unique(labelled.labels[voters], return_index=True)[1]]
    voters = np.union1d(voters[picks(len(voters), _MOST_VOTERS)], firsts)
    states, names = table.states_of(labelled.rows[voters, : len(table.parts)]), {}
    for state in table.ids:
        votes = np.bincount(labelled.labels[voters[states == state]], minlength=1)
        if 2 * votes.max() > votes.sum():
            names[state] = str(labelled.classes[int(votes.argmax())])[:MOST_NAME_LENGTH]
    return names
