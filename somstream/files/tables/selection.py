"""Which columns go to a model: its own features by name, or for a new one, the columns of readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pandas as pd

from somstream.files.spelling import read_label
from somstream.files.tables.roles import MIN_ROWS_FOR_PATTERN, Role, looks_like_labels, role_of
from somstream.files.tables.source import (
    ReadOptions,
    Source,
    find_column,
    find_columns,
    same_name,
    same_names,
    unnamed,
)
from somstream.protocol.errors import BadRequest
from somstream.protocol.labels import Label
from somstream.protocol.samples import listed

_MAX_LISTED = 40  # columns in a note


class ModelNeeds(NamedTuple):
    """What a model needs of a table, as far as that is settled."""

    features: Sequence[str] | None = None
    dim: int | None = None
    signal: bool = False
    """One column, to be cut into windows."""
    complete: bool = False
    """No value may be missing."""

    @classmethod
    def of(cls, kind: str, options: Mapping[str, Any]) -> Self:
        if all(options.get(name) for name in ("window", "hop", "episode")):
            return cls(None, 1, signal=True, complete=True)
        return cls(options.get("features"), options.get("dim"), complete=kind == "assom")


@dataclass(kw_only=True)
class Selection:
    """The use of each column of a table for one model."""

    columns: list[str]
    features: tuple[str, ...] | None = None
    """The model's names for `columns`, or None if they go by position."""
    times: list[str]
    label: str | None
    label_value: Label | None = None
    """The label of every row."""
    needs: ModelNeeds = field(default_factory=ModelNeeds)
    left_out: dict[str, str]
    """The other columns, each with the reason."""
    provisional: Sequence[str] = ()
    """Columns that were left out on so little evidence that a number in one is an error."""
    like_labels: Sequence[str] = ()
    absent: Sequence[str] = ()
    """Features that the first lines lack, though later ones may have them."""
    named: bool = True

    def shown(self, column: str) -> str:
        """A column as messages name it."""
        return repr(column) if self.named else column

    def notes(self) -> list[str]:
        """What was used and what was left out, in the user's terms."""
        used = listed(self.columns, _MAX_LISTED) if self.named else _ranges(self.columns)
        count = len(self.columns)
        notes = [f"Using {count} column{'s' * (count > 1)}{'' if self.named else ' (no header)'}: {used}."]
        if self.left_out:
            reasons = [f"{self.shown(name)} ({reason})" for name, reason in self.left_out.items()]
            more = f" and {len(reasons) - _MAX_LISTED} more" if len(reasons) > _MAX_LISTED else ""
            notes.append(f"Left out: {', '.join(reasons[:_MAX_LISTED])}{more}.")
        if self.absent:
            notes.append(f"Not in the first lines, and missing wherever absent: {listed(self.absent)}.")
        for name in self.like_labels:
            advice = f"--label {self.shown(name)}"
            if name in self.columns:
                advice = f"{advice} or --ignore {self.shown(name)}, or it is learned as a feature"
            notes.append(f"Column {self.shown(name)} looks like labels; if so, give {advice}.")
        return notes


def select(
    cells: pd.DataFrame, source: Source, options: ReadOptions, needs: ModelNeeds, whole: bool
) -> Selection:
    """Choose from a table's first rows, which are all its rows if `whole`."""
    names = list(cells.columns)
    label = find_column(names, options.label, "--label") if options.label else source.label
    ignored = options.ignore
    if source.sparse:  # The key may be on other lines than these.
        ignored = tuple(key for text in ignored for key in text.split(",") if same_name(names, key))
    reasons = dict.fromkeys(find_columns(names, ignored, "--ignore"), "ignored")
    if options.model_column:
        reasons[find_column(names, options.model_column, "--model-column")] = "names the model"
    if source.label:
        reasons[source.label] = "labels"
    if label:
        reasons[label] = "labels"
    roles = {name: Role.NUMBER for name in names if name not in reasons}
    # Recordings and SOM_PAK files say themselves that every column is a reading.
    if not (source.sample_rate or source.label):
        roles = {name: role_of(name, cells[name], source.notation) for name in roles}
    chosen = [name for name in find_columns(names, options.columns, "--columns") if name in roles]
    features: tuple[str, ...] | None = None
    absent: list[str] = []
    if needs.features and source.named:
        lenient = bool(chosen) or source.sparse
        matched = _by_name(needs.features, chosen or list(roles), list(reasons), lenient)
        if unknown := [name for name in chosen if name not in matched]:
            raise BadRequest(f"the model has no feature {listed(unknown)}; it has {listed(needs.features)}")
        if source.sparse and not chosen:
            taken = {*matched.values(), *reasons}
            absent = [key for key in needs.features if key not in taken]
            matched |= {key: key for key in absent}
        columns, features = list(matched), tuple(matched.values())
    else:
        columns = chosen or _by_role(roles, source, needs, whole)
        _require_count(columns, roles, needs)
        features = tuple(columns) if source.named and needs.dim is None else None

    used = set(columns)
    others = {name: role for name, role in roles.items() if name not in used}
    unused = "not chosen" if chosen else "not a feature of the model"
    reasons |= {name: unused if role is Role.NUMBER else role.value for name, role in others.items()}
    unsure = (Role.EMPTY, Role.TEXT) if len(cells) < MIN_ROWS_FOR_PATTERN else (Role.EMPTY,)
    by_default = not chosen and needs.dim is None
    return Selection(
        columns=columns,
        features=features,
        times=[name for name, role in others.items() if role is Role.TIME],
        label=label,
        label_value=read_label(options.label_value or ""),
        needs=needs,
        left_out={name: reasons[name] for name in names if name in reasons},
        provisional=[name for name, role in others.items() if by_default and role in unsure],
        like_labels=_like_labels(cells, roles, source)
        if by_default and not (label or options.label_value)
        else [],
        absent=absent,
        named=source.named,
    )


