"""Which model and feature a topic names, and on which topics the results go."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from somstream.files.columns.model_names import model_name
from somstream.protocol.errors import BadRequest
from somstream.protocol.ops import is_model_name

RESULTS = ("incident", "state", "code", "label", "error")
"""The last level of each topic that the bridge publishes on."""

_MODEL, _FEATURE = "{model}", "{feature}"
_REMEMBERED_TOPICS = 2**16


class Route(NamedTuple):
    model: str
    feature: str | None


class _Pattern:
    """A topic filter in which `{model}` and `{feature}` each stand for one level."""

    def __init__(self, text: str) -> None:
        self.levels = levels = text.split("/")
        if text.startswith("$share/"):
            raise BadRequest(f"--topic {text!r}: a shared subscription would split each machine's rows")
        wildcards = (_MODEL, _FEATURE, "+")
        plain = [level for level in levels[: -1 if levels[-1] == "#" else None] if level not in wildcards]
        if not text or any(re.search(r"[{}+#\0]", level) for level in plain):
            raise BadRequest(
                f"--topic {text!r}: {_MODEL}, {_FEATURE}, + and a last # must each be a whole level, "
                f"as in 'plant/{_MODEL}/{_FEATURE}'"
            )
        self.filter = "/".join("+" if level in wildcards else level for level in levels)

    def named_in(self, levels: list[str], mark: str) -> str | None:
        parts = [level for level, own in zip(levels, self.levels, strict=False) if own == mark]
        return ".".join(parts) if parts else None

    def fits(self, levels: list[str]) -> bool:
        own = self.filter.split("/")
        if own[-1] == "#":
            own, levels = own[:-1], levels[: len(own) - 1]
        return len(own) == len(levels) and all(a in ("+", b) for a, b in zip(own, levels, strict=True))


class Topics:
    def __init__(self, patterns: Sequence[str], model: str, results: str) -> None:
        """`model` is the name of each model, with `{model}` for what the topic calls the machine."""
        self._patterns = list(map(_Pattern, patterns))
        self._name, self._results = model.replace(_MODEL, "{}"), results
        if not is_model_name(model_name(self._name, "/" * 256)):
            raise BadRequest(f"--model {model!r}: give up to 77 letters, digits and ._:- beside {_MODEL}")
        for text, pattern in zip(patterns, self._patterns, strict=True):
            if "{}" in self._name and _MODEL not in pattern.levels:
                raise BadRequest(f"--topic {text!r} has no {_MODEL}; add it, or name one model with --model")
            if "{}" not in self._name and _MODEL in pattern.levels:
                raise BadRequest(f"--model {model!r} would mix all machines; give '{model}.{_MODEL}'")
        if not results or re.search(r"^\$|[{}+#\0]", results.replace(_MODEL, "")):
            raise BadRequest(f"--results {results!r}: give a topic with no wildcards but {_MODEL}")
        start = "[^/]+".join(map(re.escape, results.split(_MODEL)))
        self._own = re.compile(f"{start}/({'|'.join(RESULTS)})")
        self.filters = list(dict.fromkeys(pattern.filter for pattern in self._patterns))
        self.name_features = any(_FEATURE in pattern.levels for pattern in self._patterns)
        self.route = lru_cache(_REMEMBERED_TOPICS)(self._route)

    def result(self, model: str, kind: str) -> str:
        return f"{self._results.replace(_MODEL, model)}/{kind}"

    def _route(self, topic: str) -> Route | None:
        """None for a result, or for a topic to which only an earlier run under this client id subscribed."""
        levels = topic.split("/")
        pattern = next((pattern for pattern in self._patterns if pattern.fits(levels)), None)
        if pattern is None or self._own.fullmatch(topic):
            return None
        machine = pattern.named_in(levels, _MODEL)
        name = self._name if machine is None else model_name(self._name, machine)
        return Route(name, pattern.named_in(levels, _FEATURE))
