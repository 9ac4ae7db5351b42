"""Logs, snapshots and versions in one SQLite file. It knows nothing of what a model computes."""

from somstream.store.database import Store, StoreError
from somstream.store.folder import PREFIX
from somstream.store.records import Stored, Update

__all__ = ["PREFIX", "Store", "StoreError", "Stored", "Update"]
