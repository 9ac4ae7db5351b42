"""One machine's model in the daemon: it is created, given new features, and taught."""

import logging
import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from somstream.client import AsyncClient
from somstream.files.tables.signals import takes_signal
from somstream.mqtt import metrics
from somstream.mqtt.patience import patiently
from somstream.mqtt.settings import Settings
from somstream.protocol.arrays import Array
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest, Error, Forbidden, NotReady, TooLarge, UnknownModel
from somstream.protocol.labels import Label
from somstream.protocol.options import options_to_wire, parse_options
from somstream.protocol.results import Result
from somstream.protocol.samples import Samples, listed

_log = logging.getLogger(__name__)


class Rows(NamedTuple):
    """Rows by column. A category's is an array of objects, with NaN for what is missing."""

    columns: dict[str, Array]
    times: Array
    """NaN for a row that has none."""
    labels: list[Any] | None = None


class Taught(NamedTuple):
    refused: dict[int, str]
    """Why, by row."""
    answers: list[tuple[str, dict[str, Any]]]
    """Each `code` or `label` that is to be published, with its fields."""

    def then(self, later: "Taught") -> "Taught":
        """Both in one. The refusals are only numbered, as the rows are those of two batches."""
        faults = [*self.refused.values(), *later.refused.values()]
        return Taught(dict(enumerate(faults)), self.answers + later.answers)


