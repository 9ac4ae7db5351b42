"""SOM, LVQ and ASSOM models, and what they share. They know no sockets, database or metrics."""

from somstream.models.encoder import Encoder
from somstream.models.kinds import _class_of, create_model, from_bytes, load, restore_model, warm_up
from somstream.models.model import Event, Model
from somstream.models.som import SOM

__all__ = [
    "SOM",
    "Encoder",
    "Event",
    "Model",
    "create_model",
    "from_bytes",
    "load",
    "restore_model",
    "warm_up",
]


def __getattr__(name: str) -> type[Model]:
    if name in ("LVQ", "ASSOM"):
        return _class_of(name.lower())
    raise AttributeError(name)
