"""The compact file: readings in little room, with a bound on what is lost."""

from somstream.compact.arrays import compress, decompress

__all__ = ["compress", "decompress"]