class Target:
    def __init__(self, client: AsyncClient, name: str, settings: Settings) -> None:
        self.name, self.remote = name, client.model(name)
        self._client, self._settings = client, settings
        self.exists, self.kind = False, settings.kind
        self.options = options_to_wire(parse_options(settings.kind, settings.options))
        self.latest = -math.inf
        """The time of its last row."""
        self.classes: Sequence[Label] = ()
        self._not_added: set[str] = set()
        self._may_configure = True

    @property
    def features(self) -> Sequence[str]:
        return self.options.get("features") or ()

    async def open(self) -> None:
        try:
            await self._describe()
        except UnknownModel:
            return
        if self.kind == "assom" or takes_signal(self.kind, self.options):
            raise BadRequest(f"{self.name} takes a signal, and the bridge teaches only rows")
        self.latest = await self.mark()

    async def mark(self) -> float:
        found = (await patiently(self.remote.mark)).time
        return -math.inf if found is None else found

    async def rewind(self, time: float) -> None:
        """Have the rows after `time` count as new."""
        if time < self.latest:
            await patiently(lambda: self.remote.rewind(time, self.latest))
            self.latest = await self.mark()

    async def teach(self, rows: Rows, types: Mapping[str, str], missing: Mapping[str, list[float]]) -> Taught:
        """`types` and `missing` are what the messages have shown, by feature."""
        await self._prepare(list(rows.columns), types, missing)
        names = [name for name in self.features or rows.columns if name in rows.columns]
        samples = Samples(np.full((len(rows.times), len(names)), np.nan), tuple(names))
        for place, name in enumerate(names):
            if (column := rows.columns[name]).dtype == object:
                samples.set_cells(place, [cell if cell == cell else None for cell in column.tolist()])
            else:
                samples.values[:, place] = column
        labels = rows.labels or ([None] * samples.count if self.kind == "lvq" else None)
        batch, taught, start = Batch(samples, labels, rows.times), Taught({}, []), 0
        for _, run in groupby(np.isnan(rows.times).tolist()) if names else ():
            await self._learn(batch, start, start := start + len(list(run)), taught)
        return taught

    async def _describe(self) -> None:
        found = await patiently(self.remote.describe)
        self.exists, self.kind, self.options = True, found.kind, found.options
        self.classes = found.stats.get("classes", ())

    async def _prepare(
        self, names: list[str], types: Mapping[str, str], missing: Mapping[str, list[float]]
    ) -> None:
        if not self.exists:
            options: dict[str, Any] = {"features": names} | self._settings.options
            for option, found in (("types", types), ("missing", missing)):
                if own := {name: found[name] for name in options["features"] if name in found}:
                    options[option] = own | options.get(option, {})
            await patiently(lambda: self._client.create(self.name, self.kind, **options))
            await self._describe()
            _log.info("created %s, with %s", self.name, listed(self.features, 40))
        elif not (self.features or self.options.get("dim")):  # Its first rows will name its features.
            self.options["features"] = names
            if types:
                await self._configure(features=names, types=(self.options.get("types") or {}) | dict(types))
        elif self.features and (new := sorted({*names} - {*self.features} - self._not_added)):
            await self._describe()  # Someone may have added one, or changed `types`.
            own = {name: types[name] for name in new if name in types}
            if fault := await self._configure(features=new, types=(self.options.get("types") or {}) | own):
                self._not_added.update(new)
                _log.warning("%s goes on without the new field %s: %s", self.name, listed(new), fault)
            else:
                _log.info("new in %s: %s", self.name, listed(new))
        if self._may_configure and self._with_missing(missing) != (self.options.get("missing") or {}):
            await self._describe()
            if fault := await self._configure(missing=self._with_missing(missing)):
                self._may_configure = False
                _log.warning("%s will not remember what is missing: %s", self.name, fault)

    def _with_missing(self, found: Mapping[str, list[float]]) -> dict[str, list[float]]:
        known = self.options.get("missing") or {}
        return known | {
            name: sorted({*own, *known.get(name, ())})
            for name, own in found.items()
            if name in self.features and not {*own} <= {*known.get(name, ())}
        }

    async def _configure(self, **changes: Any) -> str | None:
        """Returns why the daemon refused, if it did."""
        try:
            await patiently(lambda: self.remote.configure(**changes))
        except (BadRequest, Forbidden, TooLarge) as error:
            return error.message
        await self._describe()
        return None

    async def _learn(self, whole: Batch, start: int, stop: int, taught: Taught) -> None:
        """Rows that all have a time, or that all have none. Halving finds those that the daemon refuses."""
        batch, answers = whole.part(start, stop), self._settings.answers
        assert batch.times is not None
        times, is_timed = batch.times, not math.isnan(batch.times[0])
        once: dict[str, Any] = {"time": times, "only_new": True} if is_timed else {"token": uuid4().hex}
        try:
            labels = await self._classify(batch) if "labels" in answers else None
            learned = await patiently(
                lambda: self.remote.learn(batch.samples, batch.labels, encode="codes" in answers, **once)
            )
        except (Forbidden, UnknownModel):
            raise
        except Error as error:
            start += error.details.get("learned", 0)
            if stop - start > 1 and isinstance(error, BadRequest | TooLarge):
                await self._learn(whole, start, middle := (start + stop) // 2, taught)
                await self._learn(whole, middle, stop, taught)
            else:
                taught.refused.update(dict.fromkeys(range(start, stop), error.message))
            return
        metrics.ROWS.inc(batch.count - (learned.skipped or 0))
        if is_timed:  # If someone else has taught it later rows, the next ones are to be reported as late.
            self.latest = await self.mark() if learned.skipped else float(times[-1])
        if learned.version is not None:
            taught.answers.extend(_answers("code", learned, times, "version", "code", "distance", "novelty"))
        if labels is not None:
            taught.answers.extend(_answers("label", labels, times, "version", "label", "confidence"))

    async def _classify(self, batch: Batch) -> Result | None:
        try:
            return await patiently(lambda: self.remote.classify(batch.samples))
        except NotReady:  # It has learned no labels yet.
            return None


def _answers(kind: str, result: Result, times: Array, *names: str) -> list[tuple[str, dict[str, Any]]]:
    rows = zip(times.tolist(), result.rows_to_wire(), strict=True)
    return [(kind, {"time": time} | {name: row.get(name) for name in names}) for time, row in rows]
