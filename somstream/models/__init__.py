"""SOM, LVQ and ASSOM models, and what they share. They know no sockets, database or metrics."""

from somstream.models.answers import quality
from somstream.models.answers.encoder import Encoder
from somstream.models.assom.model import ASSOM
from somstream.models.kinds import create_model, from_bytes, load, restore_model
from somstream.models.lvq.model import LVQ
from somstream.models.model import Model
from somstream.models.som.model import SOM
from somstream.models.trainer import Event
from somstream.models.warming import warm_up

__all__ = [
    "ASSOM",
    "LVQ",
    "SOM",
    "Encoder",
    "Event",
    "Model",
    "create_model",
    "from_bytes",
    "load",
    "quality",
    "restore_model",
    "warm_up",
]
