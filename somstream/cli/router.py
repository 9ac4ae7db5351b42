"""The way from a table's rows to models: one model, or one for each value of a column."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from somstream.cli.printing import tell
from somstream.client import Client, RemoteModel
from somstream.files.columns.model_names import model_name
from somstream.files.tables.choice.selection import ModelNeeds, Selection
from somstream.files.tables.rows import FileRows
from somstream.files.tables.signals import Cutter, cutter_for, takes_signal
from somstream.files.tables.table import MAX_ROWS_AT_ONCE, ModelKey, Table
from somstream.protocol.errors import BadRequest, Damaged, TooLarge, UnknownVersion
from somstream.protocol.labels import Label


class ModelState(NamedTuple):
    """What a model is when its first rows are read."""

    kind: str
    options: dict[str, Any]
    classes: Sequence[Label] = ()
    seen: int = 0
    words: Mapping[str, Sequence[str]] | None = None
    is_new: bool = False
    has_version: bool = False


@dataclass(eq=False)
class Target:
    """A model that rows go to, with its cutter if it takes a signal."""

    model: RemoteModel
    kind: str
    options: dict[str, Any]
    seen: int
    """How many samples it had learned before."""
    selection: Selection
    cutter: Cutter | None
    version: str | None = None
    """The version that answered its first rows, and so must answer the rest."""
    first_line: int = 0
    """That of the first row that it was given, once there is one."""


def encoding_version(version: str | None) -> Callable[[RemoteModel], str | None]:
    """For a `Router`: the one that was asked for, or else the pinned one, or else the latest."""
    return lambda model: version or (found := model.describe()).pinned or found.version


class Router:
    """Sorts a table's rows by model, and cuts them into pieces for a model that takes a signal."""

    def __init__(
        self,
        client: Client,
        name: str,
        table: Table,
        timed: bool = False,
        version: Callable[[RemoteModel], str | None] = lambda _: None,
    ) -> None:
        """Times are parsed only if the rows are to be `timed`, or if a flag needs them.

        `version` tells which of a model's versions will answer, if the live model will not.
        """
        self._version = version
        # Several steps of setting a model up need its codebook, which may be large.
        self._codebook = lru_cache(1)(lambda model, version: client.model(model).codebook(version))
        self._client, self._table, self._timed = client, table, timed
        self._name = name if table.options.model_column is None or "{}" in name else name + ".{}"
        self._notes_told: set[str] = set()
        self.targets: dict[ModelKey, Target] = {}

    def batches(self, max_rows: int = MAX_ROWS_AT_ONCE) -> Iterator[dict[Target, FileRows]]:
        """For each run of rows, the samples or episodes that it holds for each model."""
        any_given = False
        if self._table.options.tag:
            self._table.options = replace(self._table.options, model_options=self._known_options())
        for batches in self._table.batches(self._add_target, max_rows):
            ready = {}
            for key, all_rows in batches.items():
                target = self.targets[key]
                if not (rows := self._wanted(target, all_rows)):
                    continue
                target.first_line = target.first_line or int(rows.lines[0])
                if cut := target.cutter.cut(rows) if target.cutter else rows:
                    ready[target] = cut
            if ready:
                any_given = True
                yield ready
        if not any_given:
            for cutter in (target.cutter for target in self.targets.values() if target.cutter):
                raise BadRequest(
                    f"{self._table.name}: it is shorter than one {cutter.noun}, {cutter.span} samples"
                )
            raise BadRequest(f"{self._table.name}: it has no rows after --from-line")

    def _model_for(self, key: ModelKey) -> str:
        return model_name(self._name, key) if key else self._name

    def _existing(self) -> list[str]:
        """The models that rows may go to."""
        return [name for name in self._client.models() if fnmatchcase(name, self._name.replace("{}", "*"))]

    def _known_options(self) -> Callable[[str], dict[str, Any]]:
        """Asked for ahead, since tags are joined in another thread."""
        known = {name: self._client.model(name).describe().options for name in self._existing()}
        return lambda key: known.get(self._model_for(key), {})

    def _wanted(self, target: Target, rows: FileRows) -> FileRows:
        """Those of a model's rows that it is to get."""
        return rows

    def _describe(self, model: RemoteModel, cells: pd.DataFrame) -> ModelState:
        """`feed` chooses the kind and options of a new model from `cells`, its first rows."""
        found = model.describe()
        has_words = found.version and "category" in (found.options.get("types") or {}).values()
        words = self._words_of(model, found.pinned or found.version) if has_words else {}
        classes, has_version = found.stats.get("classes", ()), found.version is not None
        return ModelState(found.kind, found.options, classes, found.seen, words, has_version=has_version)

    def _words_of(self, model: RemoteModel, version: str | None) -> dict[str, list[str]]:
        try:
            book = self._codebook(model.name, version)
        except (Damaged, TooLarge, UnknownVersion):  # They serve only a hint, and the model may still answer.
            return {}
        words: dict[str, list[str]] = {}
        for feature, word in book.parts or ():
            if word is not None:
                words.setdefault(book.features[feature] if book.features else str(feature), []).append(word)
        return words

    def _check(self, selection: Selection, state: ModelState) -> None:
        """Refuse flags that the model contradicts."""
        for name, key in zip(selection.columns, selection.keys, strict=True):
            given, own = selection.types.get(name), selection.needs.types.get(key)
            if state.seen and given != own:
                raise BadRequest(f"the model learned {key!r} as {own or 'a number'}; leave out --{given}")

    def _add_target(self, key: ModelKey, cells: pd.DataFrame) -> Selection:
        model = self._client.model(self._model_for(key))
        if key is not None and model.name != self._name.replace("{}", key):
            tell(f"The model for {key!r} is {model.name}.")
        state = self._describe(model, cells)
        rate, needed = self._table.source.sample_rate, state.options.get("sample_rate")
        if rate and needed and rate != needed:
            raise BadRequest(f"its sample rate is {rate} Hz, but the model's is {needed:g} Hz; resample it")
        selection = self._select(model, self._needs(state), cells)
        self._check(selection, state)
        for note in selection.notes():
            if note not in self._notes_told:  # The models of one file mostly have the same columns.
                self._notes_told.add(note)
                tell(note if key is None else f"{model.name}: {note}")
        cutter = cutter_for(state.kind, state.options, self._table.skipped if key is None else 0)
        self.targets[key] = Target(model, state.kind, state.options, state.seen, selection, cutter)
        return selection

    def _select(self, model: RemoteModel, needs: ModelNeeds, cells: pd.DataFrame) -> Selection:
        try:
            return self._table.select(needs, cells)
        except BadRequest:
            # A version ignores the features that came after it, so the table may lack them.
            version = self._version(model) if needs.features else None
            if not (version and (older := self._codebook(model.name, version).features)):
                raise
        return self._table.select(needs._replace(features=older, dim=len(older)), cells)

    def _needs(self, state: ModelState) -> ModelNeeds:
        kind, options = state.kind, state.options
        if takes_signal(kind, options):
            return ModelNeeds(
                None,
                1,
                signal=True,
                complete=True,
                takes_names=False,
                classes=state.classes,
                timed=self._timed,
            )
        return ModelNeeds(
            options.get("features"),
            options.get("dim"),
            complete=kind == "assom",
            types=options.get("types") or {},
            missing=options.get("missing") or {},
            classes=state.classes,
            words=state.words or {},
            takes_names=state.is_new or not options.get("dim"),
            takes_categories=kind != "assom" and options.get("distance") != "cosine",
            is_blank=not (state.seen or state.has_version),
            takes_words=kind == "lvq",
            timed=self._timed,
        )
