"""Which columns go to a model: its own features by name, or for a new one, the columns of readings."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from somstream.files.columns.classes import Classes
from somstream.files.columns.clock import Clock
from somstream.files.columns.rates import counter_of, rate_name
from somstream.files.spelling import read_label
from somstream.files.tables.cells import Cells, NumberForm, as_texts, has_switch_word
from somstream.files.tables.choice import hints
from somstream.files.tables.choice.roles import MIN_ROWS_FOR_PATTERN, Role
from somstream.files.tables.choice.survey import Survey
from somstream.files.tables.source import same_name, same_names, unnamed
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
    types: Mapping[str, str] = {}
    missing: Mapping[str, Sequence[float]] = {}
    """Both are the model's options, by feature."""
    classes: Sequence[Label] = ()
    words: Mapping[str, Sequence[str]] = {}
    """Those that its version knows, by feature."""
    takes_names: bool = True
    """False if the model has learned features with no names, or takes a signal."""
    takes_categories: bool = False
    is_blank: bool = False
    """It has learned nothing, so even a feature that it was created with can still become a category."""
    takes_words: bool = False
    """Any column with few distinct words is a category, and not only a switch with further states."""
    timed: bool = True
    """False where nothing needs the rows' times, so that they are not parsed."""


@dataclass(kw_only=True)
class Selection:
    """The use of each column of a table for one model."""

    columns: list[str]
    features: tuple[str, ...] | None = None
    """The model's names for `columns`, or None if they go by position."""
    times: list[str]
    """The columns that are copied to the output."""
    label: str | None
    label_value: Label | None = None
    """The label of every row."""
    needs: ModelNeeds = field(default_factory=ModelNeeds)
    left_out: dict[str, str]
    """The other columns, each with the reason."""
    provisional: Sequence[str] = ()
    """Columns that were left out on so little evidence that a number in one is an error."""
    forms: Mapping[str, NumberForm] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    """By column, for those that are not plain numbers."""
    counters: Mapping[str, bool] = field(default_factory=dict)
    """For each, whether its rise is taken in a second, and not in a row."""
    clock: Clock | None = None
    advice: Sequence[str] = ()
    named: bool = True

    @property
    def keys(self) -> Sequence[str]:
        """What the model's options call each of `columns`."""
        return self.features or self.needs.features or [str(place) for place in range(len(self.columns))]

    def shown(self, column: str) -> str:
        """A column as messages name it."""
        return repr(column) if self.named else column

    def notes(self) -> list[str]:
        """What was used and what was left out, in the user's terms."""
        used = listed(self.columns, _MAX_LISTED) if self.named else _ranges(self.columns)
        count = len(self.columns)
        notes = [f"Using {count} column{'s' * (count > 1)}{'' if self.named else ' (no header)'}: {used}."]
        kinds = {**self.types, **dict.fromkeys(self.counters, "rate")}
        for title, reasons in (("Not plain numbers", kinds), ("Left out", self.left_out)):
            parts = [f"{self.shown(name)} ({reason})" for name, reason in reasons.items()]
            more = f" and {len(parts) - _MAX_LISTED} more" if len(parts) > _MAX_LISTED else ""
            notes += [f"{title}: {', '.join(parts[:_MAX_LISTED])}{more}."] if parts else []
        return [*notes, *self.advice]


def select(survey: Survey, needs: ModelNeeds) -> Selection:
    source, options, roles = survey.source, survey.options, survey.roles
    chosen = [name for name in survey.named_in(options.columns, "--columns") if name in roles]
    expected = needs.features or ",".join(options.columns).split(",")
    if (
        source.doubt
        and (needs.features or needs.takes_names)
        and not any(same_names(list(roles), expected).values())
    ):
        raise BadRequest(source.doubt)
    by_default = not chosen and needs.dim is None
    words = [name for name in survey.having(Role.TEXT) if name not in survey.kept]
    words = [name for name in words if _is_category(survey.cells[name], needs)]
    features: tuple[str, ...] | None
    if needs.features and source.named:
        matched = _by_name(survey, needs.features, chosen)
        columns, features = list(matched), tuple(matched.values())
    else:
        if by_default:
            _refuse_one_reading_a_row(survey)
        columns = chosen or _by_role(survey, needs, words)
        _require_count(columns, roles, needs)
        features = None
        if needs.takes_names and (source.named or (survey.counters and not needs.features)):
            features = tuple(_feature_for(survey, name) for name in columns)
    counters = _counters(survey, columns, features or needs.features)

    used = set(columns)
    others = {name: role for name, role in roles.items() if name not in used}
    unused = "not chosen" if chosen else "not a feature of the model"
    reasons = {name: unused if role is Role.NUMBER else role.value for name, role in others.items()}
    reasons |= {name: "kept" for name in survey.kept if name in others} | survey.set_aside
    unsure = (Role.EMPTY, Role.TEXT) if len(survey.cells) < MIN_ROWS_FOR_PATTERN else (Role.EMPTY,)
    selection = Selection(
        columns=columns,
        features=features,
        times=[name for name in survey.cells.columns if others.get(name) is Role.TIME or name in survey.kept],
        label=survey.label,
        label_value=read_label(options.label_value or ""),
        needs=needs,
        left_out={name: reasons[name] for name in survey.cells.columns if name in reasons},
        provisional=[
            name for name in others if by_default and roles[name] in unsure and name not in survey.kept
        ],
        forms={name: survey.form(name) for name in columns},
        counters=counters,
        clock=survey.new_clock() if needs.timed or counters or options.time else None,
        named=source.named,
    )
    selection.types = _types(survey, selection)
    selection.advice = list(_advice(survey, selection, by_default))
    return selection


