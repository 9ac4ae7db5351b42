"""One machine's model, and what else it carries from one micro-batch to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from somstream.formats.numbers import STATE_FORMAT, require_readable
from somstream.models import Event, Model
from somstream.models.kinds import restore_from_fields
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.options import SomOptions
from somstream.spark.packing import packed, unpacked
from somstream.spark.rows import Clock, Skipped, batch_of, usable


@dataclass
class Machine:
    model: Model
    columns: Sequence[str]
    """The stream's column for each of the model's features, which may have no names."""
    clock: Clock = field(default_factory=Clock)
    emitted: Sequence[str] = ()
    """Those of the model's versions that have had their event."""

    @property
    def options(self) -> SomOptions:
        assert isinstance(self.model.options, SomOptions)
        return self.model.options

    def learn(
        self, times: Floats, cells: Mapping[str, Array], now: float, skipped: Skipped
    ) -> list[dict[str, Any]]:
        """Learn rows that come in any order. Return the events, with any that `configure` has caused."""
        model, clock, seen = self.model, self.clock, self.model.seen
        batch = clock.timely(batch_of(times, cells, self.columns, skipped), now, skipped)
        batch = clock.advance(usable(batch, model, skipped), skipped)
        news = model.take_events() + (model.absorb(batch) if batch.count else [])
        events = [self._with_names(event) for event in news if event.topic in ("incident", "state")]
        assert batch.times is not None
        for version, info in model.history.infos.items():
            if version not in self.emitted:
                time = float(batch.times[info.seen - seen - 1]) if info.seen > seen else None
                fields = {"time": time, "codebook": model.history.shelf[version]}
                events.append({"event": "version"} | info.to_wire() | fields)
        self.emitted = list(model.history.infos)
        return events

    def _with_names(self, event: Event) -> dict[str, Any]:
        fields: dict[str, Any] = {"event": event.topic} | event.fields
        if "features" in fields and self.options.features is None:
            fields["features"] = [self.columns[feature] for feature in event.fields["features"]]
        return fields

    def to_bytes(self) -> bytes:
        """It first drops the versions and incidents that no later event depends on."""
        model, history = self.model, self.model.history
        history.keep_only_served()
        model.drop_old_incidents()
        state = {
            "format": STATE_FORMAT,
            "model": model.state_fields(),
            "versions": dict(history.contents()),
            "columns": self.columns,
            "clock": msgspec.structs.asdict(self.clock),
            "emitted": [version for version in self.emitted if version in history.infos],
        }
        return packed(state, history.live.layout.width if history.live.layout else 1)

    @classmethod
    def from_bytes(cls, data: bytes, what: str) -> Self:
        """`what` names it in errors."""
        state = unpacked(data, what)
        require_readable(state["format"], STATE_FORMAT, what)
        model = restore_from_fields(state["model"], state["versions"], what=what)
        return cls(model, state["columns"], Clock(**state["clock"]), state["emitted"])
