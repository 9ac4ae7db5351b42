"""The name of the model for one machine of a fleet."""

import hashlib
import re

from somstream.protocol.ops import is_model_name

_MAX_KEPT = 40  # characters


def model_name(pattern: str, key: str) -> str:
    """`pattern` with `key` in place of `{}`.

    A key that cannot be in a name gets `_` for each wrong character, and a hash, so `a/b` is not `a b`.
    """
    if not is_model_name(name := pattern.replace("{}", key)):
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:10]
        name = pattern.replace("{}", f"{re.sub(r'[^A-Za-z0-9._:-]', '_', key)[:_MAX_KEPT]}-{digest}")
    return name