def _is_category(cells: Cells, needs: ModelNeeds, must_be_learned: bool = False) -> bool:
    """Where a column of words alone `must_be_learned`, one `on` or `off` shows that they are states."""
    if not (needs.takes_categories and hints.has_few_words(cells)):
        return False
    return needs.takes_words or hints.is_mostly_switch(cells) or (must_be_learned and has_switch_word(cells))


def _by_name(survey: Survey, features: Sequence[str], chosen: list[str]) -> dict[str, str]:
    """The feature that each column holds, in the model's order."""
    names = chosen or list(survey.roles)
    found, skipped = same_names(names, features), same_names(list(survey.set_aside), features)
    for feature in features:
        if not found[feature] and (counter := counter_of(feature)):
            found[feature] = same_name(names, counter)
            skipped[feature] = same_name(list(survey.set_aside), counter)
        elif not found[feature] and same_name(names, rate_name(feature, timed=True)) and survey.options.tag:
            raise _not_a_rate(feature)
    matched = {name: feature for feature, name in found.items() if name}
    absent = [feature for feature, name in found.items() if not (name or skipped[feature])]
    unknown = [name for name in chosen or survey.having(Role.NUMBER, Role.TEXT) if name not in matched]
    if not matched or (absent and not (chosen or survey.source.sparse or survey.options.tag)):
        _refuse_one_reading_a_row(survey)
        raise BadRequest(
            f"it has no column for the model's feature {listed(absent or features)}"
            + (f"; the model does not know its column {listed(unknown)}" if unknown else "")
            + ("; to go on with some features missing, list the others in --columns" if matched else "")
        )
    if chosen and unknown:
        raise BadRequest(f"the model has no feature {listed(unknown)}; it has {listed(features)}")
    return matched if chosen else matched | {feature: feature for feature in absent}


def _feature_for(survey: Survey, name: str) -> str:
    return rate_name(name, survey.new_clock() is not None) if name in survey.counters else name


def _counters(survey: Survey, columns: list[str], features: Sequence[str] | None) -> dict[str, bool]:
    """The columns to be read as rates. The features' names say which, or the flag if there are none."""
    if not features:
        return {name: survey.new_clock() is not None for name in survey.counters if name in columns}
    counters = {}
    for name, feature in zip(columns, features, strict=True):
        if (counter := counter_of(feature)) and not same_name([name], feature):
            counters[name] = feature == rate_name(counter, timed=True)
            if counters[name] and survey.new_clock() is None:
                raise BadRequest(
                    f"the model's {feature!r} is a rise in a second, and needs times; see --time"
                )
        elif name in survey.counters:
            raise _not_a_rate(feature)
    return counters


def _not_a_rate(feature: str) -> BadRequest:
    return BadRequest(
        f"the model's feature {feature!r} is the count itself; leave out --counter, or start a new model, "
        f"in which it is {rate_name(feature, timed=True)!r}"
    )


def _by_role(survey: Survey, needs: ModelNeeds, words: list[str]) -> list[str]:
    source, having = survey.source, survey.having
    # A column that is empty in the first rows of a longer table may have values further down.
    blank = set(map(unnamed, range(len(survey.cells.columns))))
    empty_so_far = [
        name for name in having(Role.EMPTY) if source.named and not survey.whole and name not in blank
    ]
    wanted = {*having(Role.NUMBER), *empty_so_far, *words} - {*survey.kept} | {
        *survey.types,
        *survey.counters,
    }
    usual = [name for name in survey.roles if name in wanted]
    if needs.dim is None:
        return sorted(usual) if source.sparse else usual
    # The model's features have no names, so only their number tells which columns it learned.
    kinds = [Role.NUMBER, Role.COUNTER, Role.EMPTY, Role.ID, Role.ROW_NUMBER, Role.TIME]
    choices = (
        usual,
        *(having(*kinds[: count + 1]) for count in range(len(kinds))),
        having(Role.NUMBER, Role.TEXT),
    )
    return next((columns for columns in choices if len(columns) == needs.dim), usual)