def _by_name(
    features: Sequence[str], names: list[str], set_aside: list[str], lenient: bool
) -> dict[str, str]:
    """The feature that each column holds, in the model's order."""
    found, skipped = same_names(names, features), same_names(set_aside, features)
    matched = {name: feature for feature, name in found.items() if name}
    absent = [feature for feature, name in found.items() if not (name or skipped[feature])]
    if not matched or (absent and not lenient):
        unknown = [name for name in names if name not in matched]
        raise BadRequest(
            f"it has no column for the model's feature {listed(absent or features)}"
            + (f"; the model does not know its column {listed(unknown)}" if unknown else "")
            + ("; to go on with some features missing, list the others in --columns" if matched else "")
        )
    return matched


def _by_role(roles: dict[str, Role], source: Source, needs: ModelNeeds, whole: bool) -> list[str]:
    def having(*kinds: Role) -> list[str]:
        return [name for name, role in roles.items() if role in kinds]

    # A column that is empty in the first rows of a longer table may have values further down.
    blank = set(map(unnamed, range(len(roles) + 2)))
    empty_so_far = {name for name in having(Role.EMPTY) if source.named and not whole and name not in blank}
    usual = [name for name, role in roles.items() if role is Role.NUMBER or name in empty_so_far]
    if needs.dim is None:
        return sorted(usual) if source.sparse else usual
    numbers = [Role.NUMBER, Role.EMPTY, Role.ROW_NUMBER]
    choices = (usual, having(Role.NUMBER), having(*numbers[:2]), having(*numbers))
    return next((columns for columns in choices if len(columns) == needs.dim), usual)


def _require_count(columns: list[str], roles: dict[str, Role], needs: ModelNeeds) -> None:
    if not columns:
        found = ", ".join(f"{name!r:.60} ({role.value})" for name, role in list(roles.items())[:12])
        raise BadRequest(f"it has no column of readings, only {found or 'labels'}; give --sep or --columns")
    if needs.dim not in (None, len(columns)):
        need = "a signal is one" if needs.signal else f"the model has {needs.dim} features"
        raise BadRequest(
            f"it has {len(columns)} columns of numbers ({listed(columns)}), but {need}; "
            "choose with --columns, --ignore or --label"
        )


def _like_labels(cells: pd.DataFrame, roles: dict[str, Role], source: Source) -> list[str]:
    # Data sets put a class last by custom, unless it is in a column of words.
    last = None if Role.TEXT in roles.values() else cells.columns[-1]
    found = [
        name
        for name, role in roles.items()
        if looks_like_labels(name, cells[name], role, source.notation, name == last)
    ]
    # Where many columns are flags, they are the features.
    return found if len(found) <= 3 else [name for name in found if roles[name] is Role.TEXT][:3]


def _ranges(names: list[str]) -> str:
    """Column numbers as `1-4, 7`."""
    runs: list[list[str]] = []
    for name in names:
        if runs and int(name) == int(runs[-1][-1]) + 1:
            runs[-1][1:] = [name]
        else:
            runs.append([name])
    return ", ".join(map("-".join, runs))
