"""Self-organizing maps, LVQ and ASSOM that learn from live streams, as a daemon or in process."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from somstream.protocol.errors import (
    BadRequest,
    Busy,
    Conflict,
    Damaged,
    Error,
    Forbidden,
    NotReady,
    OutcomeUnknown,
    OutOfOrder,
    TooLarge,
    Unavailable,
    UnknownModel,
    UnknownVersion,
)
from somstream.protocol.release import RELEASE as __version__

if TYPE_CHECKING:
    from somstream.client import AsyncClient, Client
    from somstream.compact import compress, decompress
    from somstream.models import ASSOM, LVQ, SOM, Encoder, Model, load
    from somstream.models.malsburg import WillshawMalsburg
    from somstream.protocol.codebook import Codebook
    from somstream.protocol.incidents import Incident
    from somstream.protocol.signal import cut_episodes, spectra
    from somstream.protocol.states import OperatingState

# Imported on first use, so that a client never pays for Numba.
_HOMES = {
    "client": ("AsyncClient", "Client"),
    "compact": ("compress", "decompress"),
    "models": ("ASSOM", "LVQ", "SOM", "Encoder", "Model", "load"),
    "models.malsburg": ("WillshawMalsburg",),
    "protocol.codebook": ("Codebook",),
    "protocol.incidents": ("Incident",),
    "protocol.signal": ("cut_episodes", "spectra"),
    "protocol.states": ("OperatingState",),
}

__all__ = [
    "ASSOM",
    "LVQ",
    "SOM",
    "AsyncClient",
    "BadRequest",
    "Busy",
    "Client",
    "Codebook",
    "Conflict",
    "Damaged",
    "Encoder",
    "Error",
    "Forbidden",
    "Incident",
    "Model",
    "NotReady",
    "OperatingState",
    "OutOfOrder",
    "OutcomeUnknown",
    "TooLarge",
    "Unavailable",
    "UnknownModel",
    "UnknownVersion",
    "WillshawMalsburg",
    "__version__",
    "compress",
    "cut_episodes",
    "decompress",
    "load",
    "spectra",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"somstream.{home}"), name)
    raise AttributeError(f"module 'somstream' has no attribute {name!r}")
