"""Logs, snapshots and versions, in SQLite or PostgreSQL. It knows nothing of what a model computes."""

from somstream.store.interface import Standing, Store, StoreError
from somstream.store.location import Location, migrate
from somstream.store.records import Stored, Update
from somstream.store.sqlite.folder import PREFIX

__all__ = ["PREFIX", "Location", "Standing", "Store", "StoreError", "Stored", "Update", "migrate"]
