"""The model from which each machine starts, checked against a stream's columns."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from somstream.models import SOM, Model
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest, Conflict, TooLarge
from somstream.protocol.options import by_index
from somstream.protocol.samples import Samples, listed
from somstream.spark.machine import Machine


def feature_columns(model: Model, others: Sequence[str]) -> Sequence[str]:
    """Those of a stream's columns, besides its key and its time, that a model is to learn."""
    if not isinstance(model, SOM):
        raise BadRequest(
            f"model must be a somstream.SOM, since only that finds incidents; it is a {type(model).__name__}"
        )
    features, dim = model.options.features, model.options.dim
    if not others:
        raise BadRequest("the stream has no column to learn, besides those of by and time")
    if absent := [name for name in features or () if name not in others]:
        raise BadRequest(
            f"the model has the feature {listed(absent)}, which is not among the stream's columns "
            f"besides those of by and time: {listed(others)}"
        )
    if features is None and dim not in (None, len(others)):
        raise BadRequest(
            f"the model has {dim} features with no names, and the stream has {len(others)} columns "
            f"besides those of by and time: {listed(others)}"
        )
    return features or others


class Template:
    """It goes to the executors with each task. `is_text` has each of the `feature_columns`, in order."""

    def __init__(self, model: Model, is_text: Mapping[str, bool]) -> None:
        self.columns = list(is_text)
        first = Machine(deepcopy(model), self.columns)
        if first.options.dim is None:
            first.model.configure(features=self.columns)
        first.model.incidents()  # It refuses a model that has no monitor.
        _try_a_row(first.model, is_text)
        options = first.options
        self._shape = options.shape
        self._dials = {name: getattr(options, name) for name in ("margin", "memory", "publish")}
        self._types, self._missing = self._by_column(first, "types"), self._by_column(first, "missing")
        self._first = first.to_bytes()

    def machine(self, key: Any, state: bytes | None) -> Machine:
        """A new one, or else the one with this state, which an earlier template may have begun."""
        machine = Machine.from_bytes(state or self._first, f"the state of {key!r}")
        try:
            self._update(machine)
        except (BadRequest, TooLarge) as error:
            raise Conflict(
                f"the model of {key!r} in the checkpoint cannot take the query's new columns or options: "
                f"{error.message}. Go back to the earlier ones, or start with a new checkpoint"
            ) from None
        return machine

    def _update(self, machine: Machine) -> None:
        """Give it what `configure` can change."""
        model, options = machine.model, machine.options
        if added := [name for name in self.columns if name not in machine.columns]:
            model.configure(features=added, types={at: self._types[at] for at in added if at in self._types})
            model.incidents()  # There may now be too many for a monitor.
            machine.columns = [*machine.columns, *added]
        changes = {name: value for name, value in self._dials.items() if value != getattr(options, name)}
        if options.shape != self._shape:  # The default memory follows the shape.
            changes.pop("memory", None)
        if self._by_column(machine, "missing") != self._missing:
            key = str if options.features else machine.columns.index
            changes["missing"] = {key(name): own for name, own in self._missing.items()}
        if changes:
            model.configure(**changes)

    @staticmethod
    def _by_column(machine: Machine, name: str) -> dict[str, Any]:
        options, columns = machine.options, machine.columns
        given = by_index(getattr(options, name), name, options.features, len(columns))
        return {columns[feature]: value for feature, value in given.items()}


def _try_a_row(model: Model, is_text: Mapping[str, bool]) -> None:
    """Refuse a column whose every value would be refused."""
    for place, (name, has_text) in enumerate(is_text.items()):
        row = Samples(np.full((1, len(is_text)), np.nan), model.options.features, single=True)
        row.set_cells(place, ["text" if has_text else 0.5])
        try:
            model.intake().check(Batch(row))
        except BadRequest as error:
            kind = "text" if has_text else "numbers"
            raise BadRequest(
                f"the column {name!r} has {kind}, which the model refuses: {error.message}"
            ) from None
        except TooLarge:  # A category that is full still takes its own words.
            pass
