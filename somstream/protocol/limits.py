"""How much a model or a daemon accepts."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1, le=2**53)]

MAX_MAGNITUDE = 1e30
MAX_NAME_LENGTH = 256
"""Of a feature's name or a label, in characters."""
MAX_TOKEN_LENGTH = 128
LEARN_TOKENS = 100_000
"""How many of the latest tokens of `learn` each model remembers."""
WINDOW = 256
"""How many `learn` requests a producer may leave unacknowledged."""
PRODUCER_LIFETIME = 86_400
"""Seconds after which an idle producer is forgotten."""


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The limits that an operator can set. `ping` lists them."""

    message_bytes: Count = 64 * 2**20
    list_bytes: Count = 4 * 2**20
    """Of a request whose arrays are lists, which take many times their size once decoded."""
    units: Count = 65_536
    features: Count = 65_536
    weights: Count = 2**23
    """Units times features, and times rank for an ASSOM."""
    labels: Count = 4096
    models: Count = 10_000
    producers: Count = 100_000
    queued_bytes: Count = 256 * 2**20
    memory_bytes: Count | None = None
    """Of the whole daemon. None stands for all that its container or its machine has."""


DEFAULT_LIMITS = Limits()