def _refuse_one_reading_a_row(survey: Survey) -> None:
    options = survey.options
    if options.tag or survey.label or (times := survey.times) is None:
        return
    roles = {name: role for name, role in survey.roles.items() if name not in survey.kept}
    if tag := hints.tag_column(survey.cells, roles, times, survey.source.notation, survey.whole):
        del roles[tag]
        columns = repr(hints.value_column(survey.cells, roles) or "A,B")
        raise BadRequest(
            f"it seems to have one reading a row, of the sensor that {tag!r} names; give --tag {tag!r} to "
            f"join them into samples, --model-column {tag!r} for a model each, or --columns {columns}"
        )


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


def _types(survey: Survey, selection: Selection) -> dict[str, str]:
    needs, own, types = selection.needs, selection.needs.types, {}
    texts = survey.having(Role.TEXT) if needs.dim is None or needs.is_blank else []
    words = [
        name
        for name in selection.columns
        if name in texts and _is_category(survey.cells[name], needs, survey.form(name).is_switch)
    ]
    for name, key in zip(selection.columns, selection.keys, strict=True):
        if kind := survey.types.get(name) or own.get(key) or ("category" if name in words else None):
            types[name] = kind
    if types and needs.complete:
        raise BadRequest("--category and --angle are not for a signal or an assom")
    return types


def _advice(survey: Survey, selection: Selection, by_default: bool) -> Iterator[str]:
    cells, options, shown, notation = survey.cells, survey.options, selection.shown, survey.source.notation
    if selection.needs.timed and selection.clock is None and (clocks := survey.having(Role.TIME)):
        yield (
            f"The rows get no time, as no date is found in {listed(clocks)}; see --time and --time-format, "
            "which is `days` for a spreadsheet's serial dates."
        )
    if selection.counters and not (selection.features or selection.needs.features):
        yield "The model's features have no names, so it cannot remember --counter; give it every time."
    if absent := [name for name in selection.columns if name not in cells]:
        yield f"Not in the first lines, and missing wherever absent: {listed(absent)}."
    if selection.needs.features and selection.named and not options.columns:
        unused = {*selection.left_out} - {*survey.kept}
        new = [name for name in survey.having(Role.NUMBER) if name in unused]
        if selection.needs.classes and not survey.label:  # The file may still have its column of labels.
            classes = Classes(selection.needs.classes)
            new = [name for name in new if not classes.has_all(as_texts(cells[name]))]
        if new:
            yield how_to_add(new)
    plain = [
        name for name in selection.columns if name not in (*selection.types, *selection.counters, *absent)
    ]
    counters = [] if selection.needs.signal else list(hints.like_counters(cells, plain, notation))
    for name in [*counters, *(survey.having(Role.COUNTER) if by_default else ())]:
        yield f"Column {shown(name)} only rises; to use a counter's rate, give --counter {shown(name)}."
    if not by_default:
        return
    roles = {name: role for name, role in survey.roles.items() if name not in (*survey.kept, *survey.types)}
    machines = [name for name in survey.having(Role.ID) if cells[name].nunique() > 1]
    if survey.times is not None:
        machines += hints.series_columns(cells[survey.having(Role.TEXT)], survey.times)
    for name in () if survey.label or options.label_value else hints.like_labels(cells, roles, notation):
        is_switch = name in selection.types and hints.is_mostly_switch(cells[name])
        if is_switch or name in machines or (name in counters and survey.times is not None):
            continue
        advice = f"--label {shown(name)}"
        if name in selection.columns:
            advice = f"{advice} or --ignore {shown(name)}, or it is learned as a feature"
        elif not hints.is_label_name(name):
            advice = f"{advice}, or to learn it as a feature, --category {shown(name)}"
        yield f"Column {shown(name)} looks like labels; if so, give {advice}."
    for name in () if options.model_column else machines:
        yield f"If column {shown(name)} tells machines apart, give --model-column {shown(name)}."


def how_to_add(names: Sequence[str]) -> str:
    setting = shlex.quote(f"features={','.join(names[:_MAX_LISTED])}")
    return f"If a sensor is new, add it with `somstream configure MODEL --set {setting}`."


def _ranges(names: list[str]) -> str:
    """Column numbers as `1-4, 7`."""
    runs = np.split(np.array(names), np.flatnonzero(np.diff(list(map(int, names))) != 1) + 1)
    return ", ".join("-".join(dict.fromkeys(run[[0, -1]])) for run in runs)
